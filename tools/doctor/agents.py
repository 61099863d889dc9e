"""The doctor's findings on each agent and rule.

Consent is judged by the functions that the gate itself uses. A local model is checked for being
served, and for the room and the speed that coding needs, but none is loaded.
"""

import asyncio
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Final

import anyio
import httpx2
import msgspec
from msgspec.structs import replace

from ...config import AgentSettings, Config, EmbeddedAgent, OpenAIAgent
from ...config.loader import DEFAULT_ESCALATION
from ...core.consent.egress import Authority, blocked, weigh, why_blocked
from ...core.hosts import off_machine
from ...core.limits import why_no_standing_grant
from ...core.routing.route import rule_for
from ...core.text import describe, one_line
from ...core.words.wording import SKIP, table_of
from ...engines import Engine, engine_for
from ...engines.openai.errors import tls_step
from ...engines.openai.locality import probe
from ...engines.openai.prices import has_price
from ...engines.openai.protocols.ollama import OLLAMA
from ...engines.openai.server import ModelServer, Timeouts
from ...engines.openai.window import (
    CODING_WINDOW,
    NO_TOOLS_IN_TEMPLATE,
    Product,
    find_capacity,
    window_to_ask,
)
from ...events import AgentInspected, Leg, Policy, Role, Rule, SaysoError
from ...sandbox import diagnose
from ...session.egress.run_plan import inspect, requirements_of
from .findings import AgentFacts, Finding, Status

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

_TIMEOUTS: Final = Timeouts(probe=5)
_SMALLEST_USEFUL: Final = 8_192
_LIST_DEVICES: Final = (
    "import xllamacpp; print([d['type'].name for d in xllamacpp.get_device_info()])"
)

_ENLARGE: Final[dict[Product | None, str]] = {
    "llama.cpp": "Start llama-server with `--ctx-size {0}`",
    "Ollama": "Start Ollama with OLLAMA_CONTEXT_LENGTH={0}",
    "LM Studio": "Load the model in LM Studio with a context length of {0}",
}
_OLLAMA_ON_CPU: Final = (
    "Ollama runs it on the CPU. For GPU speed, install the GPU's driver and a build of Ollama for "
    "it, then see that `ollama ps` says GPU."
)
_EMBEDDED_ON_CPU: Final = (
    "It runs on the CPU. For GPU speed, use Ollama or llama-server, or install xllamacpp's CUDA, "
    "ROCm or Vulkan wheel from https://github.com/xorbitsai/xllamacpp, as PyPI has none for Linux."
)


class _ModelProblem(msgspec.Struct, frozen=True):
    problem: str
    fix: str
    fatal: bool = True
    """Whether no request to the model can work."""
    outage: bool = False
    """Whether a turn would fall back to the escalation agent."""


class _Fitness(msgspec.Struct, frozen=True):
    window: int | None = None
    details: tuple[str, ...] = ()
    fix: str = ""


class _ExaminedAgent(msgspec.Struct, frozen=True):
    name: str
    settings: AgentSettings
    policy: Policy
    found: AgentInspected
    trouble: _ModelProblem | None
    fitness: _Fitness | None = None
    traffic: str = ""

    @property
    def available(self) -> bool:
        return not (self.trouble and self.trouble.fatal)

    @property
    def is_wanted(self) -> bool:
        """Whether the user defined this agent, or a route leads to it. Claude is always there."""
        policy = self.policy
        ruled = (name for rule in policy.rules for name in (rule.agent, *rule.chain, rule.consult))
        named = {policy.primary, policy.escalation, policy.consult, *ruled}
        return self.name in named or self.name != DEFAULT_ESCALATION

    @property
    def roles(self) -> list[Role]:
        """The roles in which this agent can be reached. A rule may name any agent."""
        holders: dict[Role, str] = {
            "primary": self.policy.primary,
            "escalation": self.policy.escalation,
            "rule": self.name,
        }
        return [role for role, holder in holders.items() if holder == self.name]

    def verdict(self, role: Role) -> Authority:
        """The gate's verdict on this agent in a new session, with nothing approved or lapsed."""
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
        trouble = _ModelProblem(
            f"It cannot be inspected: {describe(error)}", f"Check {table_of(name)}."
        )
        return _ExaminedAgent(name, agent, policy, AgentInspected(name, "unknown"), trouble)
    trouble = None
    if found.unavailable:
        export = " Export the key before you start sayso." if found.unavailable == "no_key" else ""
        trouble = _ModelProblem(
            f"It {SKIP[found.unavailable]}.", found.detail + export, outage=True
        )
    elif isinstance(agent, OpenAIAgent) and not off_machine(policy, name, found):
        trouble = await _find_trouble(name, agent)
    elif isinstance(agent, OpenAIAgent) and policy.max_cost_usd:
        trouble = await _lack_of_price(name, agent)
    if not found.unavailable and (advice := await engine.outdated()):
        trouble = _ModelProblem("Its program is old.", advice, fatal=False)
    if off_machine(policy, name, found) or (trouble and trouble.fatal):
        return _ExaminedAgent(name, agent, policy, found, trouble, traffic=traffic)
    return _ExaminedAgent(name, agent, policy, found, trouble, await _fitness_of(name, agent))


async def _lack_of_price(name: str, agent: OpenAIAgent) -> _ModelProblem | None:
    if agent.prices or await has_price(agent):
        return None
    problem = f"{agent.model} has no known price, so max_cost_usd counts only what its server says."
    return _ModelProblem(problem, f"Set `prices` under {table_of(name)}.", fatal=False)


async def _is_sandboxed(root: Path) -> bool:
    return (await diagnose(root)).available


async def _traffic(engine: Engine, agent: AgentSettings, root: Path) -> str:
    requirements = requirements_of(engine, agent, is_sandboxed=await _is_sandboxed(root))
    if isinstance(requirements, str):
        return f"Its traffic is not measured, as {requirements}."
    return "Its traffic is measured."


def _agent_finding(agent: _ExaminedAgent, escalation: _ExaminedAgent) -> Finding:
    name, policy, found, trouble = agent.name, agent.policy, agent.found, agent.trouble
    fitness = agent.fitness or _Fitness()
    facts = AgentFacts(
        kind=agent.settings.kind,
        egress="cloud" if off_machine(policy, name, found) else "local",
        why=_why_local_or_cloud(agent.settings, found),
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


def _why_local_or_cloud(agent: AgentSettings, found: AgentInspected) -> str:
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
            broken.append(name)
    summary, details = ", then ".join(steps), (f"Check: {check}",) if check else ()
    fix = f"Set up {' and '.join(dict.fromkeys(broken))}, or name other agents." if broken else ""
    status = "warning" if broken else "ok"
    return Finding("rule", rule.task or "(default)", status, summary, details, fix)


class _ServedModel(msgspec.Struct):
    id: str


class _ServedModels(msgspec.Struct):
    data: list[_ServedModel] | None


async def _find_trouble(name: str, agent: OpenAIAgent) -> _ModelProblem | None:
    """What keeps a server from serving its model. Call this only for an agent that is local."""
    server = ModelServer(agent, Timeouts())
    start = f"Start the server, or correct `url` under [agents.{name}]."
    try:
        with anyio.fail_after(_TIMEOUTS.probe):
            async with server.client() as client:
                return await _look_for_model(name, server, client)
    except SaysoError as error:
        return _ModelProblem("Its settings cannot be used.", str(error))
    except httpx2.ConnectError as error:
        if step := tls_step(str(error)):
            problem = f"Cannot connect to {server.host}: {server.quote(str(error))}."
            return _ModelProblem(problem, f"{step}.", outage=True)
        return _ModelProblem(f"Nothing answers at {server.host}.", start, outage=True)
    except (httpx2.HTTPError, TimeoutError):
        return _ModelProblem(f"{server.host} did not list its models.", start, fatal=False)


async def _look_for_model(
    name: str, server: ModelServer, client: httpx2.AsyncClient
) -> _ModelProblem | None:
    model, table = server.agent.model, f"[agents.{name}]"
    response = await client.get(server.api("/models"))
    if response.status_code in (401, 403):
        fix = f"Put its key in a variable, and name that in `api_key_env` under {table}."
        return _ModelProblem(f"The server refuses sayso (HTTP {response.status_code}).", fix)
    try:
        listed = [
            m.id for m in msgspec.json.decode(response.content, type=_ServedModels).data or ()
        ]
    except ValueError:
        problem = f"The server answers, but with no list of models (HTTP {response.status_code})."
        fix = f"Wait if it is loading, or check `url` under {table}, which often ends in /v1."
        return _ModelProblem(problem, fix, fatal=False)

    if {model.lower(), f"{model.lower()}:latest"} & set(map(str.lower, listed)):
        return None
    if len(listed) == 1 and await _says(client, server.beside_api("/props"), "total_slots"):
        return None  # llama.cpp serves its one model under any name.
    problem = f"The server does not list {model}. It has: {one_line(', '.join(listed)) or 'none'}."
    choose = f"`model` under {table} to one that it has."
    if await _says(client, server.beside_api("/"), "Ollama is running"):
        return _ModelProblem(problem, f"Run `ollama pull {model}`, or set {choose}")
    return _ModelProblem(problem, f"Set {choose}", fatal=False)


async def _says(client: httpx2.AsyncClient, url: str, words: str) -> bool:
    response = await client.get(url)
    return response.is_success and words in response.text


async def _fitness_of(name: str, agent: AgentSettings) -> _Fitness:
    """A model's context window and speed, with advice. Call this only for a local agent."""
    match agent:
        case EmbeddedAgent(context_tokens=window):
            notes = [_EMBEDDED_ON_CPU] if await _lacks_gpu() else []
            return _judge_window(name, window, window, "", notes)
        case OpenAIAgent():
            server = ModelServer(agent, _TIMEOUTS)
            async with server.client() as client:
                return await _served_fitness(name, server, client)
        case _:
            return _Fitness()


async def _served_fitness(name: str, server: ModelServer, client: httpx2.AsyncClient) -> _Fitness:
    found, setting = await find_capacity(server, client, load=False), server.agent.context_tokens
    window, enlarge = found.window, _ENLARGE.get(found.product, "")
    notes = [_OLLAMA_ON_CPU] if found.on_cpu else []
    if server.agent.tool_calls == "auto" and (found.drops_tools or found.drops_calls):
        notes.append(f"{NO_TOOLS_IN_TEMPLATE} It makes them as text.")
    if (
        found.product == "Ollama"
        and server.agent.protocol == "chat"
        and await _has_own_api(server, client)
    ):
        window = await window_to_ask(server, client, found)
        enlarge = "Choose a model that was trained for {0} tokens"
        loaded = f" It is loaded with {found.window:,} now." if found.window else ""
        notes.insert(0, f"sayso asks Ollama for that window.{loaded}")
    if window:
        return _judge_window(name, min(window, setting or window), setting, enlarge, notes)
    why = "the model is not loaded" if found.product else "the server does not say"
    if setting:
        return _judge_window(
            name, setting, setting, "", [f"That is not confirmed, as {why}.", *notes]
        )
    return _Fitness(details=(f"Window: not known, as {why}.", *notes))


def _judge_window(
    name: str, window: int, setting: int | None, enlarge: str, notes: list[str]
) -> _Fitness:
    said, fix = f"Window: {window:,} tokens", ""
    key = f"`context_tokens` under [agents.{name}]"
    if setting and window < setting:
        said += f", which is less than its context_tokens of {setting:,}"
        fix = f"{enlarge.format(setting)}, or lower {key}."
    elif window < _SMALLEST_USEFUL:
        said += ", which is too small for most coding"
        raise_it = f"Raise {key} to {CODING_WINDOW}."
        fix = raise_it if window == setting else f"{enlarge.format(CODING_WINDOW)}."
    return _Fitness(window, (f"{said}.", *notes), fix)


async def _has_own_api(server: ModelServer, client: httpx2.AsyncClient) -> bool:
    """Whether Ollama's own API is reachable: it refuses a GET with 405, and a proxy with 404."""
    answer = await probe(server, client, server.beside_api(OLLAMA.path))
    return isinstance(answer, httpx2.Response) and answer.status_code == 405


async def _lacks_gpu() -> bool:
    """Whether llama.cpp finds no GPU. Asked in a child, as it prints and starts a driver."""
    with anyio.move_on_after(_TIMEOUTS.probe):
        listed = await anyio.run_process([sys.executable, "-Pc", _LIST_DEVICES], check=False)
        return listed.returncode == 0 and b"GPU" not in listed.stdout
    return False
