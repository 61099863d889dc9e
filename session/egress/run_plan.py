"""How an engine would run: confined or not, on a copy or in place, measured or not."""

from collections.abc import Awaitable, Callable
from functools import partial

from anyio.to_thread import run_sync
from msgspec import Struct
from msgspec.structs import replace

from ...config.agents import AgentSettings, ProgramAgent
from ...core.consent.egress import Exposure
from ...core.hosts import Address, off_machine
from ...core.limits import forbidden
from ...engines import Engine
from ...events import AgentInspected, Policy, SaysoError
from ...events.policy import is_loopback
from ...sandbox.layout import ProgramRequirements
from ..context import TurnContext


class RunPlan(Struct, frozen=True):
    exposure: Exposure
    requirements: ProgramRequirements | None = None
    """What the engine's program needs in its sandbox. None if it is not confined."""

    @property
    def is_relayed(self) -> bool:
        return self.requirements is not None and not self.requirements.obstacle


def requirements_of(
    engine: Engine, agent: AgentSettings, *, is_sandboxed: bool
) -> ProgramRequirements | str:
    """What an engine needs for all its traffic to pass sayso here, or else why it cannot."""
    if isinstance(agent, ProgramAgent) and agent.network == "open":
        return 'it has network = "open"'
    requirements = engine.requirements()
    if isinstance(requirements, ProgramRequirements) and requirements.obstacle:
        return requirements.obstacle
    can_hold = is_sandboxed or engine.traits.own_loop
    return (
        requirements if can_hold or isinstance(requirements, str) else "this machine has no sandbox"
    )


async def inspect(
    engine: Engine,
    agent: AgentSettings,
    policy: Policy,
    is_sandboxed: Callable[[], Awaitable[bool]],
) -> AgentInspected:
    """The engine's own findings, and where its traffic would go, which is what a policy judges."""
    found = await engine.inspect()
    if not (policy.limits or off_machine(policy, found.agent, found)):
        return found
    can_hold = engine.traits.own_loop or await is_sandboxed()
    requirements = await run_sync(partial(requirements_of, engine, agent, is_sandboxed=can_hold))
    own = await run_sync(engine.requirements) if isinstance(requirements, str) else requirements
    api = Address.of(own.api) if isinstance(own, ProgramRequirements) and own.api else None
    if api and not (is_loopback(api.host) or off_machine(policy, found.agent, found)):
        detail = f"It is declared local, but its API is at {api}, and a policy goes by the host."
        found = replace(found, forwards=True, detail=detail)
    return replace(
        found, host=str(api or ""), measured=isinstance(requirements, ProgramRequirements)
    )


async def plan_run(context: TurnContext, engine: Engine) -> RunPlan:
    """The plan for the turn's next attempt. The private files must have been read."""
    turn, workspace = context.turn, context.workspace
    agent = context.config.settings.agents[turn.leg.agent]
    own_loop = engine.traits.own_loop
    if own_loop and not turn.leaves_machine:
        return RunPlan(Exposure())
    is_sandboxed = not own_loop and await workspace.shell.is_sandboxed()
    requirements = await run_sync(
        partial(requirements_of, engine, agent, is_sandboxed=is_sandboxed)
    )
    is_held_back = turn.mode != "edit" and not (own_loop or engine.is_adviser)
    exposure = Exposure(
        engine.reads_workspace,
        copy=engine.traits.copy or is_held_back,
        adds=await run_sync(engine.adds),
    )
    if isinstance(requirements, str):
        if engine.traits.is_interactive:
            raise SaysoError(
                f"{turn.leg.agent} was not started. It cannot be confined, as {requirements}."
            )
        is_walled = engine.privacy == "judged" or (engine.privacy == "sandbox" and is_sandboxed)
        exposure = replace(
            exposure, private=exposure.workspace and not is_walled, unmeasured=requirements
        )
        if not (
            turn.leaves_machine and isinstance(agent, ProgramAgent) and agent.network != "open"
        ):
            return RunPlan(exposure)
        own = await run_sync(engine.requirements) if is_sandboxed else None
        return RunPlan(
            replace(exposure, copy=exposure.workspace),
            own if isinstance(own, ProgramRequirements) else None,
        )
    given = (agent.hosts or ()) if isinstance(agent, ProgramAgent) else ()
    api = str(Address.of(requirements.api)) if requirements.api else ""
    exposure = replace(exposure, api=api, hosts=(*requirements.hosts, *given))
    if turn.leaves_machine:
        allowed = (
            host for host in exposure.hosts if "*" in host or not forbidden(turn.route.policy, host)
        )
        exposure = replace(exposure, hosts=tuple(allowed))
    if own_loop:
        return RunPlan(exposure)
    adds = tuple(each for each in exposure.adds if each not in map(str, requirements.hidden))
    copy = exposure.workspace and (exposure.copy or turn.leaves_machine)
    return RunPlan(replace(exposure, copy=copy, adds=adds), requirements)
