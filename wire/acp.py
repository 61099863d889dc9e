"""ACP's methods, with their parameters and results."""

from typing import Final, Literal, TypeAlias

from msgspec import field

from .content import Block, ConfigOption, ToolFields, Update
from .shapes import UNKNOWN, Empty, Method, Notification, Shape

VERSION: Final = 1

# The connection


class Implementation(Shape, frozen=True):
    name: str
    version: str | None = None


class PromptCapabilities(Shape, frozen=True):
    embedded_context: bool = False
    image: bool = False


class SessionCapabilities(Shape, frozen=True):
    list: Empty | None = None
    resume: Empty | None = None
    close: Empty | None = None


class McpCapabilities(Shape, frozen=True):
    http: bool = False


class AgentCapabilities(Shape, frozen=True):
    load_session: bool = False
    prompt_capabilities: PromptCapabilities = PromptCapabilities()
    session_capabilities: SessionCapabilities = SessionCapabilities()
    mcp_capabilities: McpCapabilities = McpCapabilities()


class FileCapabilities(Shape, frozen=True):
    read_text_file: bool = False
    write_text_file: bool = False


class AuthCapabilities(Shape, frozen=True):
    terminal: bool = False


class ClientCapabilities(Shape, frozen=True):
    fs: FileCapabilities = FileCapabilities()
    auth: AuthCapabilities = AuthCapabilities()
    meta: dict[str, object] = field(default={}, name="_meta")


class AuthMethod(Shape, frozen=True):
    id: str = ""
    name: str = ""
    description: str | None = None
    type: str | None = None
    args: tuple[str, ...] = ()
    meta: dict[str, object] = field(default={}, name="_meta")


class Authenticate(Shape, frozen=True):
    method_id: str


class Initialize(Shape, frozen=True):
    protocol_version: int
    client_info: Implementation | None = None
    client_capabilities: ClientCapabilities = ClientCapabilities()


class Initialized(Shape, frozen=True, omit_defaults=False):
    protocol_version: int
    agent_capabilities: AgentCapabilities = AgentCapabilities()
    agent_info: Implementation | None = None
    auth_methods: tuple[AuthMethod, ...] = ()


INITIALIZE: Final = Method("initialize", Initialize, Initialized)
AUTHENTICATE: Final = Method("authenticate", Authenticate, Empty)


# Sessions


class Variable(Shape, frozen=True):
    name: str
    value: str


class McpServerSpec(Shape, frozen=True, omit_defaults=False):
    """An MCP server that a client offers. Only one on stdio has a command."""

    name: str
    command: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    type: str = ""
    url: str = ""
    headers: tuple[Variable, ...] = ()


class NewSession(Shape, frozen=True, omit_defaults=False):
    cwd: str
    mcp_servers: tuple[McpServerSpec, ...] = ()


class SessionMode(Shape, frozen=True):
    id: str
    name: str
    description: str | None = None


class Modes(Shape, frozen=True):
    current_mode_id: str
    available_modes: tuple[SessionMode, ...]


class SessionCreated(Shape, frozen=True):
    session_id: str
    config_options: tuple[ConfigOption, ...] = ()
    modes: Modes | None = None


class OpenSession(Shape, frozen=True, omit_defaults=False):
    session_id: str
    cwd: str
    mcp_servers: tuple[McpServerSpec, ...] = ()


class Options(Shape, frozen=True):
    config_options: tuple[ConfigOption, ...] = ()
    modes: Modes | None = None


class SessionId(Shape, frozen=True):
    session_id: str


class ListSessions(Shape, frozen=True):
    cwd: str | None = None
    cursor: str | None = None


class SessionInfo(Shape, frozen=True):
    session_id: str
    cwd: str
    title: str | None = None
    updated_at: str | None = None


class SessionList(Shape, frozen=True):
    sessions: tuple[SessionInfo, ...]
    next_cursor: str | None = None


class SetOption(Shape, frozen=True):
    session_id: str
    config_id: str
    value: str | bool


class SetModeParams(Shape, frozen=True):
    session_id: str
    mode_id: str


NEW: Final = Method("session/new", NewSession, SessionCreated)
LOAD: Final = Method("session/load", OpenSession, Options)
RESUME: Final = Method("session/resume", OpenSession, Options)
LIST: Final = Method("session/list", ListSessions, SessionList)
CLOSE: Final = Method("session/close", SessionId, Empty)
SET_MODE: Final = Method("session/set_mode", SetModeParams, Empty)
SET_OPTION: Final = Method("session/set_config_option", SetOption, Options)


# Turns

StopReason: TypeAlias = Literal[
    "end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"
]


class PromptParams(Shape, frozen=True):
    session_id: str
    prompt: tuple[Block, ...]


class TokenCounts(Shape, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    cached_read_tokens: int = 0
    cached_write_tokens: int = 0


class Stopped(Shape, frozen=True):
    stop_reason: StopReason
    usage: TokenCounts | None = None


class SessionUpdate(Shape, frozen=True):
    session_id: str
    update: Update


PROMPT: Final = Method("session/prompt", PromptParams, Stopped)
CANCEL: Final = Notification("session/cancel", SessionId)
UPDATE: Final = Notification("session/update", SessionUpdate)


# Permission


class PermissionOption(Shape, frozen=True):
    option_id: str
    name: str
    kind: Literal["allow_once", "allow_always", "reject_once", "reject_always"]


class RequestPermission(Shape, frozen=True):
    session_id: str
    tool_call: ToolFields
    options: tuple[PermissionOption, ...]


class _Outcome(Shape, frozen=True, tag_field="outcome"):
    pass


class Selected(_Outcome, frozen=True, tag="selected"):
    option_id: str


class CancelledOutcome(_Outcome, frozen=True, tag="cancelled"):
    pass


class UnknownOutcome(_Outcome, frozen=True, tag=UNKNOWN):
    name: str


class Permission(Shape, frozen=True):
    outcome: Selected | CancelledOutcome | UnknownOutcome


REQUEST_PERMISSION: Final = Method("session/request_permission", RequestPermission, Permission)


# The client's files


class ReadFileParams(Shape, frozen=True):
    session_id: str
    path: str
    line: int = 1
    limit: int | None = None


class FileText(Shape, frozen=True):
    content: str


class WriteFileParams(Shape, frozen=True):
    session_id: str
    path: str
    content: str


READ_FILE: Final = Method("fs/read_text_file", ReadFileParams, FileText)
WRITE_FILE: Final = Method("fs/write_text_file", WriteFileParams, Empty)
