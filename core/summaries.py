"""What a state comes to: a live session's status, and a finished turn's result."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeVar

from ..events import (
    AttemptOutcome,
    Authority,
    Cause,
    Policy,
    ProjectRule,
    Signals,
    Status,
    UsageReported,
    Value,
)
from .consent.egress import Approval, blocked, has_standing_grant
from .handoff.brief import Advice
from .hosts import off_machine
from .routing.route import CHECKED_TASK, first_leg, leg_to
from .state.session import State
from .state.spending import PartialSum
from .state.turn import Turn
from .text import size_text
from .words.file_lines import CONFLICTS, left_alone
from .words.narration import narrate
from .words.wording import rule_text

_N = TypeVar("_N", int, float)


def status_of(
    state: State, policy: Policy, approvals: Mapping[str, Approval], offline: tuple[str, ...]
) -> Status:
    task = state.task or (CHECKED_TASK if state.check else None)
    signals = Signals(task=task, pinned_agent=state.pinned_agent)
    upcoming, _ = first_leg(policy, signals, pin=state.pin, sticky=state.sticky)
    agent = (state.turn.leg if state.turn else upcoming).agent

    chosen = (leg_to(policy, target, "default") for target in ("primary", "escalation"))
    grants: dict[str, Authority] = {
        leg.agent: "config"
        for leg in chosen
        if has_standing_grant(policy, leg) and leg.agent not in state.lapsed
    }
    grants |= {agent: "approval" for agent, yes in approvals.items() if not yes.once}

    def is_open(name: str) -> bool:
        return not blocked(policy, name, state.found.get(name))

    return Status(
        agent=agent,
        off_machine=agent in policy.agents and off_machine(policy, agent, state.found.get(agent)),
        busy=bool(state.turn or state.command),
        grants={name: authority for name, authority in grants.items() if is_open(name)},
        bytes_sent=state.sent.bytes,
        cached_share=state.cached_shares.get(agent),
        pin=state.pin,
        task=state.task,
        check=state.check,
        local_only=policy.local_only,
        asks_about_claude=(
            policy.implicit and policy.escalation not in approvals and is_open(policy.escalation)
        ),
        agents=tuple(policy.agents),
        tasks=tuple(rule.task for rule in policy.rules),
        offline=offline,
        bytes_reported=state.sent.reported,
        measured=state.sent.is_measured,
        mode=state.mode,
        limits=policy.limits,
        pinned_agent=state.pinned_agent,
    )


def grants_text(status: Status, rules: Sequence[ProjectRule] = ()) -> str:
    by = {
        "approval": "your yes, until this session ends or you /revoke",
        "config": "a standing grant in your config, except under a rule",
    }
    lines = [f"{agent}: {by[authority]}" for agent, authority in status.grants.items()]
    if status.local_only:
        lines = ["This session is local-only. Nothing can leave this machine."]
    if not (lines or status.lasting):
        lines = ["No grant is in force. sayso will ask before anything leaves this machine."]
    sent = f"Sent off this machine so far: {sent_text(status)}"
    lines += status.lasting
    if rules:
        lines.append("Always, in this project, for local agents (/grants remove N removes one):")
        lines += (f"  {number}. {rule_text(rule)}" for number, rule in enumerate(rules, 1))
    return "\n".join([*lines, sent])


def cost_report(state: State) -> str:
    """What each agent has used in the session, rewound turns included."""
    usage = state.usage.plus(state.turn) if state.turn else state.usage
    lines: list[str] = []
    for (agent, is_remote), used in usage.items():
        cost = f"cost {_figure(used.cost_usd, '${:,.4f}')}" if is_remote else "on this machine"
        tokens_in, tokens_out = _figure(used.input_tokens), _figure(used.output_tokens)
        lines.append(f"{agent}: {cost}; tokens in {tokens_in}, out {tokens_out}")
    if not any(is_remote for _, is_remote in usage):
        lines.append("No agent off this machine has worked in this session.")
    return "\n".join(lines)


def _figure(total: PartialSum, form: str = "{:,.0f}") -> str:
    shown = form.format(max(total.known, 0.0001) if total.known else 0)  # Little is not nothing.
    if total.is_whole:
        return shown
    return f"{shown} or more" if total.known else "unknown"


def sent_text(status: Status) -> str:
    size = size_text(status.bytes_sent)
    return size if status.measured else f"{size} or more"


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
    """How a turn ended, as `sayso run --json` prints it."""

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
        message = f"{message.rstrip('.')}. {CONFLICTS}: {', '.join(conflicts)}"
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
    """The sum of some figures, or None if any of them is unknown."""
    known = list(figures)
    return None if None in known else sum(figure for figure in known if figure is not None)
