"""What a turn does next, given all that it has done so far, and whether an attempt tries again.

The session calls `next_step`, carries the step out, logs what came of it, and calls again. A step
that is already an event needs only to be logged. No step allows anything: `Try` leads to the gate.
"""

from itertools import takewhile
from typing import Final, TypeAlias, get_args

from msgspec.structs import replace

from ... import events as ev
from ..consent.egress import blocked, why_blocked
from ..handoff.rounds import MAX_ROUNDS
from ..hosts import off_machine
from ..limits import why_no_standing_grant, why_this_cost
from ..state.turn import Attempt, Turn
from ..words import wording
from .endings import Declined, Done, Ending
from .route import consult_leg, leg_to

_FOR_ADVICE: Final = ("stuck", "check_failed", "no_change", "gave_up", "timed_out")
_MAY_GO_BETTER: Final = ("stuck", "check_failed", "no_change")
_TIMES_THE_FIRST: Final = 3
"""A check may always take this many times as long as it did before the work."""
_HASTE: Final = 6


class Inspect(ev.Value, frozen=True):
    """The step of finding out whether an agent is available, and where it really is."""

    agent: str


class Try(ev.Value, frozen=True):
    """The step of taking a leg to the gate, and running its engine if the gate allows."""

    leg: ev.Leg


Step: TypeAlias = Inspect | ev.CandidateSkipped | ev.Fallback | Try | ev.TurnFinished


def next_step(turn: Turn) -> Step:
    if turn.denial:
        outcome = "declined" if turn.denial.reason == "answered" else "refused"
        parts = [wording.denied(turn.route.policy, turn.leg, turn.denial)]
        if turn.denial.reason == "hook":
            parts.append(turn.denial.note)
        elif outcome == "refused" and (line := _policy_behind(turn)):
            parts = [f"Refused to send to {turn.leg.agent}: it needs a yes, and got none. {line}"]
        if turn.too_fast and outcome == "refused":
            parts = [f"Refused to send to {turn.leg.agent}. {wording.too_fast(turn.too_fast)}"]
        if outcome == "refused" and any(map(wording.lacks_model, turn.skipped.values())):
            parts.append("For a local model, run `sayso init --download`.")
        if turn.leg.via == "outage":  # Mending that is the other way out.
            parts += (wording.sentence(wording.skipped(skip)) for skip in turn.skipped.values())
        return finish(turn, outcome, " ".join(parts))

    if leg := _next_round(turn):
        return _obstacle(turn, leg.agent) or _go(turn, leg)
    ends = _ends(turn)
    legs = _itinerary(turn, ends)
    for leg in legs:
        end = ends.get(leg)
        if end and end.outcome == "done":
            return finish(turn, "done")
        # Advice that does not come leaves a task where it was.
        is_aside = leg.via == "consult" and leg != turn.route.leg
        if end and end.outcome == "error" and not (end.unreachable or is_aside):
            return finish(turn, "error", f"{end.agent}: {end.reason}")
        if leg.agent in turn.skipped or (end and not end.unreachable):
            continue
        if end:
            return ev.CandidateSkipped(leg.agent, "unreachable", end.reason)
        return _obstacle(turn, leg.agent) or _go(turn, leg)
    return _out_of_agents(turn, legs, ends)


def finish(turn: Turn, outcome: ev.TurnOutcome, message: str = "") -> ev.TurnFinished:
    last = next(reversed(turn.worked or turn.received), None)
    end = last.end if last and outcome == "done" else None
    is_judged = turn.check and not (last and last.is_consult)
    verified = bool(end and end.verified) if is_judged else None
    reason = end.unverified_reason if end else ""
    return ev.TurnFinished(outcome, last.leg.agent if last else None, verified, message, reason)


def _next_round(turn: Turn) -> ev.Leg | None:
    """The consult's next round, if the adviser has just asked to see more, and may."""
    last = next(reversed(turn.attempts), None)
    if not (last and last.asks) or turn.has_no_more_rounds or last.leg.agent in turn.skipped:
        return None
    return replace(last.leg, round=last.leg.round + 1) if last.leg.round < MAX_ROUNDS else None


def _ends(turn: Turn) -> dict[ev.Leg, ev.AttemptFinished]:
    """How each leg ended. A consult's rounds are one leg, which is done if any gave advice."""
    return {
        replace(each.leg, round=1): each.end
        for each in turn.attempts
        if each.end and (each.advice or not (each.is_consult and (each.asks or turn.advice)))
    }


def _policy_behind(turn: Turn) -> str:
    policy, is_over = turn.route.policy, turn.request and turn.request.spent_usd is not None
    return (why_this_cost(policy) if is_over else "") or why_no_standing_grant(policy)


def _itinerary(turn: Turn, ends: dict[ev.Leg, ev.AttemptFinished]) -> list[ev.Leg]:
    """The legs that the turn may take, in order. Only advice gives an agent a second attempt."""
    first, rule = turn.route.leg, turn.route.rule
    if first.via == "consult":
        has_work = turn.follows_up or turn.is_failing
        return (_with_advice(turn) if has_work else []) or [first]
    if rule:
        rest = [ev.Leg(agent, "rule", "chain") for agent in dict.fromkeys(rule.chain)]
    else:
        second = _second_leg(turn, ends.get(first))
        rest = [second] if second else []
    legs = [first, *(leg for leg in rest if leg.agent != first.agent)]

    stuck = next(filter(_advice_may_help, turn.worked), None)
    if turn.advice_for in legs:
        at, adviser = legs.index(turn.advice_for), turn.advice_for.agent
    elif rule and rule.consult and stuck and stuck.leg in legs:
        at, adviser = legs.index(stuck.leg) + 1, rule.consult
    else:
        return legs
    detour = _with_advice(turn)
    # With nobody here to act on it, advice ends a turn only if no work was left undone.
    if not (detour or (turn.advice and (turn.worked or turn.is_failing))):
        detour = [consult_leg(adviser)]
    return [*legs[:at], *detour, *legs[at:]]


def early_consult(turn: Turn) -> ev.Leg | None:
    """The consult that would follow if the running attempt's tries all missed."""
    rule = turn.route.rule
    if not (rule and rule.consult) or any(attempt.is_consult for attempt in turn.attempts):
        return None
    is_open = not isinstance(_obstacle(turn, rule.consult), ev.CandidateSkipped)
    return consult_leg(rule.consult) if is_open else None


def leads_to_consult(turn: Turn) -> bool:
    match next_step(turn):
        case ev.Fallback(leg=leg):
            return leg.via == "consult"
        case _:
            return False


def _advice_may_help(attempt: Attempt) -> bool:
    return not attempt.off_machine and bool(attempt.tried and attempt.tried.cause in _FOR_ADVICE)


def _with_advice(turn: Turn) -> list[ev.Leg]:
    """The leg of the local agent that is to act on the turn's advice, if there are both."""
    policy, rule = turn.route.policy, turn.route.rule
    before = takewhile(lambda attempt: not attempt.is_consult, turn.received)
    tried = [attempt.leg.agent for attempt in before if not attempt.off_machine]
    for agent in (*tried[-1:], *([rule.agent] if rule else ()), policy.primary):
        is_here = agent in policy.agents and not off_machine(policy, agent, turn.found.get(agent))
        if turn.advice and is_here and agent not in turn.skipped:
            return [ev.Leg(agent, "rule", "advice")]
    return []


def _second_leg(turn: Turn, end: ev.AttemptFinished | None) -> ev.Leg | None:
    """Where a turn with no rule goes next, which takes a model's call for help or an outage."""
    first, policy = turn.route.leg, turn.route.policy
    if first.role in ("primary", "chosen") and end and end.escalate:
        return leg_to(policy, "escalation", "model")
    skip = turn.skipped.get(first.agent)
    if skip is None or first.via in ("order", "pin"):
        return None  # A person who names an agent does not want another in its place.
    if first.role == "primary":
        return None if _is_block(skip) else leg_to(policy, "escalation", "outage")
    if policy.implicit and skip.reason in ("not_installed", "outdated"):
        return None
    return leg_to(policy, "primary", "outage")


def _obstacle(turn: Turn, agent: str) -> Inspect | ev.CandidateSkipped | None:
    policy, found = turn.route.policy, turn.found.get(agent)
    if agent not in policy.agents:
        return ev.CandidateSkipped(agent, "not_configured")
    if reason := blocked(policy, agent, found):
        return ev.CandidateSkipped(agent, reason, why_blocked(policy, reason, found))
    if found is None:
        return Inspect(agent)
    if found.unavailable:
        return ev.CandidateSkipped(agent, found.unavailable, wording.unavailable(policy, found))
    return None


def _go(turn: Turn, leg: ev.Leg) -> ev.Fallback | Try:
    return Try(leg) if leg == turn.leg else ev.Fallback(turn.leg.agent, leg)


def _out_of_agents(turn: Turn, legs: list[ev.Leg], ends: dict[ev.Leg, ev.AttemptFinished]) -> Step:
    first, last = legs[0], legs[-1]
    skips = [turn.skipped[leg.agent] for leg in legs if leg.agent in turn.skipped]
    declines = [end for end in ends.values() if end.outcome == "declined"]
    if not (turn.route.rule or declines) and skips[0].reason == "no_key":
        # With nothing better left, let the real request decide: the server may need no key.
        if first not in ends:
            return _go(turn, first)
        return finish(turn, "error", f"{first.agent}: {ends[first].reason}")

    message = wording.exhausted(turn.route.policy, legs, ends, turn.skipped)
    if not declines:
        return finish(turn, "refused" if all(map(_is_block, skips)) else "error", message)
    help_is_down = last.via == "model" and any(not _is_block(skip) for skip in skips)
    return finish(turn, "error" if help_is_down else "declined", message)


def _is_block(skip: ev.CandidateSkipped) -> bool:
    return skip.reason in get_args(ev.Blocked)


def is_last_try(turn: Turn, usual: int, ending: Ending | None = None) -> bool:
    """Whether a try is its attempt's last. `usual` is the engine's number, if the user set none.

    Off the machine a try costs. An outage, a crash or a call for help is not mended by another.
    """
    attempt, rule = turn.attempts[-1], turn.route.rule
    has_no_judge = turn.check is None and usual == 1  # More is for a test that the model wrote.
    if has_no_judge or turn.leaves_machine or attempt.is_consult or attempt.has_opened_git:
        return True
    if turn.check is None and isinstance(ending, Done):
        return True
    is_miss = isinstance(ending, Declined) and ending.cause in _MAY_GO_BETTER
    if not (ending is None or isinstance(ending, Done) or is_miss):
        return True
    return attempt.misses + 1 >= ((rule and rule.tries) or turn.route.policy.tries or usual)


def stall_limits(first: ev.CheckFinished, stall_s: float, *, is_hasty: bool) -> tuple[float, float]:
    """How long a check may compute, and how long it may sleep, with no sign of progress.

    `is_hasty` is for while other tries are left, since one that is cut short can be taken up again.
    """
    known_s = _TIMES_THE_FIRST * first.took_ms / 1000 if first.exit_code is not None else 0
    return max(stall_s / _HASTE if is_hasty else stall_s, known_s), max(2 * stall_s, known_s)


def edits_to_keep(turn: Turn) -> Attempt | None:
    """The declined attempt whose edits should stay, if the turn ends here."""
    last = next(reversed(turn.worked), None)
    if not (turn.route.signals.keeps_edits and last and last.tried and last.changes):
        return None
    has_failed = last.tried.cause == "check_failed" or last.has_failed_check
    return None if has_failed or last.is_kept else last
