"""Whether data may leave the machine.

Routing has already picked the agent, and has no say here. In order:

1. `deny_agents`, `local_only`, a policy and a required archive that is away block, whatever was
   granted.
2. An agent on this machine needs nothing.
3. A yes given in this process covers its agent on every route, unless it was for one attempt.
   A yes to advice covers a consult, and no handover. With a budget it lasts for the turn.
4. The user's config covers the agents that it chose, but never under a rule.
5. Anything else is a question.
"""

from collections.abc import Collection, Mapping
from typing import Literal, TypeAlias, assert_never, final

from msgspec import Struct
from msgspec.structs import replace

from ... import events as ev
from ..handoff.brief import Handoff
from ..hosts import off_machine
from ..limits import forbidden, why_local_only
from ..words.wording import HUMAN_MS
from .budget import OpenBudget

Authority: TypeAlias = Literal["blocked", "local", "approval", "config", "ask"]


class Approval(ev.Value, frozen=True):
    """A yes to a handoff. Approvals live in memory alone, so that none outlasts its process."""

    request: str
    destination: str
    once: bool = False
    for_advice: bool = False
    budget: OpenBudget | None = None

    def covers(self, leg: ev.Leg, destination: str) -> bool:
        return destination == self.destination and (leg.via == "consult" or not self.for_advice)


class NetworkGrant(ev.Value, frozen=True):
    """The hosts that a program may reach, and the egress that its traffic to them counts under."""

    egress: int | None
    """The `seq` of the `egress_started` that allows the hosts. None for hosts on this machine."""
    hosts: tuple[str, ...]
    is_handoff: bool = False
    """The hosts stay open only for as long as the agent's own grant holds."""


class Exposure(ev.Value, frozen=True):
    """What an engine can read and send beyond its handoff, as a question has to say."""

    workspace: bool = False
    private: bool = False
    copy: bool = False
    adds: tuple[str, ...] = ()
    api: str = ""
    hosts: tuple[str, ...] = ()
    unmeasured: str = ""
    """Why the engine's traffic is not measured, if it is not."""

    @property
    def all_hosts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.api, *self.hosts))))


@final
class Grant(Struct, frozen=True):
    """The only way that a handoff reaches an engine. Only the session's gate makes one."""

    agent: str
    handoff: Handoff
    off_machine: bool
    network: NetworkGrant | None = None
    """The hosts that the engine may reach, if what leaves is measured."""


def blocked(policy: ev.Policy, agent: str, found: ev.AgentInspected | None) -> ev.Blocked | None:
    """The limit that rules an agent out whatever was granted, if there is one."""
    if agent in policy.deny_agents:
        return "deny_agents"
    if not off_machine(policy, agent, found):
        return None
    if policy.local_only:
        return "local_only"
    if _forbidden(policy, found):
        return "policy"
    return "archive" if found and found.unwitnessed else None


def why_blocked(policy: ev.Policy, reason: ev.Blocked, found: ev.AgentInspected | None) -> str:
    details = [found.detail] if found and (found.forwards or reason == "archive") else []
    details += [why_local_only(policy)] if reason == "local_only" else []
    details += [_forbidden(policy, found)] if reason == "policy" else []
    return " ".join(details).strip()


def _forbidden(policy: ev.Policy, found: ev.AgentInspected | None) -> str:
    return forbidden(policy, found.host, measured=found.measured) if found else forbidden(policy)


def has_standing_grant(policy: ev.Policy, leg: ev.Leg) -> bool:
    """Whether the user, in their own config, knowingly chose a remote agent for a leg's role."""
    agent = policy.agents[leg.agent]
    if agent.egress != "cloud" or agent.consent == "ask":
        return False
    match leg.role:
        case "primary":
            return leg.agent == policy.primary
        case "escalation":
            return leg.agent == policy.escalation and not policy.implicit
        case "rule" | "chosen":
            return False
        case _:
            assert_never(leg.role)


def why_ignored(
    surface: ev.SurfaceInfo, request: ev.PermissionRequest, waited_ms: int, in_project: bool = False
) -> Literal["not_allowed", "too_fast"] | None:
    """Why a surface's yes to a question does not count, if it does not."""
    if request.kind != "egress" and not (request.opens or in_project):
        return None
    if not surface.may_approve_egress:
        return "not_allowed"
    return "too_fast" if surface.needs_person and waited_ms < HUMAN_MS else None


def weigh(
    policy: ev.Policy,
    leg: ev.Leg,
    found: ev.AgentInspected,
    approvals: Mapping[str, Approval],
    lapsed: Collection[str],
) -> Authority:
    """On whose authority a leg may run, or else that it is blocked or needs a question."""
    if blocked(policy, leg.agent, found):
        return "blocked"
    if not off_machine(policy, leg.agent, found):
        return "local"
    approval = approvals.get(leg.agent)
    if approval and approval.covers(leg, found.destination):
        return "approval"
    if has_standing_grant(policy, leg) and leg.agent not in lapsed:
        return "config"
    return "ask"


class Approvals(dict[str, Approval]):
    """The approvals in force, by agent. Feed it only the events that this process commits."""

    def apply(self, event: ev.Event, open_requests: Mapping[str, ev.PermissionRequest]) -> None:
        for budget in self.budgets.values():
            budget.apply(event)
        match event:
            case ev.PermissionApproved():
                request = open_requests[event.request]
                if request.leg and request.destination:
                    for_advice = event.send == "advice" or request.leg.via == "consult"
                    once = event.once or for_advice
                    yes = Approval(request.request, request.destination, once, for_advice)
                    self[request.agent] = replace(yes, budget=self._budget_after(request, event))
            case ev.AttemptFinished(agent=agent) if agent in self and self[agent].once:
                if agent not in self.budgets:
                    del self[agent]
            case ev.TurnFinished():
                for agent in [agent for agent, approval in self.items() if approval.once]:
                    del self[agent]
            case ev.StartedOver():
                self.clear()
            case ev.GrantsEnded():
                for agent in event.agents:
                    self.pop(agent, None)
            case _:
                pass

    @property
    def budgets(self) -> dict[str, OpenBudget]:
        return {agent: yes.budget for agent, yes in self.items() if yes.budget}

    def _budget_after(
        self, request: ev.PermissionRequest, yes: ev.PermissionApproved
    ) -> OpenBudget | None:
        """A yes to one more text leaves a budget as it is, unless it gives a new one."""
        if yes.budget:
            return OpenBudget(yes.request, yes.budget, yes.folders)
        return self.budgets.get(request.agent) if request.leg and request.leg.round > 1 else None
