"""The shape of the user's config file, of a policy, and of the little that a repository may add."""

import re
from typing import Annotated, Any, Final, Literal, TypeAlias

from msgspec import Meta

from ..events import HookPoint, OnCrash
from .agents import AgentSettings, Network, OpenAIAgent
from .ages import parse_age
from .mcp import McpSettings
from .toml import (
    Count,
    Name,
    PathText,
    Seconds,
    SettingsTable,
    check_hosts,
    check_private,
)

DEFAULT_PRIMARY: Final = "local"
_TOKEN_ENV: Final = "SAYSO_TELEGRAM_TOKEN"

ClaudeHookPoint: TypeAlias = Literal["PreToolUse", "PostToolUse", "UserPromptSubmit", "Stop"]
Port: TypeAlias = Annotated[int, Meta(ge=1, le=65_535)]


class RuleSettings(SettingsTable, frozen=True, kw_only=True):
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


class RouterSettings(SettingsTable, frozen=True, kw_only=True):
    escalate_keywords: tuple[Annotated[str, Meta(pattern=r"\S")], ...] = ()
    """Escalate a prompt that holds one of these words, in any letter case."""
    escalate_above_tokens: Count | None = None
    """Escalate a prompt above this size, at four characters a token."""


class PrivacySettings(SettingsTable, frozen=True, kw_only=True):
    private: tuple[str, ...] = ()
    """More [private files](consent.md#private-files), in the syntax of `.gitignore`."""
    deny_agents: tuple[Name, ...] = ()
    """Agents that never run, whatever was granted."""

    def __post_init__(self) -> None:
        check_private(self.private)


class SandboxSettings(SettingsTable, frozen=True, kw_only=True):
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


class ProjectSettings(SettingsTable, frozen=True, kw_only=True):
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


class HookSettings(SettingsTable, frozen=True, kw_only=True):
    on: Literal[HookPoint, ClaudeHookPoint]
    """[When the hook runs](hooks.md), by sayso's name for that or by Claude Code's."""
    command: Annotated[str, Meta(pattern=r"^[^\x00]*[^\x00\s][^\x00]*$")]
    """A shell command. It runs with all your rights, and gets the event as JSON on stdin."""
    match: str = ""
    """The tools, or before egress the agents and destinations, that it is for. Unset, all."""
    timeout_s: Seconds = 60
    """Stop the hook after this long, which counts as its failure."""

    def __post_init__(self) -> None:
        try:
            re.compile("" if self.match == "*" else self.match)
        except re.error as error:
            raise ValueError(f"match is not a regular expression: {error}") from None


class TelegramSettings(SettingsTable, frozen=True, kw_only=True):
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


class AcpSettings(SettingsTable, frozen=True, kw_only=True):
    may_approve_egress: bool | Literal["person"] = "person"
    """Whether [an editor's Yes](editors-and-phone.md#editors-that-approve-by-themselves) counts."""


class PythonSettings(SettingsTable, frozen=True, kw_only=True):
    may_approve_egress: bool | Literal["person"] = "person"
    """Whether [a Yes from `on_question`](python.md#questions) counts."""


class ArchiveSettings(SettingsTable, frozen=True, kw_only=True):
    dsn: Annotated[str, Meta(pattern=r"\S")]
    """Push each session to [this archive](audit.md#make-the-archive-a-witness)."""
    required: bool = False
    """Send nothing before the archive has the log."""


class Settings(SettingsTable, frozen=True, kw_only=True):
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
    hooks: tuple[HookSettings, ...] = ()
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


class PolicySettings(SettingsTable, frozen=True, kw_only=True):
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


class RepositorySettings(SettingsTable, frozen=True, kw_only=True):
    """A repository is not the user: it can tighten, and suggest a check, and nothing else."""

    local_only: bool = False
    """Block every agent that is off this machine."""
    check: str | None = None
    """The check for a task that has none of yours. With no sandbox, sayso asks first."""
    privacy: PrivacySettings = PrivacySettings()
    """More private files and denied agents, with the keys of [`[privacy]`](#privacy)."""
