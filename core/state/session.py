"""A session's state, as a fold of its events. A turn's own work is folded in `turn.py`.

Approvals are left out on purpose. They are in the log, but no fold of it can put one in force.
"""

from collections.abc import Iterable
from typing import Final

from msgspec import Struct, field

from ... import events as ev
from ...events import Asked, Said, Tried
from ..text import fenced, last_lines
from ..traffic import SentTally
from ..words.narration import narrate
from .conversation import Conversation, Thread
from .edits import Edits
from .spending import SessionUsage
from .turn import Turn

_COMMAND_BYTES: Final = 8_000
_STICKY_ROUTES: Final = ("keyword", "size", "model")


class Unfinished(ev.Value, frozen=True):
    """A task that an engine worked on and did not finish, for a later /ask to be about."""

    prompt: str
    tried: tuple[Tried, ...]
    task: str | None
    check: str | None
    """The check that came with the task's prompt, if one did."""


class State(Struct):
    session: str = ""
    started: str = ""
    workspace: str = ""
    workspaces: set[str] = set()
    """Every folder that the session has worked in."""
    denied: set[str] = set()
    """The agents that were denied in a folder whose name has been erased, and so stay denied."""
    subfolders: tuple[ev.Subfolder, ...] = ()
    """Every limit of a subfolder that has bound the session."""
    policy: ev.Policy | None = None
    local_only: bool = False
    """Whether the session was ever local-only, which it then stays."""
    pin: ev.Target | None = None
    pinned_agent: str | None = None
    pinned_by_editor: bool = False
    mode: ev.Mode = "edit"
    command: ev.CommandStarted | None = None
    """The person's own shell command, while it runs."""
    sticky: bool = False
    task: str | None = None
    check: str | None = None
    found: dict[str, ev.AgentInspected] = {}
    """The latest word on each agent, for display. A turn decides by its own findings."""
    lapsed: set[str] = set()
    """The agents whose standing grants have ended."""
    grants_ended_at: dict[str, int] = {}
    """For each agent, the `seq` at which its grants last ended."""
    requests: dict[str, ev.PermissionRequest] = {}
    """The requests that are still open."""
    private_read: set[str] = set()
    edits: Edits = field(default_factory=Edits)
    intents: dict[str, list[ev.WriteIntended]] = {}
    """By recording, the writes that were announced and have not been reported yet."""
    intended_at: str = ""
    """When the latest announced write was logged."""
    sent: SentTally = field(default_factory=SentTally)
    spent_usd: float = 0
    """The cost that engines off this machine have reported."""
    usage: SessionUsage = field(default_factory=SessionUsage)
    """What the finished turns have used."""
    cached_shares: dict[str, float] = {}
    """For each agent whose server says so, the cached share of its latest request."""
    last_egress: int = 0
    """How far an auditor needs the log: the `seq` that ends the last turn with any egress."""
    hit_cost_limit: bool = False
    has_trimmed: bool = False
    """The conversation holds text that the person took out of a handoff."""
    ever_trimmed: bool = False
    """Whether the conversation ever held trimmed text, which a fork can bring back."""
    unfinished: Unfinished | None = None
    conversation: Conversation = field(default_factory=Conversation)
    rewindable: list[int] = []
    """The turns that a rewind can take back: those whose prompt is logged, since any new start."""
    rewound: set[int] = set()
    sticky_since: int = 0
    """The turn that last made escalation sticky."""
    latest: Turn | None = None

    @property
    def turn(self) -> Turn | None:
        """The turn that is open."""
        return self.latest if self.latest and not self.latest.end else None

    def apply(self, record: ev.Record) -> None:
        if turn := self.turn:
            turn.apply(record)
        self.edits.apply(record, self.workspace)
        self.sent.apply(record)
        if (turn and turn.has_egress) or isinstance(record.event, ev.ChatSent):
            self.last_egress = record.seq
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
                self.conversation, self.unfinished, self.intents = Conversation(), None, {}
                self.rewindable = []
            case ev.WriteIntended():
                self.intents.setdefault(event.recording, []).append(event)
                self.intended_at = record.at
            case ev.FilesChanged() | ev.NothingChanged():
                self.intents.pop(event.recording, None)
            case ev.SettingsReloaded():
                self.subfolders += event.subfolders
                self._adopt(event.policy)
            case ev.Pinned():
                self.pin, self.pinned_agent, self.sticky = event.target, event.agent, False
                self.pinned_by_editor = event.by_editor
            case ev.ModeSet():
                self.mode = event.mode
            case ev.Condensed():
                self.conversation = self.conversation.condensed(self.private_read)
            case ev.CommandStarted():
                self.command = event
            case ev.CommandFinished() if self.command:
                if self.command.command and not event.is_private:
                    ran = _own_command(self.command, event)
                    self.conversation.add_turn((ran,), turn=max(self.rewindable, default=0))
                self.command = None
            case ev.TaskSet():
                self.task, self.check = event.task, event.check or None
            case ev.StartedOver():
                self.pin, self.sticky, self.task, self.check = None, False, None, None
                self.pinned_agent, self.mode = None, "edit"
                self.conversation, self.unfinished, self.has_trimmed = Conversation(), None, False
                self.rewindable = []
            case ev.Rewound(turns):
                self.conversation.rewind(turns[0])
                self.rewindable = [each for each in self.rewindable if each < turns[0]]
                self.rewound.update(turns)
                self.sticky &= self.sticky_since < turns[0]
                self.unfinished = None
            case ev.AgentInspected():
                self.found[event.agent] = event
            case ev.RouteDecided():
                self.latest = Turn(record.turn, event, event.leg)
            case ev.PermissionRequest():
                self.requests[event.request] = event
            case ev.PermissionApproved():
                request = self.requests.pop(event.request, None)
                if turn and request and request.leg:
                    turn.approve(request.leg, event)
            case ev.PermissionDenied():
                request = self.requests.pop(event.request, None)
                if turn and request and request.leg:
                    turn.deny(request, event)
            case ev.PrivateRead():
                self.private_read.update(event.files)
            case ev.Undone() | ev.Restored() if event.restored:
                self._tell_of_move(event)
            case ev.GrantsEnded():
                self.hit_cost_limit |= event.cause == "cost"
                self.has_trimmed |= event.cause == "trimmed"
                self.ever_trimmed |= self.has_trimmed
                self.lapsed.update(event.agents if event.cause != "reload" else ())
                self.grants_ended_at |= dict.fromkeys(event.agents, record.seq)
            case ev.AttemptFinished(unreachable=False) if turn and not turn.is_once:
                turn.turned_sticky |= self.would_stick(turn)
                if turn.turned_sticky:
                    self.sticky, self.sticky_since = True, turn.number
            case ev.UsageReported():
                if turn and turn.running and turn.running.off_machine:
                    self.spent_usd += event.cost_usd or 0
                if event.input_tokens and event.cached_tokens is not None:
                    self.cached_shares[event.agent] = event.cached_tokens / event.input_tokens
            case ev.TurnFinished() if turn:
                self._remember(turn)
                self.usage = self.usage.plus(turn)
                self.rewindable += [turn.number] if turn.said_at else []
                if turn.worked:
                    self.unfinished = self._left_by(turn) if event.outcome != "done" else None
            case _:
                pass

    def would_stick(self, turn: Turn) -> bool:
        """Whether an attempt on the turn's current leg makes later prompts follow it."""
        may_stick = turn.route.policy.sticky and not turn.route.signals.task_only
        return may_stick and turn.leg.via in _STICKY_ROUTES and not self.sticky

    def _tell_of_move(self, move: ev.Undone | ev.Restored) -> None:
        """Tell the model of an undo or a restore, unless it takes back what it never heard of."""
        is_known = move.of_turn not in self.rewound or self.conversation.tells_of(move.of_turn)
        if is_known or isinstance(move, ev.Restored):
            note = Said(f"[The user stepped in. {narrate(move)}.]")
            self.conversation.add_turn((note,), turn=move.of_turn)

    def _left_by(self, turn: Turn) -> Unfinished:
        signals, earlier = turn.route.signals, self.unfinished
        prompt = earlier.prompt if earlier and turn.follows_up else turn.prompt
        check = turn.check.command if turn.check and signals.has_check else None
        return Unfinished(prompt, turn.tried, signals.task, check)

    def _remember(self, turn: Turn) -> None:
        conversation = self.conversation
        start = conversation.count + 1  # Past the prompt.
        for attempt in turn.attempts:
            agent = attempt.leg.agent
            end = start + len(attempt.told) if attempt.received else start
            if not attempt.is_consult:
                conversation.threads.pop(agent, None)
            if (opened := attempt.resumable) and turn.prompt:
                # One that was declined has yet to learn why, and that its edits are gone.
                seen = start if attempt.tried else end
                conversation.threads[agent] = Thread(opened.thread, opened.basis, seen, turn.number)
            start = end
        if entries := turn.entries:
            conversation.add_turn(entries, turn.as_sent, turn.number)

    def _open(self, event: ev.SessionStarted | ev.SessionResumed) -> None:
        self.workspace, self.command = event.workspace, None
        if event.workspace:
            self.workspaces.add(event.workspace)
        else:
            self.denied.update(event.policy.deny_agents)
        self._adopt(event.policy)

    def _adopt(self, policy: ev.Policy) -> None:
        self.policy = policy
        self.local_only |= policy.local_only
        # Either is still in the conversation that a new agent would get.
        if self.private_read or self.has_trimmed:
            self.lapsed.update(policy.agents)


def _own_command(started: ev.CommandStarted, end: ev.CommandFinished) -> Asked:
    how = "I stopped it" if end.exit_code is None else f"Exit code {end.exit_code}"
    ran = fenced(f"$ {started.command}\n{last_lines(end.output, _COMMAND_BYTES)}")
    return Asked(f"[I ran this myself. {how}.]\n{ran}")


def fold(records: Iterable[ev.Record]) -> State:
    state = State()
    for record in records:
        state.apply(record)
    return state
