"""Everything that a session's log can say.

The tags and field names are the stored format: add to them, but never rename or retype one.
"""

import builtins
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from .entries import Entry
from .policy import Policy, Rule
from .values import (
    AttemptOutcome,
    Authority,
    Blocked,
    Cause,
    Content,
    Denial,
    Extent,
    FileChange,
    Leg,
    Mode,
    Overrun,
    Purpose,
    RequestKind,
    Send,
    Signals,
    Target,
    ToolKind,
    ToolStatus,
    TurnOutcome,
    Unavailable,
    Value,
)


class _Event(Struct, frozen=True, tag_field="type"):
    pass


# The session


class SessionStarted(_Event, frozen=True, tag="session_started"):
    """The first event of every log."""

    session: str
    version: str
    policy: Policy
    workspace: Content[str] = ""
    local_only_flag: bool = False
    """The policy is local-only by `--local-only` or by a fork, whatever the config says."""


class SessionResumed(_Event, frozen=True, tag="session_resumed"):
    """Another process took the session up. No earlier approval is in force."""

    version: str
    policy: Policy
    workspace: Content[str] = ""
    local_only_flag: bool = False
    """The policy is local-only by `--local-only` or by a fork, whatever the config says."""


class SessionForked(_Event, frozen=True, tag="session_forked"):
    """The session continues another from the end of one of its turns, with no approval."""

    parent: str
    after_turn: int
    workspaces: Content[tuple[str, ...]] = ()
    """The folders that the parent worked in. Their limits bind this session too."""


class TurnInherited(_Event, frozen=True, tag="turn_inherited"):
    """One turn of the parent's conversation."""

    entries: Content[tuple[Entry, ...]] = ()


class Subfolder(Value, frozen=True):
    """The limits that a `.sayso.toml` sets for its own folder, which is not the whole workspace."""

    folder: str
    private: tuple[str, ...] = ()
    local_only: bool = False
    deny_agents: tuple[str, ...] = ()


class SettingsReloaded(_Event, frozen=True, tag="settings_reloaded"):
    """The config was read again."""

    policy: Policy
    subfolders: Content[tuple[Subfolder, ...]] = ()
    """Those whose limits bind the session from now on, beside any that already did."""


class Pinned(_Event, frozen=True, tag="pinned"):
    """A person pinned the session, or with no target gave routing back to the router."""

    target: Target | None
    surface: str
    agent: str | None = None
    """With no target: the agent that it is pinned to by name."""
    by_editor: bool = False
    """An editor's control chose it, so it borrows no standing grant."""


class ModelChosen(_Event, frozen=True, tag="model_chosen"):
    """An agent uses another model of its server, until the config is next read."""

    agent: str
    model: str


class ModeSet(_Event, frozen=True, tag="mode_set"):
    """The mode for later prompts that name none."""

    mode: Mode
    surface: str


class Condensed(_Event, frozen=True, tag="condensed"):
    """A person had the tools' results and the diffs dropped from the conversation."""

    tokens_before: int
    tokens_after: int


class MessageQueued(_Event, frozen=True, tag="message_queued"):
    """A message came while the session was busy. Its text is logged once an engine gets it."""

    queued: str
    surface: str


class MessageWithdrawn(_Event, frozen=True, tag="message_withdrawn"):
    """A queued message will reach no engine."""

    queued: str
    cause: Literal["taken_back", "cancelled", "ended", "failed"]


class CommandStarted(_Event, frozen=True, tag="command_started"):
    """A person ran a command of their own, with no sandbox."""

    call: str
    surface: str
    command: Content[str] = ""


class CommandFinished(_Event, frozen=True, tag="command_finished"):
    """That command has ended."""

    call: str
    exit_code: int | None
    """None if it was cancelled."""
    output: Content[str] = ""
    is_private: bool = False
    """It names a private file, so its output stays out of the conversation."""


class TaskSet(_Event, frozen=True, tag="task_set"):
    """The task and the check for later prompts that name none."""

    task: str | None
    check: Content[str] = ""


class StartedOver(_Event, frozen=True, tag="started_over"):
    """The conversation is empty again, with no pin, task or approval."""


class Warned(_Event, frozen=True, tag="warned"):
    """Something that the person should know and that stops nothing."""

    text: Content[str] = ""


class ContentErased(_Event, frozen=True, tag="content_erased"):
    """The content of the events from `first` to `last` was removed for good."""

    first: int
    last: int
    cause: Literal["unsent", "forget"]


# Routing


class RouteDecided(_Event, frozen=True, tag="route_decided"):
    """Opens a turn: where it goes first, and all the inputs of that decision."""

    leg: Leg
    rule: Rule | None
    signals: Signals
    policy: Policy
    pin: Target | None
    sticky: bool
    surface: str
    keyword: Content[str] = ""
    queued: str | None = None
    """The message that it starts from, if that had to wait."""


class StickyStarted(_Event, frozen=True, tag="sticky_started"):
    """This turn escalated, and later prompts will follow it."""

    agent: str
    off_machine: bool


class AgentInspected(_Event, frozen=True, tag="agent_inspected"):
    """An agent's availability and real destination, found without sending it anything."""

    agent: str
    destination: str
    unavailable: Unavailable | None = None
    forwards: bool = False
    """It listens on this machine, but passes requests on or cannot be shown not to."""
    detail: Content[str] = ""
    host: str = ""
    """That of its model's API, if it has one and that is known."""
    measured: bool = False
    """All that it sent would pass sayso."""
    unwitnessed: bool = False
    """An archive is required, and could not be given the log."""


class CandidateSkipped(_Event, frozen=True, tag="candidate_skipped"):
    """An agent was passed over."""

    agent: str
    reason: Blocked | Unavailable
    detail: Content[str] = ""


class Fallback(_Event, frozen=True, tag="fallback"):
    """The turn moves on to another agent. This is routing only, and allows nothing."""

    previous: str
    leg: Leg


# Consent


class PermissionRequest(_Event, frozen=True, kw_only=True, tag="permission_request"):
    """A question for a person."""

    request: str
    kind: RequestKind
    agent: str
    default_no: bool = True
    offered_to: tuple[str, ...] = ()
    """The surfaces that were attached when it opened. Others may have joined later."""
    leg: Leg | None = None
    destination: str | None = None
    size: int = 0
    file_count: int = 0
    reads_workspace: bool = False
    resumes: bool = False
    """The engine goes on with its own earlier conversation, and so sends that again."""
    reads_private: bool = False
    """Nothing keeps the engine from reading the workspace's private files."""
    spent_usd: float | None = None
    """With `max_cost_usd`, the session's reported cost, once that limit has ended its grants."""
    max_cost_usd: float | None = None
    reason: Content[str] = ""
    subject: Content[str] = ""
    """The command, path or tool call that is asked about."""
    files: Content[tuple[str, ...]] = ()
    withheld: Content[tuple[str, ...]] = ()
    """The private files and the kinds of secret that are kept out of the handoff."""
    private_read: Content[tuple[str, ...]] = ()
    """The private files that the session has read."""
    measured: bool = False
    """All that a yes lets out passes sayso, which counts it."""
    hosts: tuple[str, ...] = ()
    """Those that a yes covers, if it is measured. Any other is a question of its own."""
    on_copy: bool = False
    """The engine works on a copy of the workspace, with no private file and no git history."""
    unmeasured: Content[str] = ""
    """Why it is not measured."""
    adds: Content[tuple[str, ...]] = ()
    """What the engine sends by itself, beyond the handoff."""
    once: bool = False
    """A yes covers this one attempt, or this one command."""
    sticks: bool = False
    """After a yes, escalation turns sticky."""
    left_out_before: bool = False
    """The person trimmed an earlier handoff, and this one may hold what they took out."""
    scopes: Content[tuple[str, ...]] = ()
    """The command prefixes, folders or hosts for which a yes could last for the session."""
    opens: Content[tuple[str, ...]] = ()
    """The paths that a yes adds to what an agent off the machine may see."""
    view: Extent | None = None
    """What the engine can read of the workspace after a yes, beside its dependencies."""


class PermissionApproved(_Event, frozen=True, tag="permission_approved"):
    """A person said yes. It holds in this process alone, whatever the log remembers."""

    request: str
    surface: str
    waited_ms: int
    client: str | None = None
    send: Send = "conversation"
    """With the fields below, what they chose of a handoff."""
    once: bool = False
    """The yes covers one attempt, and then ends."""
    trimmed: bool = False
    """They kept part of the conversation or a file back, which ends every other grant."""
    edited: bool = False
    without: Content[tuple[str, ...]] = ()
    """The turns and files that they unticked."""
    always: bool = False
    """It covers the request's `scopes` for the session."""


class PermissionDenied(_Event, frozen=True, tag="permission_denied"):
    """A person said no, or nobody said yes."""

    request: str
    reason: Denial
    surface: str | None = None
    waited_ms: int = 0
    client: str | None = None
    note: Content[str] = ""
    """What the person told the model."""


class AnswerReused(_Event, frozen=True, tag="answer_reused"):
    """A call needed no question, as the yes to this request still holds."""

    request: str
    agent: str


class AnswerIgnored(_Event, frozen=True, tag="answer_ignored"):
    """An answer that changed nothing."""

    request: str
    surface: str
    approve: bool
    reason: Literal["late", "not_allowed", "too_fast"]
    client: str | None = None


class GrantsEnded(_Event, frozen=True, tag="grants_ended"):
    """Approvals for these agents are over; unless by a reload, their standing grants too."""

    agents: tuple[str, ...]
    cause: Literal["revoked", "reload", "private", "cost", "trimmed"]


class PrivateRead(_Event, frozen=True, tag="private_read"):
    """A local engine has seen these private files for the first time."""

    files: Content[tuple[str, ...]] = ()


class EgressStarted(_Event, frozen=True, tag="egress_started"):
    """Data is about to leave the machine. On disk before its first byte is sent."""

    agent: str
    leg: Leg | None
    """Where a handoff goes. None for one tool call, or one check, that has a network."""
    destination: str
    authority: Authority
    request: str | None
    """The approved request, when the authority is an approval."""
    bytes: int
    """The size of the handoff or the call."""
    files: Content[tuple[str, ...]] = ()
    handoff_sha256: Content[str] = ""
    measured: bool = False
    """What leaves under it follows as `request_sent` and `tunnel_sent`. Only those count."""
    hosts: tuple[str, ...] = ()
    """Those that it covers, if it is measured."""
    file_count: int | None = None


class EgressContinued(_Event, frozen=True, tag="egress_continued"):
    """More is about to leave within the same attempt, such as the result of a tool."""

    agent: str
    bytes: int
    """As the engine reports it. 0 if the attempt is measured."""
    files: Content[tuple[str, ...]] = ()
    file_count: int | None = None
    """How many of the files are new in this attempt."""


class HostChosen(_Event, frozen=True, tag="host_chosen"):
    """A program chose this host under a wildcard. On disk before its name is looked up."""

    agent: str
    egress: int
    """The `seq` of the `egress_started` that allows it."""
    destination: str


class RequestSent(_Event, frozen=True, tag="request_sent"):
    """A request that sayso could read. On disk before its first byte is sent."""

    agent: str
    egress: int
    """The `seq` of the `egress_started` that allows it."""
    destination: str
    bytes: int
    """The size of its body."""
    base: int | None = None
    """The `seq` of the earlier request whose body `delta` refers to."""
    line: Content[str] = ""
    """Its method and path. The query and the headers can hold a key, so a query is a bare `?`."""
    encoding: Content[str] = ""
    """Its Content-Encoding."""
    delta: Content[builtins.bytes] = b""
    """The body as one zstd frame, with the body of `base` as its prefix."""


class RequestStopped(_Event, frozen=True, tag="request_stopped"):
    """A request held private text, and none of it was sent."""

    agent: str
    destination: str
    files: Content[tuple[str, ...]] = ()
    """Where the text is from."""


class TunnelOpened(_Event, frozen=True, tag="tunnel_opened"):
    """A connection that sayso passes on and cannot read."""

    agent: str
    egress: int
    """The `seq` of the `egress_started` that allows it."""
    destination: str


class TunnelSent(_Event, frozen=True, tag="tunnel_sent"):
    """So many bytes are about to go into a tunnel."""

    tunnel: int
    """The `seq` of its `tunnel_opened`."""
    bytes: int


class ChatSent(_Event, frozen=True, tag="chat_sent"):
    """A surface is about to send this text off the machine, such as a card to Telegram."""

    surface: str
    destination: str
    bytes: int
    text: Content[str] = ""


class ArchiveJoined(_Event, frozen=True, tag="archive_joined"):
    """This log goes to a team's archive as it grows, without its content."""

    destination: str
    required: bool


class ArchivePushed(_Event, frozen=True, tag="archive_pushed"):
    """Part of a session's log is about to go to a team's archive. Kept in a log of the push."""

    session: str
    destination: str
    events: int
    contents: int
    """How many events' content goes too."""
    bytes: int
    authority: Literal["command", "config"] = "command"
    """`sayso archive push`, or `[archive]` in the config or a policy."""


# The work


class TurnStarted(_Event, frozen=True, tag="turn_started"):
    """The prompt, logged only once an engine is cleared to receive it."""

    prompt: Content[str] = ""


class AttemptStarted(_Event, frozen=True, tag="attempt_started"):
    """An engine starts on the turn."""

    leg: Leg
    off_machine: bool


class ThreadOpened(_Event, frozen=True, tag="thread_opened"):
    """An engine keeps a conversation of its own, which a later turn can resume by this id."""

    agent: str
    thread: Content[str] = ""
    basis: Content[str] = ""
    """A digest of the settings that it began under. Under any others it is not resumed."""


class EvidenceShown(_Event, frozen=True, tag="evidence_shown"):
    """sayso put code that the prompt or the failing check points to in a model's first request."""

    agent: str
    places: Content[tuple[str, ...]] = ()
    """Each is a path, with its lines unless the file is shown whole."""


class PatchTried(_Event, frozen=True, tag="patch_tried"):
    """The advice holds a patch. sayso applies and checks it, before the local model has a try."""

    adviser: str


class Steered(_Event, frozen=True, tag="steered"):
    """A queued message goes to the running attempt, with its next request."""

    queued: str
    agent: str
    text: Content[str] = ""


class GitOpened(_Event, frozen=True, tag="git_opened"):
    """A command may write to git. The attempt is then never rolled back."""

    agent: str
    call: str


class JobStarted(_Event, frozen=True, tag="job_started"):
    """A command has left something running in the background."""

    job: int
    command: Content[str] = ""


class JobEnded(_Event, frozen=True, tag="job_ended"):
    """A background command has ended, by itself or because it was stopped."""

    job: int
    stopped: bool


class Replied(_Event, frozen=True, tag="replied"):
    """One whole message from an engine."""

    agent: str
    text: Content[str] = ""
    reasoning: Content[str] = ""


class ToolStarted(_Event, frozen=True, tag="tool_started"):
    """An engine called a tool. On disk before the tool runs."""

    agent: str
    call: str
    kind: ToolKind
    tool: Content[str] = ""
    subject: Content[str] = ""
    """The path, pattern or command, for people to read."""
    arguments: Content[str] = "{}"
    """Always a valid JSON object."""


class ToolFinished(_Event, frozen=True, tag="tool_finished"):
    """The one result of a tool call."""

    call: str
    status: ToolStatus
    output: Content[str] = ""
    files: Content[tuple[str, ...]] = ()
    """The files whose text is in the call or its output."""


class WriteIntended(_Event, frozen=True, tag="write_intended"):
    """Files are about to change, and their old content is saved. On disk before they do."""

    recording: str
    """Names the program or the call. Its next `files_changed` settles all its intents."""
    of_turn: int
    agent: str
    call: str | None
    intended: Content[tuple[FileChange, ...]] = ()
    made: Content[tuple[FileChange, ...]] = ()
    """The earlier intents that have been carried out since."""
    snapshot: Content[str] = ""
    """Where writes cannot be watched: the saved list of all the workspace's files."""


class NothingChanged(_Event, frozen=True, tag="nothing_changed"):
    """The files that a recording's intents named are as they were."""

    recording: str


class FilesChanged(_Event, frozen=True, tag="files_changed"):
    """The workspace changed, in a tool call or the check if sayso could tell which."""

    agent: str
    call: str | None
    changes: Content[tuple[FileChange, ...]] = ()
    diff: Content[str] = ""
    recording: str = ""
    of_turn: int | None = None
    """The turn that started the program, which a job or a crash can outlast."""
    after_crash: bool = False
    """It was worked out from the intents, and so may hold what others have changed since."""


class MoveStarted(_Event, frozen=True, tag="move_started"):
    """sayso is about to take edits back or put them in. On disk before it touches a file."""

    purpose: Purpose
    of_turn: int
    agent: str
    steps: Content[tuple[FileChange, ...]] = ()
    kept: Content[tuple[str, ...]] = ()


class ControlEnded(_Event, frozen=True, tag="control_ended"):
    """The attempt's edits to tests are back, after the check has been run without them."""

    agent: str
    kept: Content[tuple[str, ...]] = ()


class EditsHeld(_Event, frozen=True, tag="edits_held"):
    """An engine's edits to its copy. They are not in the workspace; `restore` brings them in."""

    agent: str
    changes: Content[tuple[FileChange, ...]] = ()
    diff: Content[str] = ""
    merging: bool = False
    """They are about to be merged back."""


class MergedBack(_Event, frozen=True, tag="merged_back"):
    """The edits in a copy were merged into the workspace."""

    agent: str
    merged: Content[tuple[str, ...]] = ()
    conflicts: Content[tuple[str, ...]] = ()
    """The person changed the same lines meanwhile, or a program has the file open."""
    left: Content[tuple[str, ...]] = ()
    """Not merged: private, protected, too large, or moved to such a place."""


class UsageReported(_Event, frozen=True, tag="usage_reported"):
    """What an engine says that it used since its last report. None is unknown, not zero."""

    agent: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


class Compacted(_Event, frozen=True, tag="compacted"):
    """What an engine is told was shortened to fit its window, on this machine and by rule."""

    agent: str
    window: int
    tokens_before: int
    tokens_after: int


class CheckFinished(_Event, frozen=True, tag="check_finished"):
    """sayso ran the check, before any engine or after one."""

    phase: Literal["before", "after", "control"]
    """The control is run with the attempt's edits to tests, settings and build files taken back."""
    passed: bool
    exit_code: int | None
    """None if it ran out of time, or was stopped."""
    command: Content[str] = ""
    output: Content[str] = ""
    took_ms: int = 0
    overrun: Overrun | None = None
    tests_ran: int | None = None
    """With `tests_failed`, what its runner's summary says. None if it printed none."""
    tests_failed: int | None = None


class AttemptFinished(_Event, frozen=True, kw_only=True, tag="attempt_finished"):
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


class RolledBack(_Event, frozen=True, tag="rolled_back"):
    """A declined attempt's edits were taken back, except where that would lose someone else's."""

    agent: str
    restored: Content[tuple[str, ...]] = ()
    kept: Content[tuple[str, ...]] = ()
    unattributed: Content[tuple[str, ...]] = ()
    """Left for a further undo, as their author is unknown or a background job."""


class EditsKept(_Event, frozen=True, tag="edits_kept"):
    """A declined attempt's edits stay. If they had been rolled back, they were brought back."""

    agent: str
    restored: Content[tuple[str, ...]] = ()
    kept: Content[tuple[str, ...]] = ()


class TryRolledBack(_Event, frozen=True, tag="try_rolled_back"):
    """A try did not make the check pass. Its edits were taken back, for a fresh one."""

    agent: str
    number: int
    reason: Content[str] = ""
    restored: Content[tuple[str, ...]] = ()
    kept: Content[tuple[str, ...]] = ()
    unattributed: Content[tuple[str, ...]] = ()
    """Left for a further undo, as their author is unknown or a background job."""


class Undone(_Event, frozen=True, tag="undone"):
    """A person took an attempt's edits back. Files in `kept` had changed too much since."""

    of_turn: int
    agent: str
    restored: Content[tuple[str, ...]] = ()
    kept: Content[tuple[str, ...]] = ()
    unattributed: Content[tuple[str, ...]] = ()
    """Left for a further undo, as their author is unknown or a background job."""


class Restored(_Event, frozen=True, tag="restored"):
    """A person brought an attempt's edits back. Files in `kept` had changed too much since."""

    of_turn: int
    agent: str
    restored: Content[tuple[str, ...]] = ()
    kept: Content[tuple[str, ...]] = ()


class DeclineNote(_Event, frozen=True, tag="decline_note"):
    """Tells the model, in later turns, that the help it needed was not allowed."""

    text: Content[str] = ""


class TurnFinished(_Event, frozen=True, tag="turn_finished"):
    """Closes a turn, whether or not any engine ran."""

    outcome: TurnOutcome
    agent: str | None = None
    verified: bool | None = None
    message: Content[str] = ""
    unverified_reason: Content[str] = ""
    """Why a passing check does not show that the work is a fix."""


Event: TypeAlias = (
    SessionStarted
    | SessionResumed
    | SessionForked
    | TurnInherited
    | SettingsReloaded
    | Pinned
    | ModelChosen
    | ModeSet
    | Condensed
    | MessageQueued
    | MessageWithdrawn
    | CommandStarted
    | CommandFinished
    | TaskSet
    | StartedOver
    | Warned
    | ContentErased
    | RouteDecided
    | StickyStarted
    | AgentInspected
    | CandidateSkipped
    | Fallback
    | PermissionRequest
    | PermissionApproved
    | PermissionDenied
    | AnswerReused
    | AnswerIgnored
    | GrantsEnded
    | PrivateRead
    | EgressStarted
    | EgressContinued
    | HostChosen
    | RequestSent
    | RequestStopped
    | TunnelOpened
    | TunnelSent
    | ChatSent
    | ArchiveJoined
    | ArchivePushed
    | TurnStarted
    | AttemptStarted
    | ThreadOpened
    | EvidenceShown
    | PatchTried
    | Steered
    | GitOpened
    | JobStarted
    | JobEnded
    | Replied
    | ToolStarted
    | ToolFinished
    | WriteIntended
    | NothingChanged
    | FilesChanged
    | MoveStarted
    | ControlEnded
    | EditsHeld
    | MergedBack
    | UsageReported
    | Compacted
    | CheckFinished
    | AttemptFinished
    | RolledBack
    | EditsKept
    | TryRolledBack
    | Undone
    | Restored
    | DeclineNote
    | TurnFinished
)


class Unknown(_Event, frozen=True, tag="unknown"):
    """An event from a later version. It verifies, is shown raw, and changes no state."""

    name: str
    fields: dict[str, Any]


class Record(_Event, frozen=True, tag="record"):
    """An event in its place in the log."""

    seq: int
    at: str
    """UTC, in ISO 8601."""
    turn: int
    """The turn that it belongs to, counted from 1; 0 outside any turn."""
    event: Event | Unknown
    erased: bool = False
    """The event had content, which is gone or was left out."""
