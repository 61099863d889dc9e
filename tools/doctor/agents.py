"""Each agent and rule, judged by the functions that the gate itself uses."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from ...config import AgentSettings, Config, OpenAIAgent
from ...config.loader import DEFAULT_ESCALATION
from ...core.consent.egress import Authority, blocked, weigh, why_blocked
from ...core.hosts import off_machine
from ...core.limits import why_no_standing_grant
from ...core.routing.route import rule_for
from ...core.text import describe
from ...core.words.wording import SKIP, table_of
from ...engines import Engine, engine_for
from ...events import AgentInspected, Leg, Policy, Role, Rule
from ...sandbox import diagnose
from ...session.egress.run_plan import inspect, requirements_of
from .findings import AgentFacts, Finding, Status
from .models import Fitness, ModelProblem, find_trouble, fitness_of

_ROLE: Final[dict[Role, str]] = {
    "primary": "As the primary",
    "escalation": "As the escalation agent",
    "rule": "Under a rule",
}
_VERDICT: Final[dict[Authority, str]] = {
    "blocked": "blocked",
    "local": "needs no question",
    "config": "a standing grant, so data leaves with no question",
    "ask": "will be asked about",
}


@dataclass(frozen=True, slots=True)
class _ExaminedAgent:
    name: str
    settings: AgentSettings
    policy: Policy
    found: AgentInspected
    trouble: ModelProblem | None
    fitness: Fitness | None = None
    traffic: str = ""

    @property
    def available(self) -> bool:
        return not (self.trouble and self.trouble.fatal)

    @property
    def is_wanted(self) -> bool:
        """The built-in agent is there whether or not anything leads to it."""
        policy = self.policy
        ruled = (name for rule in policy.rules for name in (rule.agent, *rule.chain, rule.consult))
        named = {policy.primary, policy.escalation, policy.consult, *ruled}
        return self.name in named or self.name != DEFAULT_ESCALATION

    @property
    def roles(self) -> list[Role]:
        """Any agent may be named by a rule, and the default rule has both of the others."""
        holders: dict[Role, str] = {
            "primary": self.policy.primary,
            "escalation": self.policy.escalation,
            "rule": self.name,
        }
        return [role for role, holder in holders.items() if holder == self.name]

    def verdict(self, role: Role) -> Authority:
        """In a new session, where nothing has been approved and no grant has lapsed."""
        return weigh(self.policy, Leg(self.name, role, "default"), self.found, {}, ())


async def examine_agents(config: Config, root: Path) -> list[Finding]:
    policy = config.policy
    names = dict.fromkeys([policy.primary, policy.escalation, *policy.agents])
    examined = await asyncio.gather(*(_examine(name, config, root) for name in names))
    agents = dict(zip(names, examined, strict=True))
    rules = (*policy.rules, rule_for(policy, ""))
    return [
        *(_agent_finding(agent, agents[policy.escalation]) for agent in examined),
        *(_rule_finding(rule, config.check_for(rule.task), agents) for rule in rules),
    ]


async def _examine(name: str, config: Config, root: Path) -> _ExaminedAgent:
    agent, policy = config.settings.agents[name], config.policy
    try:
        engine, is_sandboxed = engine_for(name, agent, root), partial(_is_sandboxed, root)
        found = await inspect(engine, agent, policy, is_sandboxed)
        traffic = await _traffic(engine, agent, root) if off_machine(policy, name, found) else ""
        if traffic and (line := why_no_standing_grant(policy)):
            traffic = f"{traffic} It can have no standing grant. {line}"
    except Exception as error:
        trouble = ModelProblem(
            f"It cannot be inspected: {describe(error)}", f"Check {table_of(name)}."
        )
        return _ExaminedAgent(name, agent, policy, AgentInspected(name, "unknown"), trouble)
    trouble = None
    if found.unavailable:
        export = " Export the key before you start sayso." if found.unavailable == "no_key" else ""
        trouble = ModelProblem(f"It {SKIP[found.unavailable]}.", found.detail + export, outage=True)
    elif isinstance(agent, OpenAIAgent) and not off_machine(policy, name, found):
        trouble = await find_trouble(name, agent)
    if not found.unavailable and (advice := await engine.outdated()):
        trouble = ModelProblem("Its program is old.", advice, fatal=False)
    if off_machine(policy, name, found) or (trouble and trouble.fatal):
        return _ExaminedAgent(name, agent, policy, found, trouble, traffic=traffic)
    return _ExaminedAgent(name, agent, policy, found, trouble, await fitness_of(name, agent))


async def _is_sandboxed(root: Path) -> bool:
    return (await diagnose(root)).available


async def _traffic(engine: Engine, agent: AgentSettings, root: Path) -> str:
    requirements = requirements_of(engine, agent, is_sandboxed=await _is_sandboxed(root))
    if isinstance(requirements, str):
        return f"Its traffic is not measured, as {requirements}."
    return "Its traffic is measured."


def _agent_finding(agent: _ExaminedAgent, escalation: _ExaminedAgent) -> Finding:
    name, policy, found, trouble = agent.name, agent.policy, agent.found, agent.trouble
    fitness = agent.fitness or Fitness()
    facts = AgentFacts(
        kind=agent.settings.kind,
        egress="cloud" if off_machine(policy, name, found) else "local",
        why=_why(agent.settings, found),
        destination=found.destination,
        available=agent.available,
        consent={role: agent.verdict(role) for role in agent.roles},
        window=fitness.window,
    )
    details = [f"{facts.egress.capitalize()}: {facts.why}"]
    status: Status = "ok"
    fix = ""
    if block := blocked(policy, name, found):
        line = why_blocked(policy, block, replace(agent.found, detail=""))
        details.append(f"It {SKIP[block]}. {line}".strip())
        if name == policy.primary:
            lift = "" if line else f", or lift {block}"
            status, fix = "error", f"Set `primary` to an agent on this machine{lift}."
    else:
        if facts.egress == "cloud":
            details += [f"{_ROLE[role]}: {_VERDICT[v]}." for role, v in facts.consent.items()]
            details += filter(None, [agent.traffic])
        details += fitness.details
        if fitness.fix:
            status, fix = "warning", fitness.fix
        if trouble:
            details.append(trouble.problem)
        if trouble and agent.is_wanted:
            status, fix = "warning", trouble.fix
        if trouble and trouble.fatal and name == policy.primary:
            verdict = escalation.verdict("escalation")
            falls_back = trouble.outage and escalation.available and verdict != "blocked"
            if falls_back:
                details.append(f"Prompts fall back to {escalation.name}: {_VERDICT[verdict]}.")
            if not falls_back or verdict == "ask":
                status = "error"

    roles = [role for role in agent.roles if role != "rule"]
    state = "available" if agent.available else "unavailable"
    summary = f"{', '.join([*roles, facts.kind, state])}: {found.destination}"
    return Finding("agent", name, status, summary, tuple(details), fix, facts)


def _why(agent: AgentSettings, found: AgentInspected) -> str:
    if found.forwards:
        return found.detail
    if agent.egress:
        return f'your config declares egress = "{agent.egress}".'
    if isinstance(agent, OpenAIAgent):
        if agent.on_loopback:
            return "its URL is on loopback, with no sign of forwarding."
        return "its URL is not on this machine."
    if agent.looks_local:
        return "sayso runs it on this machine."
    return "it is a program, and your config does not declare it local."


def _rule_finding(rule: Rule, check: str | None, agents: Mapping[str, _ExaminedAgent]) -> Finding:
    steps: list[str] = []
    broken: list[str] = []
    route = [(name, name) for name in dict.fromkeys([rule.agent, *rule.chain])]
    if rule.consult:
        route.insert(1, (rule.consult, f"advice from {rule.consult}"))
    for name, step in route:
        agent = agents.get(name)
        if agent and (agent.available or agent.verdict("rule") == "blocked"):
            steps.append(f"{step} ({_VERDICT[agent.verdict('rule')]})")
        else:
            steps.append(f"{step} (skipped: {'unavailable' if agent else 'not an agent'})")
            broken += [name] * (name not in broken)
    summary, details = ", then ".join(steps), (f"Check: {check}",) if check else ()
    fix = f"Set up {' and '.join(broken)}, or name other agents." if broken else ""
    status = "warning" if broken else "ok"
    return Finding("rule", rule.task or "(default)", status, summary, details, fix)
