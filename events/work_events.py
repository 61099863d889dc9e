"""The stored events of an engine's work: replies, tools, changes to files, checks and endings."""

from typing import Literal

from .values import (
    AttemptOutcome,
    Cause,
    Content,
    Denied,
    EventBase,
    FileChange,
    HookOutcome,
    HookPoint,
    Leg,
    Overrun,
    Purpose,
    ToolKind,
    ToolStatus,
    TurnOutcome,
)


class TurnStarted(EventBase, frozen=True, tag="turn_started"):
    """The prompt, logged only once an engine is cleared to receive it."""

    prompt: Content[str] = ""
    typed: Content[str] = ""
    """What the person typed, if it named a skill or a command."""


class AttemptStarted(EventBase, frozen=True, tag="attempt_started"):
    """An engine starts on the turn."""

    leg: Leg
    off_machine: bool


class ThreadOpened(EventBase, frozen=True, tag="thread_opened"):
    """An engine keeps a conversation of its own, which a later turn can resume by this id."""

    agent: str
    thread: Content[str] = ""
    basis: Content[str] = ""
    """A digest of the settings that the thread began under. Under any others it is not resumed."""


class FaultTraced(EventBase, frozen=True, tag="fault_traced"):
    """sayso ran the failing check again, to see which lines each of its tests runs."""

    tests: int
    """The tests that were traced."""
    lines: int
    """The lines that a failing test ran, which are the suspects."""
    took_ms: int


class EvidenceShown(EventBase, frozen=True, tag="evidence_shown"):
    """sayso put code that the prompt or the failing check points to in a model's first request."""

    agent: str
    places: Content[tuple[str, ...]] = ()
    """The paths that were shown, each with its lines unless the file is shown whole."""


class ModelTold(EventBase, frozen=True, tag="model_told"):
    """Text that sayso added to a local model's conversation, kept to repeat it in later turns."""

    agent: str
    kind: Literal["task", "note", "reply"]
    """It follows the prompt, or is a message in the user's role, or one in the model's."""
    text: Content[str] = ""
    files: Content[tuple[str, ...]] = ()
    """The files that the text quotes."""


class PatchTried(EventBase, frozen=True, tag="patch_tried"):
    """The advice holds a patch. sayso applies and checks it, before the local model has a try."""

    adviser: str


class Steered(EventBase, frozen=True, tag="steered"):
    """A queued message goes to the running attempt, with its next request."""

    queued: str
    agent: str
    text: Content[str] = ""


class GitOpened(EventBase, frozen=True, tag="git_opened"):
    """A command may write to git. The attempt is then never rolled back."""

    agent: str
    call: str


class JobStarted(EventBase, frozen=True, tag="job_started"):
    """A command has left something running in the background."""

    job: int
    command: Content[str] = ""


class PortOpened(EventBase, frozen=True, tag="port_opened"):
    """A person opened a job's server to this machine's loopback."""

    inside: int
    port: int
    surface: str


class SandboxDenied(EventBase, frozen=True, tag="sandbox_denied"):
    """The sandbox denied a local command or the check something that it may have needed."""

    agent: str
    denied: Content[Denied | None] = None


class JobEnded(EventBase, frozen=True, tag="job_ended"):
    """A background command has ended, by itself or because it was stopped."""

    job: int
    stopped: bool


class Replied(EventBase, frozen=True, tag="replied"):
    """One whole message from an engine."""

    agent: str
    text: Content[str] = ""
    reasoning: Content[str] = ""
    calls: int = 0
    """How many native tool calls sayso's own loop found in the message, if there are several."""


class ToolStarted(EventBase, frozen=True, tag="tool_started"):
    """An engine called a tool. On disk before the tool runs."""

    agent: str
    call: str
    kind: ToolKind
    tool: Content[str] = ""
    subject: Content[str] = ""
    """The path, pattern or command, for people to read."""
    arguments: Content[str] = "{}"
    """The call's arguments, always as a valid JSON object."""


class ToolFinished(EventBase, frozen=True, tag="tool_finished"):
    """The one result of a tool call."""

    call: str
    status: ToolStatus
    output: Content[str] = ""
    files: Content[tuple[str, ...]] = ()
    """The files whose text is in the call or its output."""


class HookRan(EventBase, frozen=True, tag="hook_ran"):
    """One of the user's hooks has run."""

    on: HookPoint
    outcome: HookOutcome
    exit_code: int | None
    """None if the hook ran out of time, or could not be started."""
    took_ms: int
    command: Content[str] = ""
    said: Content[str] = ""
    """The hook's reason, its note for the model, or why it failed."""
    notice: Content[str] = ""
    """What the hook had to say to the person alone."""


class InlineCommandRan(EventBase, frozen=True, tag="inline_command_ran"):
    """A command in the text of a skill or a command file was run, or was not allowed."""

    status: ToolStatus
    command: Content[str] = ""
    output: Content[str] = ""


class WriteIntended(EventBase, frozen=True, tag="write_intended"):
    """Files are about to change, and their old content is saved. On disk before they do."""

    recording: str
    """Names the program or the call that writes. Its next `files_changed` settles its intents."""
    of_turn: int
    agent: str
    call: str | None
    intended: Content[tuple[FileChange, ...]] = ()
    made: Content[tuple[FileChange, ...]] = ()
    """The earlier intents that have been carried out since."""
    snapshot: Content[str] = ""
    """Where writes cannot be watched: the saved list of all the workspace's files."""


class NothingChanged(EventBase, frozen=True, tag="nothing_changed"):
    """The files that a recording's intents named are as they were."""

    recording: str


class FilesChanged(EventBase, frozen=True, tag="files_changed"):
    """The workspace changed, in a tool call or the check if sayso could tell which."""

    agent: str
    call: str | None
    changes: Content[tuple[FileChange, ...]] = ()
    diff: Content[str] = ""
    recording: str = ""
    of_turn: int | None = None
    """The turn that started the program, which a job or a crash can outlast."""
    after_crash: bool = False
    """The changes were worked out from the intents, and so may include later ones by others."""


class MoveStarted(EventBase, frozen=True, tag="move_started"):
    """sayso is about to take edits back or put them in. On disk before it touches a file."""

    purpose: Purpose
    of_turn: int
    agent: str
    steps: Content[tuple[FileChange, ...]] = ()
    kept: Content[tuple[str, ...]] = ()


class ControlEnded(EventBase, frozen=True, tag="control_ended"):
    """The attempt's edits to tests are back, after the check has been run without them."""

    agent: str
    kept: Content[tuple[str, ...]] = ()


class EditsHeld(EventBase, frozen=True, tag="edits_held"):
    """An engine's edits to its copy. They are not in the workspace; `restore` brings them in."""

    agent: str
    changes: Content[tuple[FileChange, ...]] = ()
    diff: Content[str] = ""
    merging: bool = False
    """The edits are about to be merged back."""


class MergedBack(EventBase, frozen=True, tag="merged_back"):
    """The edits in a copy were merged into the workspace."""

    agent: str
    merged: Content[tuple[str, ...]] = ()
    conflicts: Content[tuple[str, ...]] = ()
    """The files whose same lines the person changed meanwhile, or that a program has open."""
    left: Content[tuple[str, ...]] = ()
    """The files that were not merged: private, protected, too large, or moved to such a place."""


class UsageReported(EventBase, frozen=True, tag="usage_reported"):
    """What an engine says that it used since its last report. None is unknown, not zero."""

    agent: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cached_tokens: int | None = None
    """The part of `input_tokens` that the server took from its prompt cache."""


class Compacted(EventBase, frozen=True, tag="compacted"):
    """What an engine is told was shortened to fit its window, on this machine and by rule."""

    agent: str
    window: int
    tokens_before: int
    tokens_after: int


class CheckFinished(EventBase, frozen=True, tag="check_finished"):
    """sayso ran the check, before any engine or after one."""

    phase: Literal["before", "after", "control"]
    """The control is run with the attempt's edits to tests, settings and build files taken back."""
    passed: bool
    exit_code: int | None
    """The check's exit code, or None if it ran out of time or was stopped."""
    command: Content[str] = ""
    output: Content[str] = ""
    took_ms: int = 0
    overrun: Overrun | None = None
    tests_ran: int | None = None
    """How many tests ran, by the runner's summary. None if it printed no summary."""
    tests_failed: int | None = None


class AttemptFinished(EventBase, frozen=True, kw_only=True, tag="attempt_finished"):
    """How one engine's work on the turn ended."""

    agent: str
    outcome: AttemptOutcome
    cause: Cause | None = None
    escalate: bool = False
    """The model asked for a stronger engine."""
    unreachable: bool = False
    """The engine was down, and never took up the prompt."""
    reason: Content[str] = ""
    diff: Content[str] = ""
    files: Content[tuple[str, ...]] = ()
    tests_changed: Content[tuple[str, ...]] = ()
    verified: bool = False
    unverified_reason: Content[str] = ""


class RolledBack(EventBase, frozen=True, tag="rolled_back"):
    """A declined attempt's edits were taken back, except where that would lose someone else's."""

    agent: str
    restored: Content[tuple[str, ...]] = ()
    kept: Content[tuple[str, ...]] = ()
    unattributed: Content[tuple[str, ...]] = ()
    """The files left for a further undo, as their author is unknown or a background job."""


class EditsKept(EventBase, frozen=True, tag="edits_kept"):
    """A declined attempt's edits stay. If they had been rolled back, they were brought back."""

    agent: str
    restored: Content[tuple[str, ...]] = ()
    kept: Content[tuple[str, ...]] = ()


class TryRolledBack(EventBase, frozen=True, tag="try_rolled_back"):
    """A try did not make the check pass. Its edits were taken back, for a fresh one."""

    agent: str
    number: int
    reason: Content[str] = ""
    restored: Content[tuple[str, ...]] = ()
    kept: Content[tuple[str, ...]] = ()
    unattributed: Content[tuple[str, ...]] = ()
    """The files left for a further undo, as their author is unknown or a background job."""


class Undone(EventBase, frozen=True, tag="undone"):
    """A person took an attempt's edits back. Files in `kept` had changed too much since."""

    of_turn: int
    agent: str
    restored: Content[tuple[str, ...]] = ()
    kept: Content[tuple[str, ...]] = ()
    unattributed: Content[tuple[str, ...]] = ()
    """The files left for a further undo, as their author is unknown or a background job."""


class Restored(EventBase, frozen=True, tag="restored"):
    """A person brought an attempt's edits back. Files in `kept` had changed too much since."""

    of_turn: int
    agent: str
    restored: Content[tuple[str, ...]] = ()
    kept: Content[tuple[str, ...]] = ()


class DeclineNote(EventBase, frozen=True, tag="decline_note"):
    """Tells the model, in later turns, that the help it needed was not allowed."""

    text: Content[str] = ""


class TurnFinished(EventBase, frozen=True, tag="turn_finished"):
    """Closes a turn, whether or not any engine ran."""

    outcome: TurnOutcome
    agent: str | None = None
    verified: bool | None = None
    message: Content[str] = ""
    unverified_reason: Content[str] = ""
    """Why a passing check does not show that the work is a fix."""
