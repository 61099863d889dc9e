"""A finished turn, as `sayso run --json` reports it."""

from collections.abc import Iterable
from typing import Literal, TypeVar

from ..events import AttemptOutcome, Cause, UsageReported, Value
from .handoff import Advice
from .narration import CONFLICTS, left_alone, narrate
from .turn import Turn

_N = TypeVar("_N", int, float)


class AttemptResult(Value, frozen=True):
    agent: str
    outcome: AttemptOutcome
    cause: Cause | None


class DeniedCall(Value, frozen=True):
    agent: str
    tool: str
    subject: str
    reason: str


class Result(Value, frozen=True):
    session: str | None
    outcome: Literal["done", "declined", "refused", "error"]
    agent: str | None = None
    text: str = ""
    message: str = ""
    verified: bool | None = None
    unverified_reason: str | None = None
    attempts: tuple[AttemptResult, ...] = ()
    files_changed: tuple[str, ...] = ()
    tests_changed: tuple[str, ...] = ()
    interrupted: bool = False
    conflicts: tuple[str, ...] = ()
    adviser: str | None = None
    advice: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    denied: tuple[DeniedCall, ...] = ()


def result_of(session: str, turn: Turn) -> Result:
    assert turn.end, "only a finished turn has a result"
    # An agent that was down was skipped, not tried, unless that is all there is to report.
    attempts = turn.worked or (turn.attempts if turn.end.outcome == "error" else [])
    ends = [attempt.end for attempt in attempts if attempt.end]
    kept = ends[-1] if ends and (ends[-1].outcome != "declined" or attempts[-1].is_kept) else None
    usage = [(a, each) for a in turn.received for each in a.usage or [UsageReported(a.leg.agent)]]
    cost = _total(each.cost_usd for attempt, each in usage if attempt.off_machine)
    denied = (each for attempt in turn.attempts for each in attempt.denied)
    message = narrate(turn.end)
    if kept and kept.tests_changed:
        message += f". It changed tests: {', '.join(kept.tests_changed)}"
    if conflicts := attempts[-1].conflicts if attempts else ():
        message += f". {CONFLICTS}: {', '.join(conflicts)}"
    for rollback in filter(None, (attempt.rolled_back for attempt in attempts)):
        if left := left_alone(rollback):
            message = f"{message.rstrip('.')}{left}"
    advice, reply = turn.advice or Advice("", ""), attempts[-1].reply if attempts else ""
    return Result(
        session=session,
        outcome="error" if turn.end.outcome == "cancelled" else turn.end.outcome,
        agent=ends[-1].agent if ends else None,
        text=reply or (advice.text if turn.end.outcome == "done" else ""),
        message=message,
        verified=turn.end.verified,
        unverified_reason=turn.end.unverified_reason or None,
        attempts=tuple(AttemptResult(end.agent, end.outcome, end.cause) for end in ends),
        files_changed=kept.files if kept else (),
        tests_changed=kept.tests_changed if kept else (),
        interrupted=turn.end.outcome == "cancelled",
        conflicts=conflicts,
        adviser=advice.adviser or None,
        advice=advice.text,
        input_tokens=_total(each.input_tokens for _, each in usage),
        output_tokens=_total(each.output_tokens for _, each in usage),
        cost_usd=cost and round(cost, 10),
        denied=tuple(DeniedCall(c.agent, c.tool, c.subject, c.output) for c in denied),
    )


def _total(figures: Iterable[_N | None]) -> _N | int | None:
    """Unknown if any part is."""
    known = list(figures)
    return None if None in known else sum(figure for figure in known if figure is not None)
