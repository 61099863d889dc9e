"""The vocabulary that events and commands are written in, and the entries of a conversation."""

from typing import Annotated, Final, Literal, TypeAlias, TypeVar

from msgspec import Struct

_T = TypeVar("_T")

CONTENT: Final = "content"
Content: TypeAlias = Annotated[_T, CONTENT]
"""Marks an event's field as free text, which is stored apart and can be erased.

Such a field needs a default: that is what it reads as once it is gone.
"""

CHECK_CALL: Final = "check"
"""Stands for a call in the events of what the check wrote."""
JOB_CALL: Final = "job"
"""Stands for a call in the events of what changed beside an unwatched job, which is only saved."""
WHOLE_PROJECT: Final = "./"
"""Stands for every folder, among those of a budget."""

Egress: TypeAlias = Literal["local", "cloud"]

Role: TypeAlias = Literal["primary", "escalation", "rule", "chosen"]
"""In what capacity an agent is called on. Only the first two can have a standing grant."""

Mode: TypeAlias = Literal["edit", "plan", "review"]
"""What becomes of an engine's edits: they are made, or refused, or each shown first."""

Target: TypeAlias = Literal["primary", "escalation"]
"""What a person can order or pin."""

Via: TypeAlias = Literal[
    "order",  # --escalate, --primary, or their slash commands with a prompt
    "pin",
    "rule",
    "sticky",
    "keyword",
    "size",
    "default",
    "outage",  # the first choice was unavailable or blocked
    "model",  # the model called escalate()
    "chain",
    "consult",  # asked for advice, with no tools and no workspace
    "advice",  # the local agent, with that advice
]

Send: TypeAlias = Literal["conversation", "task", "files", "advice"]
"""What a handoff holds: all before it, this turn, only some files, or a question for an adviser."""

Cause: TypeAlias = Literal[
    "gave_up",
    "check_failed",
    "no_change",
    "stuck",
    "context",
    "crashed",
    "timed_out",
    "rate_limited",
]

Blocked: TypeAlias = Literal["local_only", "deny_agents", "policy", "archive"]
Unavailable: TypeAlias = Literal[
    "not_configured", "not_installed", "no_key", "unreachable", "outdated"
]

AttemptOutcome: TypeAlias = Literal["done", "declined", "error"]
TurnOutcome: TypeAlias = Literal["done", "declined", "refused", "error", "cancelled"]

Authority: TypeAlias = Literal["config", "approval"]
"""What allowed an egress: a standing grant in the user's config, or a person's yes."""

RequestKind: TypeAlias = Literal[
    "egress", "shell", "check", "read", "write", "tool", "git", "edit", "port", "folder"
]
DeniedKind: TypeAlias = Literal[
    "outside", "protected", "git", "plan", "port", "socket", "network", "private"
]
Denial: TypeAlias = Literal[
    "answered", "nobody", "timeout", "cancelled", "withdrawn", "crashed", "hook"
]

HookPoint: TypeAlias = Literal["prompt", "before_tool", "after_tool", "before_egress", "turn_end"]
HookOutcome: TypeAlias = Literal["passed", "asked", "denied", "failed"]

ToolKind: TypeAlias = Literal["read", "search", "edit", "execute", "fetch", "other"]
ToolStatus: TypeAlias = Literal["ok", "failed", "denied", "unknown"]

Author: TypeAlias = Literal[
    "agent",  # by a tool, a command or its own program
    "check",
    "first_check",  # the one before any attempt
    "control",  # the check, while the attempt's edits to tests were taken back
    "job",
    "unknown",  # nothing watched, or another program wrote the file too
]
"""Who was seen to make a change."""

Purpose: TypeAlias = Literal["try", "rollback", "undo", "restore", "merge", "control"]
"""Why sayso itself changes files."""

Overrun: TypeAlias = Literal["memory", "busy", "idle"]
"""Why a program was stopped: it used too much memory, or made no progress."""


class SaysoError(Exception):
    """A failure whose message gives the cause and the next step. It needs no traceback."""


class Value(Struct, frozen=True):
    """Base of the immutable records that events carry."""


class EventBase(Struct, frozen=True, tag_field="type"):
    """Base of all that a log holds, tagged by its `type`."""


class Leg(Value, frozen=True):
    """One agent on a turn's way, and how the turn gets there."""

    agent: str
    role: Role
    via: Via
    round: int = 1
    """Which text of a consult this is. An adviser that asks to see more gets another."""


class Signals(Value, frozen=True):
    """All that routing knows of a prompt. None of it is the prompt's text."""

    order: Target | None = None
    task: str | None = None
    has_keyword: bool = False
    tokens: int = 0
    has_check: bool = False
    """The prompt came with a check of its own."""
    asks: bool = False
    """The prompt is a question for the adviser."""
    follows_up: bool = False
    """The question for the adviser is about a task which an earlier turn left unfinished."""
    task_only: bool = False
    """A handoff off the machine is to leave the earlier turns out."""
    agent: str | None = None
    """The agent that the prompt orders by name."""
    pinned_agent: str | None = None
    mode: Mode = "edit"
    keeps_edits: bool = False
    """A declined attempt's edits stay, if they failed no check and no other engine starts."""
    pinned_by_editor: bool = False


class Choice(Value, frozen=True):
    """How much of a handoff a yes lets out. The default is all of it, for the whole session."""

    send: Send = "conversation"
    once: bool = False
    without: tuple[str, ...] = ()
    """The ids of the parts that were unticked."""
    text: str | None = None
    """The handoff as the person edited it."""
    only: tuple[str, ...] = ()
    """The files and folders that the engine may see. For "files", none means those proposed."""
    budget: int = 0
    """The bytes that may go with no new question, if an adviser asks to see more."""
    folders: tuple[str, ...] = ()
    """The folders and files that the budget is for. None means those proposed, and "." all."""

    @property
    def is_narrow(self) -> bool:
        """Whether the yes ends with the attempt that it allows."""
        return self != Choice()


class Image(Value, frozen=True):
    """A picture that goes with a prompt. The log keeps it only where it left the machine."""

    name: str
    media_type: str
    data: bytes


class FileState(Value, frozen=True):
    """A file, symlink or folder at one moment."""

    blob: str | None
    """Names the saved bytes; None if they were not saved, and empty for a folder."""
    mode: int
    owner: tuple[int, ...] = ()
    """The user's and the group's id."""
    inode: int = 0
    """With `size` and `mtime_ns`, the inode tells a moved or linked file from a new one."""
    size: int = 0
    mtime_ns: int = 0


class FileChange(Value, frozen=True):
    """A path in the workspace, before and after. None means that it did not exist."""

    path: str
    """The path that changed. A folder's ends in a slash."""
    before: FileState | None
    after: FileState | None
    author: Author = "agent"
    appended: bool = False
    """The file only grew, so the old content is the start of the new."""
    by_git: bool = False

    @property
    def is_folder(self) -> bool:
        return self.path.endswith("/")


class Extent(Value, frozen=True):
    """A number of files, and their size in bytes."""

    files: int
    size: int


class Denied(Value, frozen=True):
    """A write or a connection that the sandbox was seen to deny."""

    kind: DeniedKind
    target: str
    """The path, the port or the host."""
    folder: str = ""
    """What would have to be writable, for a write `outside` the workspace."""

    @property
    def name(self) -> str:
        return self.target.rpartition("/")[2]


class ProjectRule(Value, frozen=True):
    """What the user's config lets local agents do in one project, with no question."""

    kind: RequestKind
    scope: str = ""
    """The command prefix, tool, port or folder. The rule for git has none."""


class SurfaceInfo(Value, frozen=True):
    """How a surface introduces itself to a session."""

    name: str
    client: str | None = None
    """The program behind the surface, such as an editor, as it names itself."""
    local: bool = True
    """Whether a person at this machine sees the surface. Only then may a question wait for ever."""
    is_attended: bool = True
    """Whether anyone is there to answer. If not, the surface abstains from every question."""
    may_approve_egress: bool = True
    needs_person: bool = False
    """A yes to egress, or for the project, that comes too fast for a person abstains."""
    reads_files: bool = False
    """The surface answers `FileWanted` with an editor's text, in the turns that it starts."""
    writes_files: bool = False


class _Entry(Struct, frozen=True, tag_field="type"):
    pass


class Asked(_Entry, frozen=True, tag="asked"):
    """A person's message in a conversation."""

    text: str


class Said(_Entry, frozen=True, tag="said"):
    """A reply, or a note that sayso adds in the assistant's voice."""

    text: str


class Used(_Entry, frozen=True, tag="used"):
    """A tool call with its result."""

    agent: str
    call: str
    tool: str
    subject: str
    arguments: str
    output: str
    files: tuple[str, ...] = ()
    reasoned: bool = False
    """The model had shown reasoning, and some servers then refuse the call without any."""
    saved: bool = False
    """The call is an edit that was made, so its output is only an acknowledgement."""
    joins: bool = False
    """The call was made in the same reply as the one before it."""


class Tried(_Entry, frozen=True, tag="tried"):
    """A declined attempt. It stands in for that attempt's steps, whose edits were rolled back."""

    agent: str
    cause: Cause
    reason: str
    steps: tuple[str, ...] = ()
    reply: str = ""
    diff: str = ""
    check_output: str = ""
    files: tuple[str, ...] = ()
    failure: str = ""
    """The attempt's last failed command, with its output, or else the check's first failure."""
    stays: bool = False
    """The attempt's edits were not rolled back after all."""


class Changed(_Entry, frozen=True, tag="changed"):
    """The edits that an attempt left in the workspace, for the other agents to know of."""

    agent: str
    diff: str
    files: tuple[str, ...]


Entry: TypeAlias = Asked | Said | Used | Tried | Changed
"""One entry of a conversation, as engines are told it."""
