"""All that ends a grant: a revoke, a reload, a policy, a private read, a trim and the cost.

Each function gives the events to commit with their cause, so that no crash can come between them.
"""

from collections.abc import Collection, Iterable, Mapping

from ...events import Event, GrantsEnded, Policy, PrivateRead, SaysoError
from ..hosts import off_machine
from ..state.session import State
from .egress import NetworkGrant


def on_revoke(policy: Policy, agent: str | None) -> GrantsEnded:
    if agent and agent.lower() not in policy.agents:
        raise SaysoError(f"There is no agent {agent!r}. The agents are {', '.join(policy.agents)}.")
    return GrantsEnded((agent.lower(),) if agent else tuple(policy.agents), "revoked")


def stops_turn(ended: GrantsEnded, state: State, relayed: Iterable[str] = ()) -> bool:
    """Whether grants end for an agent that is sending. The `relayed` ones have the relay open."""
    running = state.turn.running if state.turn else None
    sending = {*relayed, *([running.leg.agent] if running and running.off_machine else ())}
    return not sending.isdisjoint(ended.agents)


def has_ended(grant: NetworkGrant, agent: str, state: State) -> bool:
    """Whether a yes to a host has ended with its agent's grants, even if the program runs on."""
    if grant.is_handoff or grant.egress is None:
        return False
    return state.grants_ended_at.get(agent, 0) > grant.egress


def on_reload(
    approved: Iterable[str], before: Mapping[str, object], after: Mapping[str, object]
) -> list[Event]:
    """End the yes for each agent whose destination differs between `before` and `after`."""
    moved = tuple(agent for agent in approved if after.get(agent) != before[agent])
    return [GrantsEnded(moved, "reload")] if moved else []


def on_policy(before: Policy, now: Policy) -> list[Event]:
    """End every grant under a policy that is stricter on who may approve, such as an editor."""
    known = {True, *(limits.may_approve_egress for limits in before.limits)}
    is_stricter = any(limits.may_approve_egress not in known for limits in now.limits)
    return [GrantsEnded(tuple(now.agents), "reload")] if is_stricter else []


def on_private_read(policy: Policy, state: State, files: Iterable[str]) -> list[Event]:
    """End every grant at the first read of a private file, which no grant foresaw."""
    new = tuple(sorted(set(files) - state.private_read))
    return [PrivateRead(new), GrantsEnded(tuple(policy.agents), "private")] if new else []


def on_cloud_code_run(policy: Policy, state: State, approved: Collection[str]) -> list[Event]:
    """End every grant once a cloud agent's code may have run on private data, and printed it."""
    authors = {edit.agent for edit in state.edits.applied} & policy.agents.keys()
    has_cloud_code = any(off_machine(policy, each, state.found.get(each)) for each in authors)
    has_grants = approved or policy.agents.keys() - state.lapsed
    return [GrantsEnded(tuple(policy.agents), "private")] if has_cloud_code and has_grants else []


def on_trim(policy: Policy) -> GrantsEnded:
    """End every grant, as any would let a later handoff carry what the person just took out."""
    return GrantsEnded(tuple(policy.agents), "trimmed")


def on_cost(policy: Policy, state: State, more_usd: float = 0) -> list[Event]:
    """End every grant if the session's cost, with `more_usd` added, reaches its limit."""
    limit = policy.max_cost_usd
    is_over = limit is not None and round(state.spent_usd + more_usd, 10) >= limit
    return [GrantsEnded(tuple(policy.agents), "cost")] if is_over else []
