"""A live session at a glance."""

from collections.abc import Mapping

from ..events import Authority, Policy, Signals, Status
from .consent import Approval, blocked, has_standing_grant, off_machine
from .routing import CHECKED_TASK, first_leg, leg_to
from .state import State
from .text import size_text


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
        bytes_sent=state.bytes_sent,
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
        bytes_reported=state.bytes_reported,
        measured=state.is_measured,
        mode=state.mode,
        limits=policy.limits,
        pinned_agent=state.pinned_agent,
    )


def grants_text(status: Status) -> str:
    by = {
        "approval": "your yes, until this session ends or you /revoke",
        "config": "a standing grant in your config, except under a rule",
    }
    lines = [f"{agent}: {by[authority]}" for agent, authority in status.grants.items()]
    if status.local_only:
        lines = ["This session is local-only. Nothing can leave this machine."]
    if not (lines or status.lasting):
        lines = ["No grant is in force. sayso will ask before anything leaves this machine."]
    return "\n".join(
        [*lines, *status.lasting, f"Sent off this machine so far: {sent_text(status)}"]
    )


def sent_text(status: Status) -> str:
    size = size_text(status.bytes_sent)
    return size if status.measured else f"{size} or more"
