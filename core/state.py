"""A session's state, as a fold of its events. Every transition is in this file.

Approvals are left out on purpose. They are in the log, but no fold of it can put one in force.
"""

from collections.abc import Iterable
from typing import Final

from msgspec import Struct, field
from msgspec.structs import replace

from .. import events as ev
from ..events import Asked, Changed, Entry, Said, Tried, Used
from .consent import off_machine
from .conversation import Conversation, Thread
from .edits import Edits
from .narration import narrate
from .text import one_line

_NOT_APPLIED: Final = "[This attempt was cut short. None of its edits reached the project.]"
_ORDERLY_DECLINES: Final = ("gave_up", "check_failed", "no_change")


class Attempt(Struct):
    leg: ev.Leg
    off_machine: bool
    entries: list[Entry] = []
    open_tools: dict[str, ev.ToolStarted] = {}
    changes: list[ev.FileChange] = []
    held: tuple[ev.FileChange, ...] = ()
    """Its edits to a copy, if they did not reach the workspace."""
    conflicts: tuple[str, ...] = ()
    reply: str = ""
    reasoned: bool = False
    check: ev.CheckFinished | None = None
    """The latest check, unless files have changed since."""
    end: ev.AttemptFinished | None = None
    rolled_back: bool = False
    misses: int = 0
    """The tries that were taken back. All else here is of the latest try."""
    thread: ev.ThreadOpened | None = None

    def apply(self, event: ev.Event | ev.Unknown) -> None:
        match event:
            case ev.Replied(text=text):
                self.reasoned |= bool(event.reasoning)
                if text.strip():
                    self.reply = text
                    self.entries.append(Said(text))
            case ev.ThreadOpened():
                self.thread = event
            case ev.ToolStarted():
                self.open_tools[event.call] = event
                if event.kind not in ("read", "search"):
                    self.check = None
            case ev.ToolFinished(call, _, output, files) if tool := self.open_tools.pop(call, None):
                made = tool.agent, call, tool.tool, tool.subject, tool.arguments
                self.entries.append(Used(*made, output, files, self.reasoned))
            case ev.FilesChanged():
                self.changes += event.changes
                self.check = None
            case ev.EditsHeld():
                self.held = event.changes
            case ev.MergedBack():  # What passed in the copy has yet to pass in the workspace.
                self.held, self.conflicts, self.check = (), event.conflicts, None
            case ev.CheckFinished(phase="after"):
                self.check = event
            case ev.AttemptFinished():
                self.end = event
            case ev.TryRolledBack():
                self.misses += 1
                self.entries, self.reply, self.check, self.held = [], "", None, ()
                self.changes = [change for change in self.changes if change.path in event.kept]
            case ev.RolledBack():
                self.rolled_back = True
            case _:
                pass

    @property
    def received(self) -> bool:
        """Whether the engine may have taken up the prompt."""
        return not (self.end and self.end.unreachable)

    @property
    def tried(self) -> Tried | None:
        """What to tell later engines, if the attempt was declined."""
        if not (self.end and self.end.outcome == "declined" and self.end.cause):
            return None
        steps = (one_line(f"{e.tool} {e.subject}") for e in self.entries if isinstance(e, Used))
        return Tried(
            agent=self.end.agent,
            cause=self.end.cause,
            reason=self.end.reason,
            steps=tuple(steps),
            reply=self.reply,
            diff=self.end.diff,
            check_output=self.check.output if self.check else "",
            files=self.end.files,
        )

    @property
    def told(self) -> list[Entry]:
        """What the attempt adds to the conversation."""
        if tried := self.tried:
            return [tried]
        if self.held:
            return [*self.entries, Said(_NOT_APPLIED)]
        if self.end and self.end.files:
            return [*self.entries, Changed(self.end.agent, self.end.diff, self.end.files)]
        return self.entries

    @property
    def resumable(self) -> ev.ThreadOpened | None:
        """The engine's own conversation, if it is known to be whole and fit to go on with."""
        end = self.end
        orderly = end and (end.outcome == "done" or end.cause in _ORDERLY_DECLINES)
        return self.thread if orderly else None


class Turn(Struct):
    number: int
    route: ev.RouteDecided
    leg: ev.Leg
    """Where the turn stands now."""
    prompt: str = ""
    prompt_seq: int | None = None
    found: dict[str, ev.AgentInspected] = {}
    skipped: dict[str, ev.CandidateSkipped] = {}
    attempts: list[Attempt] = []
    check: ev.CheckFinished | None = None
    """The check as it ran before any engine."""
    denial: ev.PermissionDenied | None = None
    """The No, or the silence, that ended the walk."""
    note: str = ""
    end: ev.TurnFinished | None = None

    def apply(self, record: ev.Record) -> None:
        match event := record.event:
            case ev.AgentInspected():
                self.found[event.agent] = event
            case ev.CandidateSkipped():
                self.skipped[event.agent] = event
            case ev.Fallback():
                self.leg = event.leg
            case ev.SettingsReloaded():  # Within a turn, that is only ever to tighten.
                self.route = replace(self.route, policy=event.policy)
            case ev.CheckFinished(phase="before"):
                self.check = event
            case ev.TurnStarted():
                self.prompt, self.prompt_seq = event.prompt, record.seq
            case ev.ContentErased():
                self.prompt, self.prompt_seq = "", None
            case ev.AttemptStarted():
                self.attempts.append(Attempt(event.leg, event.off_machine))
            case ev.DeclineNote():
                self.note = event.text
            case ev.TurnFinished():
                self.end = event
            case _ if self.attempts:
                self.attempts[-1].apply(event)
            case _:
                pass

    @property
    def leaves_machine(self) -> bool:
        """Whether the agent where the turn stands now is off this machine."""
        return off_machine(self.route.policy, self.leg.agent, self.found.get(self.leg.agent))

    @property
    def running(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and not self.attempts[-1].end else None

    @property
    def worked(self) -> list[Attempt]:
        """The attempts that got as far as an engine."""
        return [attempt for attempt in self.attempts if attempt.received]

    @property
    def entries(self) -> tuple[Entry, ...]:
        """What the turn adds to the conversation: nothing, if no engine received it."""
        if not (self.worked and self.prompt):
            return ()
        entries = (Asked(self.prompt), *(entry for each in self.worked for entry in each.told))
        return (*entries, Said(self.note)) if self.note else entries


class State(Struct):
    session: str = ""
    started: str = ""
    workspace: str = ""
    workspaces: set[str] = set()
    """Every folder that the session has worked in."""
    denied: set[str] = set()
    """The agents that were denied in a folder whose name has been erased, and so stay denied."""
    policy: ev.Policy | None = None
    local_only: bool = False
    """Once true, always true."""
    pin: ev.Target | None = None
    sticky: bool = False
    task: str | None = None
    check: str | None = None
    found: dict[str, ev.AgentInspected] = {}
    """The latest word on each agent, for display. A turn decides by its own findings."""
    lapsed: set[str] = set()
    """The agents whose standing grants have ended."""
    requests: dict[str, ev.PermissionRequest] = {}
    """The requests that are still open."""
    private_read: set[str] = set()
    edits: Edits = field(default_factory=Edits)
    bytes_sent: int = 0
    bytes_reported: int = 0
    is_measured: bool = True
    spent_usd: float = 0
    """What engines off this machine have reported."""
    hit_cost_limit: bool = False
    conversation: Conversation = field(default_factory=Conversation)
    latest: Turn | None = None

    @property
    def turn(self) -> Turn | None:
        """The turn that is open."""
        return self.latest if self.latest and not self.latest.end else None

    def apply(self, record: ev.Record) -> None:
        if turn := self.turn:
            turn.apply(record)
        self.edits.apply(record, self.workspace)
        match event := record.event:
            case ev.SessionStarted():
                self.session, self.started = event.session, record.at
                self._open(event)
            case ev.SessionResumed():
                self._open(event)
            case ev.SessionForked():
                self.workspaces.update(event.workspaces)
            case ev.TurnInherited():
                self.conversation.add_turn(event.entries)
            case ev.ContentErased(cause="forget"):
                self.conversation = Conversation()
            case ev.SettingsReloaded():
                self._adopt(event.policy)
            case ev.Pinned():
                self.pin, self.sticky = event.target, False
            case ev.TaskSet():
                self.task, self.check = event.task, event.check or None
            case ev.StartedOver():
                self.pin, self.sticky, self.task, self.check = None, False, None, None
                self.conversation = Conversation()
            case ev.AgentInspected():
                self.found[event.agent] = event
            case ev.RouteDecided():
                self.latest = Turn(record.turn, event, event.leg)
            case ev.PermissionRequest():
                self.requests[event.request] = event
            case ev.PermissionApproved():
                self.requests.pop(event.request, None)
            case ev.PermissionDenied():
                request = self.requests.pop(event.request, None)
                if turn and request and request.leg:
                    turn.denial = event
            case ev.PrivateRead():
                self.private_read.update(event.files)
            case ev.Undone() | ev.Restored() if event.restored:
                self.conversation.add_turn((Said(f"[The user stepped in. {narrate(event)}.]"),))
            case ev.GrantsEnded() if event.cause != "reload":
                self.hit_cost_limit |= event.cause == "cost"
                self.lapsed.update(event.agents)
            case ev.EgressStarted(measured=False) | ev.EgressContinued():
                self.bytes_sent += event.bytes
                self.bytes_reported += event.bytes
                self.is_measured &= isinstance(event, ev.EgressContinued)
            case ev.RequestSent() | ev.TunnelSent():
                self.bytes_sent += event.bytes
            case ev.AttemptFinished(unreachable=False) if turn and turn.route.policy.sticky:
                self.sticky |= turn.leg.via in ("keyword", "size", "model")
            case ev.UsageReported() if turn and turn.running and turn.running.off_machine:
                self.spent_usd += event.cost_usd or 0
            case ev.TurnFinished() if turn:
                self._remember(turn)
            case _:
                pass

    def _remember(self, turn: Turn) -> None:
        conversation = self.conversation
        start = conversation.count + 1  # Past the prompt.
        for attempt in turn.attempts:
            agent = attempt.leg.agent
            end = start + len(attempt.told) if attempt.received else start
            conversation.threads.pop(agent, None)
            if (opened := attempt.resumable) and turn.prompt:
                # One that was declined has yet to learn why, and that its edits are gone.
                seen = start if attempt.tried else end
                conversation.threads[agent] = Thread(opened.thread, opened.basis, seen)
            start = end
        if entries := turn.entries:
            conversation.add_turn(entries)

    def _open(self, event: ev.SessionStarted | ev.SessionResumed) -> None:
        self.workspace = event.workspace
        if event.workspace:
            self.workspaces.add(event.workspace)
        else:
            self.denied.update(event.policy.deny_agents)
        self._adopt(event.policy)

    def _adopt(self, policy: ev.Policy) -> None:
        self.policy = policy
        self.local_only |= policy.local_only
        if self.private_read:  # It is still in the conversation that a new agent would get.
            self.lapsed.update(policy.agents)


def fold(records: Iterable[ev.Record]) -> State:
    state = State()
    for record in records:
        state.apply(record)
    return state
