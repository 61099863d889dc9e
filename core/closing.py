"""The events that close a turn, however it ends: by its last step, a cancel or a crash."""

from typing import Literal

from ..events import (
    AttemptFinished,
    ContentErased,
    DeclineNote,
    Event,
    PermissionDenied,
    StickyStarted,
    ToolFinished,
    TurnFinished,
)
from .state import State
from .turn import Attempt, Turn


def unfinished_tools(attempt: Attempt) -> list[ToolFinished]:
    output = "Outcome unknown: this call was interrupted. It may or may not have taken effect."
    return [ToolFinished(call, "unknown", output) for call in attempt.open_tools]


def loose_ends(state: State, why: Literal["cancelled", "crashed"], reason: str) -> list[Event]:
    """Close what an interruption left open, so that nothing is taken up again."""
    events: list[Event] = [PermissionDenied(request, why) for request in state.requests]
    if state.turn and (attempt := state.turn.running):
        events += unfinished_tools(attempt)
        files = tuple(sorted({change.path for change in attempt.changes if not change.is_folder}))
        events.append(
            AttemptFinished(agent=attempt.leg.agent, outcome="error", reason=reason, files=files)
        )
    return events


def after_crash(state: State) -> str:
    text = "sayso stopped in the middle of this turn. Nothing from it was run again."
    if any(edit.is_torn for edit in state.edits):
        return (
            f"{text} Its edits are partly in place: `sayso restore` or `sayso undo` settles that."
        )
    has_edits = state.turn and any(e.turn == state.turn.number for e in state.edits.applied)
    return f"{text} `sayso undo` takes back what it changed." if has_edits else text


def closing_events(turn: Turn, end: TurnFinished) -> list[Event]:
    """Keep no prompt that was denied before any engine had it; tell a model that had it why."""
    if not turn.received:
        unsent = turn.said_at if turn.denial or end.outcome == "refused" else ()
        return [*(ContentErased(seq, seq, "unsent") for seq in unsent), end]
    events: list[Event] = []
    if turn.turned_sticky:
        events.append(StickyStarted(turn.leg.agent, turn.leaves_machine))
    last = turn.received[-1].end
    if turn.denial or (last and last.escalate):
        note = "I could not finish that, and it was not handed on to another agent."
        events.append(DeclineNote(f"{note} {_why_not(turn)}"))
    return [*events, end]


def _why_not(turn: Turn) -> str:
    if turn.denial is None:
        return "Escalation is blocked or unavailable."
    if turn.denial.reason == "answered":
        note = f" They say: {turn.denial.note}" * bool(turn.denial.note)
        return f"The user declined the escalation to {turn.leg.agent}.{note}"
    return f"The escalation to {turn.leg.agent} was declined, as nobody approved it."
