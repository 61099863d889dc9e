"""Each agent and rule, judged by the functions that the gate itself uses."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from ...config import AgentSettings, Config, OpenAIAgent
from ...config.loader import DEFAULT_ESCALATION
from ...core.consent import Verdict, blocked, off_machine, weigh
from ...core.failures import describe
from ...core.routing import rule_for
from ...core.wording import SKIP
from ...engines import engine_for
from ...events import AgentInspected, Leg, Policy, Role, Rule
from .findings import AgentFacts, Finding, Status
from .fitness import Fitness, fitness_of
from .servers import Trouble, probe

_ROLE: Final[dict[Role, str]] = {
    "primary": "As the primary",
    "escalation": "As the escalation agent",
    "rule": "Under a rule",
}
_VERDICT: Final[dict[Verdict, str]] = {
    "blocked": "blocked",
    "local": "needs no question",
    "config": "a standing grant, so data leaves with no question",
    "ask": "will be asked about",
}


@dataclass(frozen=True, slots=True)
class _Patient:
    name: str
    settings: AgentSettings
    policy: Policy
    found: AgentInspected
    trouble: Trouble | None
    fitness: Fitness | None = None

    @property
    def available(self) -> bool:
        return not (self.trouble and self.trouble.fatal)

    @property
    def is_wanted(self) -> bool:
        """The built-in agent is there whether or not anything leads to it."""
        policy = self.policy
        ruled = (name for rule in policy.rules for name in (rule.agent, *rule.chain))
        named = {policy.primary, policy.escalation, *ruled}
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

    def verdict(self, role: Role) -> Verdict:
        """In a new session, where nothing has been approved and no grant has lapsed."""
        return weigh(self.policy, Leg(self.name, role, "default"), self.found, {}, ())


async def examine_agents(config: Config, root: Path) -> list[Finding]:
    policy = config.policy
    names = dict.fromkeys([policy.primary, policy.escalation, *policy.agents])
    examined = await asyncio.gather(*(_examine(name, config, root) for name in names))
    patients = dict(zip(names, examined, strict=True))
    rules = (*policy.rules, rule_for(policy, ""))
    return [
        *(_agent(patient, patients[policy.escalation]) for patient in examined),
        *(_rule(rule, config.check_for(rule.task), patients) for rule in rules),
    ]


async def _examine(name: str, config: Config, root: Path) -> _Patient:
    agent, policy = config.settings.agents[name], config.policy
    try:
        found = await engine_for(name, agent, root).inspect()
    except Exception as error:
        trouble = Trouble(f"It cannot be inspected: {describe(error)}", f"Check [agents.{name}].")
        return _Patient(name, agent, policy, AgentInspected(name, "unknown"), trouble)
    trouble = None
    if found.unavailable:
        export = " Export the key before you start sayso." if found.unavailable == "no_key" else ""
        trouble = Trouble(f"It {SKIP[found.unavailable]}.", found.detail + export, outage=True)
    elif isinstance(agent, OpenAIAgent) and not off_machine(policy, name, found):
        trouble = await probe(name, agent)
    if off_machine(policy, name, found) or (trouble and trouble.fatal):
        return _Patient(name, agent, policy, found, trouble)
    return _Patient(name, agent, policy, found, trouble, await fitness_of(name, agent))


def _agent(patient: _Patient, escalation: _Patient) -> Finding:
    name, policy, found, trouble = patient.name, patient.policy, patient.found, patient.trouble
    fitness = patient.fitness or Fitness()
    facts = AgentFacts(
        kind=patient.settings.kind,
        egress="cloud" if off_machine(policy, name, found) else "local",
        why=_why(patient.settings, found),
        destination=found.destination,
        available=patient.available,
        consent={role: patient.verdict(role) for role in patient.roles},
        window=fitness.window,
    )
    details = [f"{facts.egress.capitalize()}: {facts.why}"]
    status: Status = "ok"
    fix = ""
    if block := blocked(policy, name, found):
        details.append(f"It {SKIP[block]}.")
        if name == policy.primary:
            status, fix = "error", f"Set `primary` to another agent, or lift {block}."
    else:
        if facts.egress == "cloud":
            details += [f"{_ROLE[role]}: {_VERDICT[v]}." for role, v in facts.consent.items()]
        details += fitness.details
        if fitness.fix:
            status, fix = "warning", fitness.fix
        if trouble:
            details.append(trouble.problem)
        if trouble and patient.is_wanted:
            status, fix = "warning", trouble.fix
        if trouble and trouble.fatal and name == policy.primary:
            verdict = escalation.verdict("escalation")
            falls_back = trouble.outage and escalation.available and verdict != "blocked"
            if falls_back:
                details.append(f"Prompts fall back to {escalation.name}: {_VERDICT[verdict]}.")
            if not falls_back or verdict == "ask":
                status = "error"

    roles = [role for role in patient.roles if role != "rule"]
    state = "available" if patient.available else "unavailable"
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
    return "it is not declared local, and sayso cannot see where it sends data."


def _rule(rule: Rule, check: str | None, patients: Mapping[str, _Patient]) -> Finding:
    steps: list[str] = []
    broken: list[str] = []
    for name in dict.fromkeys([rule.agent, *rule.chain]):
        patient = patients.get(name)
        if patient and patient.verdict("rule") == "blocked":
            steps.append(f"{name} (blocked)")
        elif patient and patient.available:
            steps.append(f"{name} ({_VERDICT[patient.verdict('rule')]})")
        else:
            steps.append(f"{name} (skipped: {'unavailable' if patient else 'not an agent'})")
            broken.append(name)
    summary, details = ", then ".join(steps), (f"Check: {check}",) if check else ()
    fix = f"Set up {' and '.join(broken)}, or name other agents." if broken else ""
    status = "warning" if broken else "ok"
    return Finding("rule", rule.task or "(default)", status, summary, details, fix)
