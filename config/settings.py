"""The shape of the user's config file, of a policy, and of the little that a repository may add."""

import shlex
from typing import Annotated, Any, Final, Literal, TypeAlias
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from msgspec.structs import replace

from ..events import Consent, Egress, OnCrash
from ..events.policy import is_loopback
from .ages import parse_age
from .models import DEFAULT_MODEL
from .toml import Count, Name, PathText, Seconds, check_header, check_hosts, check_private

DEFAULT_PRIMARY: Final = "local"
_TOKEN_ENV: Final = "SAYSO_TELEGRAM_TOKEN"

_OWN_FIELDS: Final = frozenset({"model", "messages", "tools", "stream"})

Network: TypeAlias = Literal["relay", "open"]
Port: TypeAlias = Annotated[int, Meta(ge=1, le=65_535)]


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class _AgentTable(_Table, frozen=True, kw_only=True, tag_field="kind"):
    egress: Egress | None = None
    """Whether the agent is on this machine. Unset, sayso [decides](consent.md#what-is-local)."""
    consent: Consent = "standing"
    """`"ask"` turns the agent's standing grant off."""
    timeout_s: Seconds | None = None
    """The time for one attempt, less the time that a question is open or the check runs."""
    handoff_bytes: Count = 100_000
    """The [budget of a handoff](engines.md#handoffs). sayso's own loop uses the window."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def target(self) -> "_AgentTable":
        """The settings that decide where data goes. If they change, an approval no longer fits."""
        return replace(self, timeout_s=None, handoff_bytes=1)

    @property
    def looks_local(self) -> bool:
        """Whether the agent counts as local by the config alone."""
        return self.egress == "local"


class ModelAgent(_AgentTable, frozen=True, kw_only=True):
    """An agent that is a model in sayso's own tool loop."""

    tool_calls: Literal["auto", "native", "text"] = "auto"
    """[How tools are offered](tools.md#tool-calls-as-text)."""
    temperature: Annotated[float, Meta(ge=0)] | None = None
    """How random replies are, where 0 takes the likeliest token. Unset, the server decides."""
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    """The cut-off of nucleus sampling. Unset, the server decides."""
    reply_tokens: Annotated[int, Meta(gt=0, lt=2**31)] | None = None
    """The longest reply. One that is cut off is a `context` decline."""
    thinking: bool | None = None
    """Reasoning on or off, [where the server has a switch](models.md#what-is-sent)."""
    max_steps: Count | None = None
    """The most replies in one try. Unset, a model goes on while it makes progress."""
    extra_body: dict[str, Any] = {}
    """Fields merged into every request, other than `model`, `messages`, `tools` or `stream`."""

    def __post_init__(self) -> None:
        for key in self.extra_body:
            if key.casefold() in _OWN_FIELDS:  # Ollama reads a key in any letter case.
                raise ValueError(f"extra_body cannot set `{key}`, which sayso sets. Remove it")

    @property
    def target(self) -> _AgentTable:
        """Where data goes. `extra_body` counts, like `headers`, as either can steer a gateway."""
        unset = ("temperature", "top_p", "reply_tokens", "thinking", "max_steps")
        return replace(super().target, **dict.fromkeys(unset))


class OpenAIAgent(ModelAgent, frozen=True, kw_only=True, tag="openai"):
    url: str
    """The API's base, usually ending in `/v1`. `0.0.0.0` and `[::]` count as loopback."""
    model: str
    """The model's name."""
    api_key_env: str | None = None
    """The environment variable that holds the key."""
    context_tokens: Count | None = None
    """The context window. Unset, it is [found](models.md#the-context-window)."""
    headers: dict[str, str] = {}
    """Headers for every request. Their values are kept out of errors and logs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.headers.items():
            check_header(name, value)
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("url must look like http://127.0.0.1:11434/v1")

    @property
    def on_loopback(self) -> bool:
        return is_loopback(urlsplit(self.url).hostname or "")

    @property
    def looks_local(self) -> bool:
        return self.on_loopback if self.egress is None else self.egress == "local"


class EmbeddedAgent(ModelAgent, frozen=True, kw_only=True, tag="embedded"):
    model: PathText = DEFAULT_MODEL
    """A GGUF file's path, or [its name on the hub](models.md#the-embedded-model)."""
    context_tokens: Annotated[int, Meta(gt=0, lt=2**31)] = 16_384
    """The context window. A larger one takes more memory."""

    @property
    def looks_local(self) -> bool:
        return self.egress != "cloud"


class ProgramAgent(_AgentTable, frozen=True, kw_only=True):
    """An agent whose engine starts a program."""

    command: tuple[str, ...] | str
    """The program and its arguments. No shell is involved."""
    env: dict[str, str] = {}
    """Variables added to the program's environment. `"${NAME}"` passes on one of yours."""
    hosts: tuple[str, ...] | None = None
    """More hosts that the program may reach, such as `"*.example.com"` (any port) or
    `"host:8080"`. A local `command` or `acp` agent is confined only if this is set."""
    network: Network = "relay"
    """`"open"` for no [relay](sandbox.md#the-relay) and no copy."""

    def __post_init__(self) -> None:
        check_hosts("hosts", self.hosts)
        if self.hosts and self.network == "open":
            raise ValueError('hosts cannot bind an agent with network = "open". Remove one of them')
        if not self.argv or not self.argv[0]:
            raise ValueError("command must name a program")

    @property
    def argv(self) -> tuple[str, ...]:
        return tuple(shlex.split(self.command)) if isinstance(self.command, str) else self.command


class CommandAgent(ProgramAgent, frozen=True, kw_only=True, tag="command"):
    pass


class ClaudeAgent(ProgramAgent, frozen=True, kw_only=True, tag="claude"):
    command: tuple[str, ...] | str = ("claude",)
    """The command that starts your own Claude Code."""
    model: str | None = None
    """The model's name."""


class CodexAgent(ProgramAgent, frozen=True, kw_only=True, tag="codex"):
    command: tuple[str, ...] | str = ("codex",)
    """The command that starts your own Codex."""
    model: str | None = None
    """The model's name."""


class AiderAgent(ProgramAgent, frozen=True, kw_only=True, tag="aider"):
    command: tuple[str, ...] | str = ("aider",)
    """The command that starts your own aider."""
    model: str | None = None
    """The model's name, such as `"openai/gpt-4o"`."""


class AcpAgent(ProgramAgent, frozen=True, kw_only=True, tag="acp"):
    pass


class PluginAgent(_AgentTable, frozen=True, kw_only=True, tag="plugin"):
    engine: Name
    """The name of an entry point in the group `sayso.engines`."""
    options: dict[str, Any] = {}
    """The options that are passed to the plug-in."""


AgentSettings: TypeAlias = (
    OpenAIAgent
    | EmbeddedAgent
    | CommandAgent
    | ClaudeAgent
    | CodexAgent
    | AiderAgent
    | AcpAgent
    | PluginAgent
)


class RuleSettings(_Table, frozen=True, kw_only=True):
    task: Name
    """The name given to `--task`."""
    agent: Name | None = None
    """Where the task starts. Unset, the primary."""
    escalation_chain: tuple[Name, ...] = ()
    """The agents to try next, in order."""
    fallback: Name | None = None
    """The one agent to try next: a chain of one."""
    check: str | None = None
    """A shell command that must pass. `--check` overrides it."""
    on_crash: OnCrash | None = None
    """Overrides the top-level `on_crash` for this task."""
    require_change: bool = False
    """Decline an attempt that changes no file, as `no_change`."""
    tries: Count | None = None
    """Overrides the top-level `tries` for this task."""
    consult: Name | None = None
    """The agent to ask for advice before the chain goes on."""

    def __post_init__(self) -> None:
        if self.fallback and self.escalation_chain:
            raise ValueError("set either fallback or escalation_chain, not both")


class RouterSettings(_Table, frozen=True, kw_only=True):
    escalate_keywords: tuple[Annotated[str, Meta(pattern=r"\S")], ...] = ()
    """Escalate a prompt that holds one of these words, in any letter case."""
    escalate_above_tokens: Count | None = None
    """Escalate a prompt above this size, at four characters a token."""


class PrivacySettings(_Table, frozen=True, kw_only=True):
    private: tuple[str, ...] = ()
    """More [private files](consent.md#private-files), in the syntax of `.gitignore`."""
    deny_agents: tuple[Name, ...] = ()
    """Agents that never run, whatever was granted."""

    def __post_init__(self) -> None:
        check_private(self.private)


class SandboxSettings(_Table, frozen=True, kw_only=True):
    check_network: bool = False
    """Your own check gets the network, and may reach any host."""
    network: Network = "relay"
    """What a command or check with a network gets. `"open"` is the machine's own, unmeasured."""
    ports: tuple[Port, ...] = ()
    """[Ports](sandbox.md#ports) of this machine that local commands and the check may reach."""
    writable: tuple[PathText, ...] = ()
    """More folders that commands may write to, such as a build cache. Each must exist, and not be
    reached by a symlink in the workspace."""
    readable: tuple[PathText, ...] = ()
    """What to add to [the view](view.md), such as a library's checkout or an ignored folder."""
    hidden: tuple[PathText, ...] = ()
    """More files and folders that commands cannot see."""
    memory_mb: Count | None = None
    """Stop a command, a job or the check above this. Unset, a quarter of the RAM, at least 2 GB."""
    watch: bool = True
    """`false` does without [the watcher](undo.md#who-wrote-it), under which `sudo` cannot work."""


class ProjectSettings(_Table, frozen=True, kw_only=True):
    commands: tuple[str, ...] = ()
    """Command prefixes that need no question, as a question names them, such as `"make test"`."""
    tools: tuple[str, ...] = ()
    """Tools of local MCP servers that need no question, each as `"server__tool"`."""
    ports: tuple[Port, ...] = ()
    """Ports that add to those under `[sandbox]`."""
    writable: tuple[PathText, ...] = ()
    """Folders that local commands and the check may write to."""
    readable: tuple[PathText, ...] = ()
    """Folders outside the workspace that local agents' file tools may read."""
    editable: tuple[PathText, ...] = ()
    """Folders outside the workspace that local agents' file tools may write to."""
    git: bool = False
    """`git add`, `commit`, `switch` and `stash` need no question."""


class McpSettings(_Table, frozen=True, kw_only=True):
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    """The server's program and its arguments."""
    env: dict[str, str] = {}
    """Variables beside [the few it inherits](tools.md#mcp). `${NAME}` is one of yours."""
    egress: Egress = "cloud"
    """`"local"` is your word that the server sends nothing off the machine."""


class TelegramSettings(_Table, frozen=True, kw_only=True):
    user_id: int
    """The one account that is heard, in its private chat with the bot. Pairing sets it."""
    token_env: str = _TOKEN_ENV
    """The variable that holds the token, which is never in the config."""
    api_url: str = "https://api.telegram.org"
    """The Bot API server. A loopback URL ignores proxy variables. No redirect is followed."""
    detail: Literal["minimal", "full"] = "minimal"
    """`"full"` puts commands, paths, diffs and reasons on cards, and sends replies."""
    prompts: bool = False
    """What you write in the chat prompts and steers."""
    long_turn_s: Annotated[float, Meta(ge=0)] = 60
    """A turn that takes this long gets a message when it ends."""


class AcpSettings(_Table, frozen=True, kw_only=True):
    may_approve_egress: bool | Literal["person"] = "person"
    """Whether [an editor's Yes](editors-and-phone.md#editors-that-approve-by-themselves) counts."""


class PythonSettings(_Table, frozen=True, kw_only=True):
    may_approve_egress: bool | Literal["person"] = "person"
    """Whether [a Yes from `on_question`](python.md#questions) counts."""


class ArchiveSettings(_Table, frozen=True, kw_only=True):
    dsn: Annotated[str, Meta(pattern=r"\S")]
    """Push each session to [this archive](audit.md#make-the-archive-a-witness)."""
    required: bool = False
    """Send nothing before the archive has the log."""


class Settings(_Table, frozen=True, kw_only=True):
    primary: Name = DEFAULT_PRIMARY
    """The agent that a turn goes to first."""
    escalation_agent: Name | None = None
    """The agent to escalate to, which gets a [standing grant](consent.md#standing-grants).
    Unset, Claude, asked about."""
    sticky_escalation: bool = True
    """Stay with the escalation agent once the router or the model chose it."""
    local_only: bool = False
    """Block every agent that is off this machine."""
    on_crash: OnCrash = "next"
    """`"stop"` makes an engine's crash an error instead of a decline."""
    ask_timeout_s: Seconds | None = None
    """Deny a question that waits this long."""
    max_cost_usd: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    """[End every grant](consent.md#a-limit-on-cost) once a session has cost this much."""
    check_timeout_s: Seconds = 600
    """Fail a check that runs this long."""
    check_stall_s: Seconds = 30
    """Fail a try whose check computes this long, or sleeps twice as long, with
    [no progress](escalation.md#a-check-that-gets-nowhere)."""
    save_limit_mb: Count = 1_000
    """Ask before a command changes more than this of files that must be
    [copied to be saved](undo.md#what-is-saved)."""
    check_retries: Annotated[int, Meta(ge=0)] = 2
    """How often a model is shown a failed check within one try."""
    tries: Count | None = None
    """A local agent's [fresh tries](small-models.md#tries) under a check. Unset, by the model."""
    consult: Name | None = None
    """The agent to ask for [advice](escalation.md#advice), under the default rule and by `/ask`."""
    forget_after: str | None = None
    """An age, such as `"90d"`, after which [a session is forgotten](privacy.md#forget)."""
    agents: dict[Name, AgentSettings] = {}
    rules: tuple[RuleSettings, ...] = ()
    router: RouterSettings = RouterSettings()
    privacy: PrivacySettings = PrivacySettings()
    sandbox: SandboxSettings = SandboxSettings()
    projects: dict[str, ProjectSettings] = {}
    """Each project's [rules](consent.md#rules-for-a-project), by its folder."""
    mcp: dict[Name, McpSettings] = {}
    telegram: TelegramSettings | None = None
    acp: AcpSettings = AcpSettings()
    python: PythonSettings = PythonSettings()
    archive: ArchiveSettings | None = None
    surfaces: dict[Name, dict[str, Any]] = {}
    """The [plug-ins](surfaces.md#plug-ins) that are switched on, each with its own options."""

    def __post_init__(self) -> None:
        for folder in self.projects:
            if not folder.startswith(("/", "~/")) or "\0" in folder:
                raise ValueError(f"the folder {folder!r} under `projects` must start with / or ~/")
        if self.forget_after is not None:
            try:
                parse_age(self.forget_after)
            except ValueError as error:
                raise ValueError(f"forget_after cannot be used, as {error}") from None

    @property
    def token_names(self) -> frozenset[str]:
        """The variables that may hold the bot's token."""
        return frozenset({_TOKEN_ENV, *([self.telegram.token_env] if self.telegram else ())})

    @property
    def secret_names(self) -> frozenset[str]:
        """The variables that may hold the bot's token or an agent's key."""
        keys = (each.api_key_env for each in self.agents.values() if isinstance(each, OpenAIAgent))
        return self.token_names.union(filter(None, keys))


class PolicySettings(_Table, frozen=True, kw_only=True):
    local_only: bool = False
    """Let nothing leave this machine."""
    allow_hosts: tuple[str, ...] | None = None
    """The only hosts that agents, commands, the check, Telegram and a push may reach. What would
    not pass the relay does not start. A proxy that the environment names must be among them. The
    policy's own archive needs no entry."""
    private: tuple[str, ...] = ()
    """More private files, matched from the workspace and from each folder above it."""
    standing_grants: bool = True
    """`false` makes every session ask, and takes `check_network` away."""
    require_measured: bool = False
    """Block whatever sayso cannot measure, and so every command where there is no sandbox."""
    may_approve_egress: bool | Literal["person"] = "person"
    """Whether a Yes to egress counts, as under [`[acp]`](#acp) and `[python]`. The stricter of
    policy and config applies, so a script needs `true` in both."""
    max_cost_usd: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    """A limit on a session's cost. The lower of this and the user's applies."""
    archive: ArchiveSettings | None = None
    """An archive that gets every session, with the keys of [`[archive]`](#archive)."""

    def __post_init__(self) -> None:
        check_hosts("allow_hosts", self.allow_hosts)
        check_private(self.private)


class RepositorySettings(_Table, frozen=True, kw_only=True):
    """A repository is not the user: it can tighten, and suggest a check, and nothing else."""

    local_only: bool = False
    """Block every agent that is off this machine."""
    check: str | None = None
    """The check for a task that has none of yours. With no sandbox, sayso asks first."""
    privacy: PrivacySettings = PrivacySettings()
    """More private files and denied agents, with the keys of [`[privacy]`](#privacy)."""
