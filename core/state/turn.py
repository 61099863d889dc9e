"""A turn and its attempts, as a fold of their events."""

from typing import Final

from msgspec import Struct, field
from msgspec.structs import replace

from ... import events as ev
from ...events import Asked, Changed, Entry, Said, Tried, Used
from ...events.values import CHECK_CALL, JOB_CALL
from ..handoff.brief import Advice, advice_text
from ..handoff.rounds import asks_in, without_asks
from ..hosts import off_machine
from ..text import one_line
from .as_sent import SentEntries

_NOT_APPLIED: Final = "[This attempt was cut short. None of its edits reached the project.]"
_ORDERLY_DECLINES: Final = ("gave_up", "check_failed", "no_change")


class Attempt(Struct):
    leg: ev.Leg
    off_machine: bool
    entries: list[Entry] = []
    open_tools: dict[str, ev.ToolStarted] = {}
    changes: list[ev.FileChange] = []
    """What changed as the engine worked. What the check or a job wrote is not among them."""
    held: tuple[ev.FileChange, ...] = ()
    """The attempt's edits to a copy, if they did not reach the workspace."""
    conflicts: tuple[str, ...] = ()
    reply: str = ""
    reasoned: bool = False
    joining: list[bool] = []
    """For each call still to come of the latest reply, whether another came before it."""
    failure: str = ""
    """The attempt's last command that failed, with the output."""
    check: ev.CheckFinished | None = None
    """The latest check, unless files have changed since."""
    end: ev.AttemptFinished | None = None
    rolled_back: ev.RolledBack | None = None
    is_kept: bool = False
    """The attempt was declined, and its edits stay."""
    has_failed_check: bool = False
    has_opened_git: bool = False
    steers: list[Asked] = []
    denied: list[Used] = []
    usage: list[ev.UsageReported] = []
    misses: int = 0
    """How many tries were taken back. The other fields tell of the latest try."""
    thread: ev.ThreadOpened | None = None
    only: tuple[str, ...] = ()
    """The files and folders that the view was narrowed to, if it was."""
    sent: SentEntries = field(default_factory=SentEntries)

    def apply(self, event: ev.Event | ev.Unknown) -> None:
        self.sent.apply(event)
        match event:
            case ev.Replied(text=text):
                self.reasoned |= bool(event.reasoning)
                self.joining = [at > 0 for at in range(event.calls)]
                if text.strip():
                    self.reply = text
                    self.entries.append(Said(text))
            case ev.ThreadOpened():
                self.thread = event
            case ev.ToolStarted():
                self.open_tools[event.call] = event
                if event.kind not in ("read", "search"):
                    self.check = None
            case ev.ToolFinished() if tool := self.open_tools.pop(event.call, None):
                self._add_call(tool, event)
            case ev.Steered(text=text):
                self.steers.append(Asked(text))
                self.entries.append(Asked(text))
            case ev.GitOpened():
                self.has_opened_git = True
            case ev.UsageReported():
                self.usage.append(event)
            case ev.FilesChanged(self.leg.agent, call) if call not in (CHECK_CALL, JOB_CALL):
                self.changes += (change for change in event.changes if change.author != "job")
                self.check = None
            case ev.EditsHeld():
                self.held = event.changes
            case ev.MergedBack():
                self.held, self.conflicts = (), event.conflicts
            case ev.CheckFinished(phase="after"):
                self.check, self.has_failed_check = event, not event.passed
            case ev.AttemptFinished():
                self.end = event
            case ev.TryRolledBack():
                self.misses += 1
                self.entries, self.reply, self.check, self.held = [*self.steers], "", None, ()
                self.has_failed_check, self.joining = False, []
                left = {*event.kept, *event.unattributed}
                self.changes = [
                    change
                    for change in self.changes
                    if change.path in (left if change.author == "unknown" else event.kept)
                ]
            case ev.RolledBack() if not self.end:  # What was merged early, for a run of the check.
                self.held = (*self.changes,)
                self.changes = [change for change in self.changes if change.path in event.kept]
            case ev.RolledBack():
                self.rolled_back = event
            case ev.EditsKept():
                self.is_kept = True
            case _:
                pass

    def _add_call(self, tool: ev.ToolStarted, result: ev.ToolFinished) -> None:
        made = tool.agent, tool.call, tool.tool, tool.subject, tool.arguments
        saved = (tool.kind, result.status) == ("edit", "ok")
        joins = bool(self.joining) and self.joining.pop(0)
        used = Used(*made, result.output, result.files, self.reasoned, saved, joins)
        self.entries.append(used)
        self.sent.add_call(used)
        if result.status == "denied":
            self.denied.append(used)
        if (tool.kind, result.status) == ("execute", "failed") and not result.files:
            self.failure = f"$ {tool.subject}\n{result.output}"

    @property
    def is_consult(self) -> bool:
        return self.leg.via == "consult"

    @property
    def advice(self) -> Advice | None:
        said = "\n\n".join(entry.text for entry in self.entries if isinstance(entry, Said))
        text = without_asks(said)
        return Advice(self.leg.agent, text) if self._has_answered and (text or not said) else None

    @property
    def asks(self) -> tuple[str, ...]:
        """What the adviser has asked to see."""
        return asks_in(self.reply) if self._has_answered else ()

    @property
    def _has_answered(self) -> bool:
        return self.is_consult and self.end is not None and self.end.outcome == "done"

    @property
    def received(self) -> bool:
        """Whether the engine may have taken up the prompt."""
        return not (self.end and self.end.unreachable)

    @property
    def tried(self) -> Tried | None:
        """What to tell later engines, if the attempt was declined."""
        if self.is_consult or not (self.end and self.end.outcome == "declined" and self.end.cause):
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
            failure=self.failure,
            stays=self.is_kept,
        )

    @property
    def told(self) -> list[Entry]:
        """What the attempt adds to the conversation."""
        if self.is_consult:
            return [Said(advice_text(self.advice))] if self.advice else []
        if tried := self.tried:
            return [*self.steers, tried]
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
        return self.thread if orderly and not self.is_consult else None


class Turn(Struct):
    number: int
    route: ev.RouteDecided
    leg: ev.Leg
    """Where the turn stands now."""
    prompt: str = ""
    said_at: list[int] = []
    """The `seq` of the turn's prompt, and of each message that has steered the turn."""
    found: dict[str, ev.AgentInspected] = {}
    skipped: dict[str, ev.CandidateSkipped] = {}
    attempts: list[Attempt] = []
    check: ev.CheckFinished | None = None
    """The check as it ran before any engine."""
    first_writes: list[ev.FileChange] = []
    """What the check wrote when it ran before any engine."""
    changes: list[ev.FileChange] = []
    """All that was seen to change after the first check, by any hand, sayso's own included."""
    denial: ev.PermissionDenied | None = None
    """The No, or the silence, that ended the walk."""
    early_denial: ev.PermissionDenied | None = None
    """A No to a consult that was asked about early. It counts if the walk gets to the consult."""
    has_no_more_rounds: bool = False
    """A later round of a consult got no yes, so the turn goes on with the advice that it has."""
    request: ev.PermissionRequest | None = None
    """The turn's latest question."""
    too_fast: ev.AnswerIgnored | None = None
    """A yes to the latest question that came too fast to count."""
    advice_for: ev.Leg | None = None
    """The handover in whose place a person chose advice."""
    is_once: bool = False
    """The latest yes to a handoff was for one attempt."""
    has_egress: bool = False
    note: str = ""
    turned_sticky: bool = False
    end: ev.TurnFinished | None = None

    def apply(self, record: ev.Record) -> None:
        self._note_changes(record.event)
        match event := record.event:
            case ev.AgentInspected():
                self.found[event.agent] = event
            case ev.CandidateSkipped():
                self.skipped[event.agent] = event
            case ev.Fallback():
                self.leg = event.leg
                self.denial = self.early_denial if event.leg.via == "consult" else None
            case ev.SettingsReloaded():  # Within a turn, that is only ever to tighten.
                self.route = replace(self.route, policy=event.policy)
            case ev.CheckFinished(phase="before"):
                self.check = event
            case ev.TurnStarted():
                self.prompt, self.said_at = event.prompt, [record.seq]
            case ev.Steered() if self.attempts:
                self.said_at.append(record.seq)
                self.attempts[-1].apply(event)
            case ev.ContentErased():
                self.prompt, self.said_at = "", []
            case ev.AttemptStarted():
                self.attempts.append(Attempt(event.leg, event.off_machine))
            case ev.PermissionRequest():
                self.request, self.too_fast = event, None
            case ev.AnswerIgnored(reason="too_fast"):
                self.too_fast = event
            case ev.EditsKept() if self.worked:
                self.worked[-1].apply(event)
            case ev.EgressStarted():
                self.has_egress = True
                if event.leg and self.attempts:
                    self.attempts[-1].only = event.only
            case ev.DeclineNote():
                self.note = event.text
            case ev.TurnFinished():
                self.end = event
            case _ if self.attempts:
                self.attempts[-1].apply(event)
            case _:
                pass

    def _note_changes(self, event: ev.Event | ev.Unknown) -> None:
        changes = self.changes if self.check else self.first_writes
        if isinstance(event, ev.FilesChanged) and event.call != JOB_CALL:
            changes += event.changes
        elif isinstance(event, ev.MoveStarted):
            changes += event.steps

    def approve(self, leg: ev.Leg, yes: ev.PermissionApproved) -> None:
        self.is_once = yes.once
        if yes.send == "advice" and leg.via != "consult":
            self.advice_for = leg

    def deny(self, request: ev.PermissionRequest, no: ev.PermissionDenied) -> None:
        if request.leg and request.leg.round > 1 and self.advice:
            self.has_no_more_rounds = True
        elif not request.early:
            self.denial = no
        elif no.reason != "withdrawn":
            self.early_denial = no

    @property
    def leaves_machine(self) -> bool:
        """Whether the agent where the turn stands now is off this machine."""
        return off_machine(self.route.policy, self.leg.agent, self.found.get(self.leg.agent))

    @property
    def running(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and not self.attempts[-1].end else None

    @property
    def received(self) -> list[Attempt]:
        """The attempts that got as far as an engine."""
        return [attempt for attempt in self.attempts if attempt.received]

    @property
    def worked(self) -> list[Attempt]:
        """The attempts that reached an engine and were at the task itself, not for advice."""
        return [attempt for attempt in self.received if not attempt.is_consult]

    @property
    def tried(self) -> tuple[Tried, ...]:
        return tuple(tried for attempt in self.attempts if (tried := attempt.tried))

    @property
    def advice(self) -> Advice | None:
        """The latest advice, which was given knowing the most."""
        return next((advice for each in reversed(self.attempts) if (advice := each.advice)), None)

    @property
    def mode(self) -> ev.Mode:
        return self.route.signals.mode

    @property
    def steers(self) -> list[str]:
        return [steer.text for attempt in self.attempts for steer in attempt.steers]

    @property
    def is_failing(self) -> bool:
        return self.check is not None and not self.check.passed

    @property
    def follows_up(self) -> bool:
        """Whether the turn asks about an unfinished task. One whose check passes is finished."""
        return self.route.signals.follows_up and not (self.check and self.check.passed)

    @property
    def entries(self) -> tuple[Entry, ...]:
        """What the turn adds to the conversation: nothing, if no engine received it."""
        if not (self.received and self.prompt):
            return ()
        told = (self._with_failure(entry) for each in self.received for entry in each.told)
        # What steered an adviser, or an engine that was down, went on as part of the prompt.
        passed_on = (each for each in self.attempts if each.is_consult or not each.received)
        texts = [self.prompt, *(steer.text for each in passed_on for steer in each.steers)]
        return Asked("\n\n".join(texts)), *told, *([Said(self.note)] if self.note else ())

    @property
    def as_sent(self) -> tuple[str, tuple[Entry, ...]] | None:
        """The one local agent that did the turn's work, and the turn as that agent was sent it."""
        match self.attempts:
            case [only] if not (only.off_machine or only.is_consult or only.tried or only.held):
                note = [Said(self.note)] if self.note else []
                return only.leg.agent, (*only.sent.entries(self.prompt), *note)
            case _:
                return None

    def _with_failure(self, entry: Entry) -> Entry:
        """Add the check's failure to a declined attempt's entry, for later turns to know of."""
        check = self.check
        if not isinstance(entry, Tried) or entry.check_output or not check or check.passed:
            return entry
        return replace(entry, failure=f"$ {check.command}\n{check.output}")
