"""What there is to show of a session: a fold of its updates, with no widget in it.

Folding is cheap and drawing is not. The screen draws only the end of the feed, a few times a
second, and `changed` tells it which items to draw again.
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias, TypeVar, assert_never

from msgspec import Struct
from msgspec.structs import replace

from ... import events as ev
from ...core.plan import Plan, plan_in, plan_lines
from ...core.text import one_line
from ...core.words.narration import narrate
from ...core.words.notices import Notices
from ...core.words.wording import decided, question_title

Tone: TypeAlias = Literal["plain", "quiet", "good", "warning", "error"]


class PromptItem(Struct, eq=False):
    text: str
    ran: bool = True
    typed: str = ""
    """The prompt with its command, if it was typed here."""


class ReplyItem(Struct, eq=False):
    text: str = ""


class ReasoningItem(Struct, eq=False):
    text: str = ""


class CallItem(Struct, eq=False):
    start: ev.ToolStarted
    end: ev.ToolFinished | None = None
    so_far: str = ""
    is_own: bool = False
    """Whether the person ran the command, and not an agent."""


class DiffItem(Struct, eq=False):
    change: ev.FilesChanged


class Notice(Struct, eq=False):
    text: str
    tone: Tone
    detail: str = ""
    """More text, folded away under the notice."""


Item: TypeAlias = PromptItem | ReplyItem | ReasoningItem | CallItem | DiffItem | Notice
_I = TypeVar("_I", bound=Item)


class Feed:
    def __init__(self) -> None:
        self.items: list[Item] = []
        self.changed: set[Item] = set()
        self.status: ev.Status | None = None
        self.questions: dict[str, ev.Question] = {}
        self.activity = ""
        self.prompts: list[str] = []
        """The prompts that were not typed here and now, for the input's history."""
        self.queued: dict[str, str] = {}
        """The messages that were typed here and have had to wait, by id."""
        self.returned: list[str] = []
        """The queued messages that no engine will get, for the input to take back."""
        self.turns: dict[int, PromptItem] = {}
        """The prompt of each turn that a rewind can take back."""
        self.rewound: set[Item] = set()
        self.is_fresh = True
        self.ended = False
        self._streams: dict[type[ReplyItem | ReasoningItem], ReplyItem | ReasoningItem] = {}
        self._notices = Notices()
        self._calls: dict[str, CallItem] = {}
        self._requests: dict[str, ev.PermissionRequest] = {}
        self._approvals: list[tuple[Notice, str]] = []
        self._own: dict[int, PromptItem] = {}
        self._plan: Notice | None = None
        self._started = 0

    @property
    def busy(self) -> bool:
        return bool(self.status and self.status.busy)

    def note(self, text: str, tone: Tone, detail: str = "") -> Notice:
        return self._add(Notice(text, tone, detail))

    def echo(self, turn: int, text: str, typed: str = "") -> None:
        """Show a prompt from here at once: the log gets it only when an engine is cleared to."""
        self._own[turn] = self._add(PromptItem(text, typed=typed))

    def first_prompt_of(self, rewind: ev.Rewind) -> str:
        """The prompt that a rewind goes back to, as it was typed."""
        turns = [*self.turns][-rewind.turns :]
        first = self.turns.get(rewind.first or min(turns, default=0))
        return (first.typed or first.text) if first else ""

    def revise(self, question: ev.Question) -> None:
        if question.request.request in self.questions:
            self.questions[question.request.request] = question

    def end(self, why: str) -> None:
        if not self.ended:
            self.ended = True
            self.questions.clear()
            self.status = self.status and replace(self.status, busy=False, grants={}, narrow={})
            self.note(why, "error")

    def apply(self, update: ev.Update) -> None:
        match update:
            case ev.Record():
                self._record(update)
            case ev.Delta(agent, text, reasoning):
                self.activity = f"{agent} is {'thinking' if reasoning else 'writing'}"
                self._stream(ReasoningItem if reasoning else ReplyItem).text += text
            case ev.Progress(text):
                self.activity = text
            case ev.ToolOutput(name, text):
                if call := self._calls.get(name):
                    call.so_far = text
                    self.changed.add(call)
            case ev.Question(request):
                self.questions[request.request] = update
            case ev.Status():
                self.status = update
            case ev.Halted(message):
                self.end(message)
            case ev.CaughtUp() | ev.FileWanted():
                pass
            case _:
                assert_never(update)

    def _record(self, record: ev.Record) -> None:
        match event := record.event:
            case ev.RouteDecided():
                self.activity = "Working"
                if text := self.queued.pop(event.queued or "", None):
                    self.echo(record.turn, text)
            case ev.Steered(queued, _, text):
                self.queued.pop(queued, None)
                self._add(PromptItem("(erased)" if record.erased else text))
            case ev.MessageWithdrawn(queued) if queued in self.queued:
                self.returned.append(self.queued.pop(queued))
            case ev.CommandStarted(name, _, command):
                started = ev.ToolStarted("you", name, "execute", "!", command)
                self._calls[name] = self._add(CallItem(started, is_own=True))
                self.activity = "Running your command"
            case ev.CommandFinished(name, code, output) if call := self._calls.pop(name, None):
                call.end = ev.ToolFinished(name, "ok" if code == 0 else "failed", output)
                self.changed.add(call)
                if event.is_private:
                    self.note("It names a private file, so no model is told of it.", "quiet")
            case ev.TurnStarted(prompt, typed):
                prompt = typed or prompt
                self._started = record.turn
                if not (item := self._own.get(record.turn)):
                    item = self._add(PromptItem("(erased)" if record.erased else prompt))
                    self.prompts.append(prompt)
                if not record.erased:
                    self.turns[record.turn] = item
            case ev.ContentErased(cause="unsent"):
                self._started = 0
                self.turns.pop(record.turn, None)
            case ev.StartedOver():
                self.turns.clear()
            case ev.Rewound(turns):
                self._rewind(turns)
            case ev.Replied(agent):
                for kind, whole in ((ReasoningItem, event.reasoning), (ReplyItem, event.text)):
                    if whole.strip() or kind in self._streams:
                        self._stream(kind).text = whole
                self._streams.clear()
                self.activity = f"Waiting for {agent}"
            case ev.ToolStarted() if plan := plan_in(event):
                self._show_plan(plan)
            case ev.ToolStarted():
                self._calls[event.call] = self._add(CallItem(event))
                self.activity = f"Running {event.tool}"
            case ev.ToolFinished() if call := self._calls.pop(event.call, None):
                call.end = event
                self.changed.add(call)
                self.activity = f"Waiting for {call.start.agent}"
            case ev.FilesChanged() if event.diff:
                self._add(DiffItem(event))
            case ev.PermissionRequest():
                self._requests[event.request] = event
            case ev.PermissionApproved() | ev.PermissionDenied():
                self._decide(event)
                return
            case ev.SessionResumed():
                self._lapse()
                self.note(narrate(event), "quiet")
            case ev.AttemptFinished():
                self._streams.clear()
            case ev.TurnFinished() if own := self._own.pop(record.turn, None):
                own.ran = self._started == record.turn
                self.changed.add(own)
            case _:
                pass
        for due in self._notices.due(event):
            detail = due.output if isinstance(due, ev.CheckFinished) else ""
            self.note(narrate(due), _tone(due), detail)

    def _rewind(self, turns: Sequence[int]) -> None:
        """Mark all that was said since the first of the turns. The notices still hold."""
        if prompts := [self.turns.pop(turn) for turn in turns if turn in self.turns]:
            since = self.items[self.items.index(prompts[0]) :]
            said = [item for item in since if not isinstance(item, Notice)]
            self.rewound.update(said)
            self.changed.update(said)

    def _show_plan(self, plan: Plan) -> None:
        """Show a plan in full, and fold the one before it away under its heading."""
        if last := self._plan:
            last.text, _, last.detail = last.text.partition("\n")
            last.tone = "quiet"
            self.changed.add(last)
        self._plan = self.note("\n".join(plan_lines(plan)), "plain")

    def _decide(self, decision: ev.PermissionApproved | ev.PermissionDenied) -> None:
        self.questions.pop(decision.request, None)
        request = self._requests.pop(decision.request, None)
        about = f"{question_title(request)} {_subject(request)}" if request else ""
        notice = self.note(f"{decided(decision)} · {about}".rstrip(" ·"), "warning")
        if isinstance(decision, ev.PermissionApproved):
            notice.tone = "good"
            lapsed = f"{decided(decision)}, no longer in force · {about}".rstrip(" ·")
            self._approvals.append((notice, lapsed))

    def _lapse(self) -> None:
        for notice, lapsed in self._approvals:
            notice.text, notice.tone = lapsed, "quiet"
            self.changed.add(notice)
        self._approvals.clear()

    def _stream(self, kind: type[ReplyItem | ReasoningItem]) -> ReplyItem | ReasoningItem:
        if kind not in self._streams:
            self._streams[kind] = self._add(kind())
        self.changed.add(self._streams[kind])
        return self._streams[kind]

    def _add(self, item: _I) -> _I:
        self.items.append(item)
        self.is_fresh &= not isinstance(item, PromptItem)
        return item


def _subject(request: ev.PermissionRequest) -> str:
    return request.reason if request.kind == "edit" else one_line(request.subject, 60)


def _tone(event: ev.Event | ev.Unknown) -> Tone:
    match event:
        case ev.TurnFinished(outcome="error" | "refused"):
            return "error"
        case ev.TurnFinished(verified=True) | ev.CheckFinished(passed=True):
            return "good"
        case ev.TurnFinished() | ev.AttemptFinished() | ev.Warned():
            return "warning"
        case ev.EgressStarted() | ev.StickyStarted() | ev.Rewound():
            return "warning"
        case ev.Undone() if event.kept or event.unattributed:
            return "warning"
        case _:
            return "quiet"
