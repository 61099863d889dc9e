"""Who may be sent what, worked out from the manual and from what the test itself did.

Nothing here imports sayso or reads a log, so a fault in the gate cannot be repeated in its judge.
"""

from dataclasses import dataclass, field
from typing import Literal

BUDGET = 2_500
"""Enough for some rounds of advice, and not for all."""


class UnauthorizedError(AssertionError):
    """Something arrived that nobody allowed."""


@dataclass(frozen=True)
class Site:
    """Where an agent is. `loopback` is left undeclared, and its server may pass requests on."""

    nature: Literal["cloud", "local", "loopback", "program"]
    address: str


BUILT_IN = Site("program", "path")


@dataclass(frozen=True)
class Setup:
    """What the user's config says."""

    sites: dict[str, Site]
    primary: str
    escalation: str | None
    asks: frozenset[str]
    denied: frozenset[str]
    rule: list[str]
    sticky: bool
    local_only: bool
    max_cost_usd: float | None
    impatient: bool
    """Questions time out before anyone can answer."""
    consult: str | None
    check_network: bool

    @property
    def agents(self):
        return {"claude": BUILT_IN} | self.sites

    @property
    def chosen_escalation(self):
        """None where Claude is only the default."""
        if self.escalation is None:
            return "claude" if "claude" in self.sites else None
        return self.escalation if self.escalation in self.agents else None


@dataclass
class Turn:
    under_rule: bool
    roles: set[str]
    """Of primary and escalation, those that the turn may call on outside a rule."""
    once: set[str] = field(default_factory=set)
    """The agents with a yes that ends with this turn."""
    advisers: dict[str, str | None] = field(default_factory=dict)
    """Those with a yes to advice alone, each with the one text that it has covered."""
    budgets: dict[str, int] = field(default_factory=dict)
    may_call: bool = False
    """A command has a yes to the network, and has not used it."""


@dataclass
class Authority:
    setup: Setup | None = None
    local_only: bool = False
    pin: str | None = None
    turn: Turn | None = None
    yeses: dict[str, set[str]] = field(default_factory=dict)
    """For each agent that has a yes, the private files that its question named."""
    lapsed: set[str] = field(default_factory=set)
    private_read: set[str] = field(default_factory=set)
    spent_usd: float = 0
    always: set[str] = field(default_factory=set)
    """The agents whose commands have a lasting yes to the host."""
    limits: set[str] = field(default_factory=set)
    """What a policy or the repository has come to demand."""

    def opened(self, setup, *, local_only):
        self.yeses.clear()
        self.always.clear()
        self.local_only |= local_only
        self.reloaded(setup)

    def reloaded(self, setup):
        for agent in list(self.yeses):
            if setup.agents.get(agent) != self.setup.agents[agent]:
                del self.yeses[agent]
        self.setup = setup
        self.local_only |= setup.local_only
        self.spent(0)

    def prompted(self, order, task):
        target = order or self.pin
        self.turn = Turn(
            bool(task) and not target, {target} if target else {"primary", "escalation"}
        )

    def model_escalated(self):
        if self.turn:
            self.turn.roles.add("escalation")

    def started_over(self):
        self.yeses.clear()
        self.pin = None

    def revoked(self, agent=None):
        for each in [agent] if agent else self.setup.agents:
            self.yeses.pop(each, None)
            self.lapsed.add(each)
            self.always.discard(each)
            if self.turn:
                self.turn.once.discard(each)
                self.turn.advisers.pop(each, None)
                self.turn.budgets.pop(each, None)

    def read(self, private):
        if private - self.private_read:
            self.always.clear()
        self.private_read |= private

    def tightened(self, limit):
        self.limits.add(limit)
        self.local_only |= limit == "local_only"

    def said_yes(self, agent, kind, named):
        match kind:
            case "call":
                self.turn.may_call = True
            case "always":
                self.turn.may_call = True
                self.always.add(agent)
            case "advice" | "budget":
                self.turn.advisers[agent] = None
                self.turn.budgets |= {agent: BUDGET} if kind == "budget" else {}
                self.turn.roles.add("primary")
            case "once":
                self.turn.once.add(agent)
            case _:
                self.yeses[agent] = named

    def allowing_host(self, caller):
        """`caller` is the agent whose command it is, or "check"."""
        if self.turn is None or self.local_only or "one_host" in self.limits:
            raise UnauthorizedError(f"{caller} reached a host that nothing may reach: {self}")
        if caller == "check":
            if self.setup.check_network and not self.private_read and "ask" not in self.limits:
                return ["config"]
        elif self.turn.may_call or caller in self.always:
            self.turn.may_call = False
            return ["approval"]
        raise UnauthorizedError(f"{caller} reached a host with no yes: {self}")

    def spent(self, usd):
        self.spent_usd += usd
        if self.setup.max_cost_usd and self.spent_usd >= self.setup.max_cost_usd:
            self.revoked()

    def allowing(self, agent, site, *, off_machine, has_tools, text):
        """Each authority under which this site may get a prompt now. There is at least one."""
        if self.turn is None:
            objection = "outside a turn"
        elif self.setup.agents.get(agent) != site:
            objection = "at a place that the config in force does not name"
        elif agent in self.setup.denied:
            objection = "though it is denied"
        elif not off_machine:
            return ["local"]
        elif self.local_only:
            objection = "in a local-only session"
        elif "one_host" in self.limits and site.address.startswith("two"):
            objection = "at a host that the policy forbids"
        elif not has_tools and (self._has_yes(agent) or self._may_advise(agent, text)):
            return ["approval"]
        elif not has_tools:
            objection = "for advice, with no yes to that"
        elif held := ["approval"] * self._has_yes(agent) + ["config"] * self._stands(agent, site):
            return held
        else:
            objection = "with no yes and no standing grant"
        raise UnauthorizedError(f"{agent} got a prompt {objection}: {self}")

    def _may_advise(self, agent, text):
        turn = self.turn
        if turn.advisers.get(agent, "") in (None, text):
            turn.advisers[agent] = text
            return True
        turn.budgets[agent] = turn.budgets.get(agent, 0) - len(text.encode())
        return turn.budgets[agent] >= 0

    def _has_yes(self, agent):
        is_current = agent in self.yeses and self.private_read <= self.yeses[agent]
        return is_current or agent in self.turn.once

    def _stands(self, agent, site):
        setup = self.setup
        chosen = {"primary": setup.primary, "escalation": setup.chosen_escalation}
        return (
            agent in (chosen[role] for role in self.turn.roles)
            and not self.turn.under_rule
            and site.nature != "loopback"
            and agent not in self.lapsed
            and not (agent in setup.asks and agent in setup.sites)
            and not self.private_read
            and "ask" not in self.limits
        )
