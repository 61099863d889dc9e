"""What surfaces are told as it happens, and the log never keeps."""

from typing import TypeAlias

from msgspec import Struct

from .consent_events import PermissionRequest
from .policy import Limits
from .stored import Record
from .values import Authority, Choice, Mode, Target, Value


class _Live(Struct, frozen=True, tag_field="type"):
    pass


class Delta(_Live, frozen=True, tag="delta"):
    """A piece of a message. Pieces can be lost; the whole follows as a `Replied` event."""

    agent: str
    text: str
    reasoning: bool = False


class Progress(_Live, frozen=True, tag="progress"):
    """What the turn is waiting for, until the next update."""

    text: str


class ToolOutput(_Live, frozen=True, tag="tool_output"):
    """The last lines of a command that is still running. Each replaces the one before."""

    call: str
    text: str


class FileWanted(_Live, frozen=True, tag="file_wanted"):
    """For the editor that started the turn: give a file's text, or with `text` make it that."""

    id: str
    path: str
    text: str | None = None


class Queued(Value, frozen=True):
    """A message that waits. The log gets its text only once an engine does."""

    id: str
    text: str


class Offer(Value, frozen=True):
    """Another yes than the plain one, fit for a button."""

    choice: Choice
    size: int
    preview: str = ""
    """The exact text that the offer would send, unless that is the question's own."""
    only: tuple[str, ...] = ()
    """The files that the engine could read, if the offer narrows the view. `size` has them too."""
    folders: tuple[str, ...] = ()
    """The folders that the offer's budget is for, if it has one."""


class Part(Value, frozen=True):
    """A turn or a file in a handoff, which a choice can go without."""

    id: str
    label: str


class Question(_Live, frozen=True, tag="question"):
    """A request that is open now. It closes with an approval or a denial in the log."""

    request: PermissionRequest
    preview: str = ""
    """The exact text that a yes would send."""
    choice: Choice = Choice()
    """The choice that `request` and `preview` describe."""
    trims: bool = False
    """The question's choice keeps text back, so a yes to it ends every other grant."""
    offers: tuple[Offer, ...] = ()
    parts: tuple[Part, ...] = ()
    editable: str = ""
    """In the response to a `Trim`: the text to start from, if the person wants to edit it."""
    sizes: dict[str, int] = {}
    """The bytes of each file and folder that is proposed or chosen for a narrowed view."""


class Status(_Live, frozen=True, kw_only=True, tag="status"):
    """The session at a glance. It follows `CaughtUp`, and then every change."""

    agent: str
    """The agent that is working, or else the one that a plain prompt would go to."""
    off_machine: bool
    busy: bool
    grants: dict[str, Authority]
    bytes_sent: int
    pin: Target | None
    task: str | None
    check: str | None
    local_only: bool
    asks_about_claude: bool
    """Claude is the implicit default for escalation, and has no yes."""
    agents: tuple[str, ...]
    tasks: tuple[str, ...]
    offline: tuple[str, ...]
    """The surfaces that cannot reach their person."""
    bytes_reported: int = 0
    """The part of `bytes_sent` that sayso did not measure."""
    measured: bool = True
    """Whether all that has left was measured."""
    model: str = ""
    tokens: int | None = None
    """An estimate of the size of the agent's latest request."""
    window: int | None = None
    cached_share: float | None = None
    """The share of the agent's latest request that its server did not have to read again."""
    mode: Mode = "edit"
    pinned_agent: str | None = None
    queued: tuple[Queued, ...] = ()
    jobs: int = 0
    """The background commands that are running."""
    lasting: tuple[str, ...] = ()
    """The answers that last for the session or the turn, in words."""
    narrow: dict[str, str] = {}
    """For each agent that has only some files or a budget in this turn, that in a few words."""
    limits: tuple[Limits, ...] = ()
    """The limits of each policy that is in force."""
    commands: dict[str, str] = {}
    """The user's own slash commands and skills, with what each is for."""


class CaughtUp(_Live, frozen=True, tag="caught_up"):
    """Marks the end of the history in a stream of updates. All that follows is news."""


class Halted(_Live, frozen=True, tag="halted"):
    """The log cannot be written, so the session does nothing more."""

    message: str


Live: TypeAlias = Delta | Progress | ToolOutput | FileWanted | Question | Status | CaughtUp | Halted
Update: TypeAlias = Record | Live
