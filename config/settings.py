"""The shape of the user's config file, of a policy, and of the little that a repository may add."""

import re
import shlex
from typing import Annotated, Any, Final, Literal, TypeAlias
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from msgspec.structs import replace

from ..events import Consent, Egress, OnCrash
from ..events.policy import is_loopback as is_loopback
from .ages import parse_age
from .models import DEFAULT_MODEL

DEFAULT_PRIMARY: Final = "local"
DEFAULT_TOKEN_ENV: Final = "SAYSO_TELEGRAM_TOKEN"

_OWN_FIELDS: Final = frozenset({"model", "messages", "tools", "stream"})
_OWN_HEADERS: Final = frozenset({"content-length", "content-type", "transfer-encoding"})

_HOST_PATTERN: Final = re.compile(r"((\*\.)?[\w.-]+|\[[\dA-Fa-f:.]+\])(:\d{1,5})?", re.ASCII)

Network: TypeAlias = Literal["relay", "open"]
Seconds: TypeAlias = Annotated[float, Meta(gt=0)]
Count: TypeAlias = Annotated[int, Meta(gt=0)]
PathText: TypeAlias = Annotated[str, Meta(pattern=r"^[^\x00]+$")]
Name: TypeAlias = Annotated[str, Meta(min_length=1, extra={"any_case": True})]
"""The name of an agent or a task, in which letter case does not matter."""


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class _Agent(_Table, frozen=True, kw_only=True, tag_field="kind"):
    egress: Egress | None = None
    consent: Consent = "standing"
    timeout_s: Seconds | None = None
    """For a whole attempt, apart from the time that it waits for a person."""
    handoff_bytes: Count = 100_000
    """The budget of a handoff that is one text. In sayso's own tool loop, the window is."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def target(self) -> "_Agent":
        """The settings that decide where data goes. If they change, an approval no longer fits."""
        return replace(self, timeout_s=None, handoff_bytes=1)

    @property
    def looks_local(self) -> bool:
        """Whether it counts as local by the config alone."""
        return self.egress == "local"


class ModelAgent(_Agent, frozen=True, kw_only=True):
    """An agent that is a model in sayso's own tool loop."""

    tool_calls: Literal["auto", "native", "text"] = "auto"
    temperature: Annotated[float, Meta(ge=0)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    reply_tokens: Annotated[int, Meta(gt=0, lt=2**31)] | None = None
    thinking: bool | None = None
    extra_body: dict[str, Any] = {}

    def __post_init__(self) -> None:
        for key in self.extra_body:
            if key.casefold() in _OWN_FIELDS:  # Ollama reads a key in any letter case.
                raise ValueError(f"extra_body cannot set `{key}`, which sayso sets. Remove it")

    @property
    def target(self) -> _Agent:
        """`extra_body` stays in, like `headers`: either can tell a gateway where to send data."""
        return replace(
            super().target, temperature=None, top_p=None, reply_tokens=None, thinking=None
        )


class OpenAIAgent(ModelAgent, frozen=True, kw_only=True, tag="openai"):
    url: str
    model: str
    api_key_env: str | None = None
    context_tokens: Count | None = None
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.headers.items():
            _check_header(name, value)
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("url must look like http://127.0.0.1:11434/v1")

    @property
    def on_loopback(self) -> bool:
        return is_loopback(urlsplit(self.url).hostname or "")

    @property
    def looks_local(self) -> bool:
        return self.on_loopback if self.egress is None else self.egress == "local"


def _check_header(name: str, value: str) -> None:
    """No error quotes a value, or a bad name, which may be a whole header with its secret."""
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError('headers must look like { "X-Title" = "sayso" }')
    if name.lower() in _OWN_HEADERS:
        raise ValueError(f"headers cannot set `{name}`, which sayso sets. Remove it")
    if not (value.isascii() and value.isprintable()):
        raise ValueError(f"the header `{name}` must be printable ASCII, on one line")


def _check_hosts(key: str, hosts: tuple[str, ...] | None) -> None:
    if not all(map(_HOST_PATTERN.fullmatch, hosts or ())):
        raise ValueError(f'{key} must look like ["pypi.org", "*.example.com", "host:8080"]')


class EmbeddedAgent(ModelAgent, frozen=True, kw_only=True, tag="embedded"):
    model: PathText = DEFAULT_MODEL
    """A GGUF file's path, or its name on the hub."""
    context_tokens: Annotated[int, Meta(gt=0, lt=2**31)] = 16_384

    @property
    def looks_local(self) -> bool:
        return self.egress != "cloud"


class ProgramAgent(_Agent, frozen=True, kw_only=True):
    """An agent whose engine starts a program."""

    command: tuple[str, ...] | str
    env: dict[str, str] = {}
    hosts: tuple[str, ...] | None = None
    """More hosts that it may reach. A `command` or `acp` agent is confined only if this is set."""
    network: Network = "relay"

    def __post_init__(self) -> None:
        _check_hosts("hosts", self.hosts)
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
    model: str | None = None


class CodexAgent(ProgramAgent, frozen=True, kw_only=True, tag="codex"):
    command: tuple[str, ...] | str = ("codex",)
    model: str | None = None


class AiderAgent(ProgramAgent, frozen=True, kw_only=True, tag="aider"):
    command: tuple[str, ...] | str = ("aider",)
    model: str | None = None


class AcpAgent(ProgramAgent, frozen=True, kw_only=True, tag="acp"):
    pass


class PluginAgent(_Agent, frozen=True, kw_only=True, tag="plugin"):
    engine: Name
    """The name of an entry point in the group `sayso.engines`."""
    options: dict[str, Any] = {}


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
    agent: Name | None = None
    escalation_chain: tuple[Name, ...] = ()
    fallback: Name | None = None
    check: str | None = None
    on_crash: OnCrash | None = None
    require_change: bool = False
    tries: Count | None = None
    consult: Name | None = None

    def __post_init__(self) -> None:
        if self.fallback and self.escalation_chain:
            raise ValueError("set either fallback or escalation_chain, not both")


class RouterSettings(_Table, frozen=True, kw_only=True):
    escalate_keywords: tuple[Annotated[str, Meta(pattern=r"\S")], ...] = ()
    escalate_above_tokens: Count | None = None


class PrivacySettings(_Table, frozen=True, kw_only=True):
    private: tuple[str, ...] = ()
    deny_agents: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        for pattern in self.private:
            from pathspec import GitIgnoreSpec

            try:
                GitIgnoreSpec.from_lines([pattern.strip().lower().removeprefix("./")])
            except (ValueError, re.error):
                problem = f"`private` has {pattern!r}, which is not a .gitignore pattern"
                raise ValueError(problem) from None


class SandboxSettings(_Table, frozen=True, kw_only=True):
    check_network: bool = False
    network: Network = "relay"
    """What a command or a check gets when it is given a network."""
    writable: tuple[PathText, ...] = ()
    """Folders outside the workspace that commands may write to, such as a build cache."""
    readable: tuple[PathText, ...] = ()
    """Folders of the home that a confined cloud engine may read, such as a library's checkout."""
    hidden: tuple[PathText, ...] = ()
    """More files and folders that commands cannot see."""


class McpSettings(_Table, frozen=True, kw_only=True):
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    env: dict[str, str] = {}
    egress: Egress = "cloud"


class TelegramSettings(_Table, frozen=True, kw_only=True):
    user_id: int
    token_env: str = DEFAULT_TOKEN_ENV
    api_url: str = "https://api.telegram.org"
    detail: Literal["minimal", "full"] = "minimal"
    prompts: bool = False
    long_turn_s: Annotated[float, Meta(ge=0)] = 60


class AcpSettings(_Table, frozen=True, kw_only=True):
    may_approve_egress: bool | Literal["person"] = True


class ArchiveSettings(_Table, frozen=True, kw_only=True):
    dsn: Annotated[str, Meta(pattern=r"\S")]
    required: bool = False


class Settings(_Table, frozen=True, kw_only=True):
    primary: Name = DEFAULT_PRIMARY
    escalation_agent: Name | None = None
    sticky_escalation: bool = True
    local_only: bool = False
    on_crash: OnCrash = "next"
    ask_timeout_s: Seconds | None = None
    max_cost_usd: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    check_timeout_s: Seconds = 600
    check_retries: Annotated[int, Meta(ge=0)] = 2
    tries: Count | None = None
    consult: Name | None = None
    forget_after: str | None = None
    agents: dict[Name, AgentSettings] = {}
    rules: tuple[RuleSettings, ...] = ()
    router: RouterSettings = RouterSettings()
    privacy: PrivacySettings = PrivacySettings()
    sandbox: SandboxSettings = SandboxSettings()
    mcp: dict[Name, McpSettings] = {}
    telegram: TelegramSettings | None = None
    acp: AcpSettings = AcpSettings()
    archive: ArchiveSettings | None = None
    surfaces: dict[Name, dict[str, Any]] = {}
    """The plug-ins that are switched on, each with its own options."""

    def __post_init__(self) -> None:
        if self.forget_after is not None:
            try:
                parse_age(self.forget_after)
            except ValueError as error:
                raise ValueError(f"forget_after cannot be used, as {error}") from None


class PolicySettings(_Table, frozen=True, kw_only=True):
    local_only: bool = False
    allow_hosts: tuple[str, ...] | None = None
    private: tuple[str, ...] = ()
    standing_grants: bool = True
    require_measured: bool = False
    may_approve_egress: bool | Literal["person"] = True
    max_cost_usd: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    archive: ArchiveSettings | None = None

    def __post_init__(self) -> None:
        _check_hosts("allow_hosts", self.allow_hosts)
        PrivacySettings(private=self.private)  # It checks the patterns.


class RepositorySettings(_Table, frozen=True, kw_only=True):
    """A repository is not the user: it can tighten, and suggest a check, and nothing else."""

    local_only: bool = False
    check: str | None = None
    privacy: PrivacySettings = PrivacySettings()
