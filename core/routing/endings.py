"""How an attempt and a turn end, and the events that close them."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, assert_never

from msgspec.structs import replace

from ... import events as ev
from ..check.verdict import Verdict, is_test_file
from ..state.session import State
from ..state.turn import Attempt, Turn


class Done(ev.Value, frozen=True):
    """The engine believes that it finished. The check has the last word."""


class Declined(ev.Value, frozen=True):
    cause: ev.Cause
    reason: str = ""
    escalate: bool = False
    """The model called escalate()."""


class Failed(ev.Value, frozen=True):
    message: str
    unreachable: bool = False
    """After retries, and before any output, there was no connection or only a server error."""


Ending: TypeAlias = Done | Declined | Failed


def judge(
    route: ev.RouteDecided,
    agent: str,
    ending: Ending,
    verdict: Verdict | None,
    files: Sequence[str],
    diff: str,
) -> ev.AttemptFinished:
    """Settle an attempt from the engine's own account, the verdict, and what changed."""
    rule = route.rule
    if isinstance(ending, Done):
        if verdict and not verdict.passed:
            ending = Declined("check_failed")
        elif rule and rule.require_change and not files and route.signals.mode != "plan":
            ending = Declined("no_change")

    done = ev.AttemptFinished(
        agent=agent,
        outcome="done",
        diff=diff,
        files=tuple(files),
        tests_changed=tuple(filter(is_test_file, files)),
    )
    if verdict and isinstance(ending, Done):
        done = replace(done, verified=verdict.verified, unverified_reason=verdict.unverified_reason)
    return _settled(done, ending, (rule or route.policy).on_crash)


def judge_advice(agent: str, ending: Ending, reply: str) -> ev.AttemptFinished:
    if isinstance(ending, Done) and not reply:
        ending = Declined("gave_up", "It gave no advice.")
    return _settled(ev.AttemptFinished(agent=agent, outcome="done"), ending, "next")


def _settled(done: ev.AttemptFinished, ending: Ending, on_crash: ev.OnCrash) -> ev.AttemptFinished:
    match ending:
        case Done():
            return done
        case Declined(cause, reason, escalate):
            outcome = "error" if (cause, on_crash) == ("crashed", "stop") else "declined"
            return replace(done, outcome=outcome, cause=cause, reason=reason, escalate=escalate)
        case Failed(message, unreachable):
            return replace(done, outcome="error", reason=message, unreachable=unreachable)
        case _:
            assert_never(ending)


def unfinished_tools(attempt: Attempt) -> list[ev.ToolFinished]:
    output = "Outcome unknown: this call was interrupted. It may or may not have taken effect."
    return [ev.ToolFinished(call, "unknown", output) for call in attempt.open_tools]


def loose_ends(state: State, why: Literal["cancelled", "crashed"], reason: str) -> list[ev.Event]:
    """Close what an interruption left open, so that nothing is taken up again."""
    events: list[ev.Event] = [ev.PermissionDenied(request, why) for request in state.requests]
    if state.turn and (attempt := state.turn.running):
        events += unfinished_tools(attempt)
        files = tuple(sorted({change.path for change in attempt.changes if not change.is_folder}))
        events.append(
            ev.AttemptFinished(agent=attempt.leg.agent, outcome="error", reason=reason, files=files)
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


def closing_events(turn: Turn, end: ev.TurnFinished) -> list[ev.Event]:
    """The events that end a turn: erase a prompt that no engine got, or tell the model of a No."""
    if not turn.received:
        unsent = turn.said_at if turn.denial or end.outcome == "refused" else ()
        return [*(ev.ContentErased(seq, seq, "unsent") for seq in unsent), end]
    events: list[ev.Event] = []
    if turn.turned_sticky:
        events.append(ev.StickyStarted(turn.leg.agent, turn.leaves_machine))
    last = turn.received[-1].end
    if turn.denial or (last and last.escalate):
        note = "I could not finish that, and it was not handed on to another agent."
        events.append(ev.DeclineNote(f"{note} {_why_not(turn)}"))
    return [*events, end]


def _why_not(turn: Turn) -> str:
    if turn.denial is None:
        return "Escalation is blocked or unavailable."
    if turn.denial.reason == "answered":
        note = f" They say: {turn.denial.note}" if turn.denial.note else ""
        return f"The user declined the escalation to {turn.leg.agent}.{note}"
    if turn.denial.reason == "hook":
        return f"A hook of the user's denied the escalation to {turn.leg.agent}."
    return f"The escalation to {turn.leg.agent} was declined, as nobody approved it."
