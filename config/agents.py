"""The shape of `[agents.NAME]` in the user's config, for each kind of agent."""

import shlex
from typing import Annotated, Any, Final, Literal, TypeAlias
from urllib.parse import urlsplit

from msgspec import Meta
from msgspec.structs import replace

from ..events import Consent, Egress
from ..events.policy import is_loopback
from .models import DEFAULT_MODEL
from .toml import Count, Name, PathText, Seconds, SettingsTable, check_header, check_hosts

_OWN_FIELDS: Final = frozenset({"model", "messages", "tools", "stream"})

Network: TypeAlias = Literal["relay", "open"]
Api: TypeAlias = Literal["chat", "messages", "responses"]
_Price: TypeAlias = Annotated[float, Meta(ge=0, le=1e6)]

_API_AT: Final[dict[str | None, Api]] = {
    "api.anthropic.com": "messages",
    "api.openai.com": "responses",
}
_OWN_FIELDS_OF: Final[dict[Api, tuple[str, ...]]] = {
    "chat": (),
    "messages": ("system",),
    "responses": ("instructions", "input", "previous_response_id", "conversation"),
}


class Prices(SettingsTable, frozen=True, kw_only=True):
    """US dollars for a million tokens. A price of the cache that is not set is that of `input`."""

    input: _Price
    output: _Price
    cache_read: _Price | None = None
    cache_write: _Price | None = None


class _AgentTable(SettingsTable, frozen=True, kw_only=True, tag_field="kind"):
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
    """Fields merged into every request, but not `model`, the conversation, `tools` or `stream`."""

    def __post_init__(self) -> None:
        for key in self.extra_body:
            if key.casefold() in self._own_fields:  # Ollama reads a key in any letter case.
                raise ValueError(f"extra_body cannot set `{key}`, which sayso sets. Remove it")

    @property
    def _own_fields(self) -> frozenset[str]:
        return _OWN_FIELDS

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
    api: Api | None = None
    """[The protocol](models.md#hosted-apis). Unset, it is `"messages"` at api.anthropic.com,
    `"responses"` at api.openai.com, and otherwise `"chat"`."""
    api_key_env: str | None = None
    """The environment variable that holds the key."""
    context_tokens: Count | None = None
    """The context window. Unset, it is [found](models.md#the-context-window)."""
    headers: dict[str, str] = {}
    """Headers for every request. Their values are kept out of errors and logs."""
    prices: Prices | None = None
    """[US dollars for a million tokens](models.md#cost): `input`, `output`, and optionally
    `cache_read` and `cache_write`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.headers.items():
            check_header(name, value)
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("url must look like http://127.0.0.1:11434/v1")

    @property
    def protocol(self) -> Api:
        return self.api or _API_AT.get(urlsplit(self.url).hostname, "chat")

    @property
    def _own_fields(self) -> frozenset[str]:
        return _OWN_FIELDS.union(_OWN_FIELDS_OF[self.protocol])

    @property
    def target(self) -> _AgentTable:
        return replace(super().target, prices=None)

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
