"""On what terms an engine would run: confined or not, on a copy or in place, measured or not."""

from collections.abc import Awaitable, Callable
from functools import partial

from anyio.to_thread import run_sync
from msgspec import Struct
from msgspec.structs import replace

from ..config.settings import AgentSettings, ProgramAgent
from ..core.consent import Reach, off_machine
from ..core.hosts import Address
from ..core.limits import forbidden
from ..core.turn import Turn
from ..engines import Engine
from ..events import AgentInspected, Policy
from ..events.policy import is_loopback
from ..sandbox.needs import Needs
from .services import Services


class Terms(Struct, frozen=True):
    reach: Reach
    needs: Needs | None = None
    """Set if its program is confined."""

    @property
    def is_relayed(self) -> bool:
        return self.needs is not None and not self.needs.obstacle


def needs_of(engine: Engine, agent: AgentSettings, *, is_sandboxed: bool) -> Needs | str:
    """What it needs if all its traffic is to pass sayso here, or else why that cannot be."""
    if isinstance(agent, ProgramAgent) and agent.network == "open":
        return 'it has network = "open"'
    needs = engine.needs()
    if isinstance(needs, Needs) and needs.obstacle:
        return needs.obstacle
    can_hold = is_sandboxed or engine.wants.own_loop
    return needs if can_hold or isinstance(needs, str) else "this machine has no sandbox"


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
    can_hold = engine.wants.own_loop or await is_sandboxed()
    needs = await run_sync(partial(needs_of, engine, agent, is_sandboxed=can_hold))
    own = await run_sync(engine.needs) if isinstance(needs, str) else needs
    api = Address.of(own.api) if isinstance(own, Needs) and own.api else None
    if api and not (is_loopback(api.host) or off_machine(policy, found.agent, found)):
        detail = f"It is declared local, but its API is at {api}, and a policy goes by the host."
        found = replace(found, forwards=True, detail=detail)
    return replace(found, host=str(api or ""), measured=isinstance(needs, Needs))


async def terms_for(services: Services, turn: Turn, engine: Engine) -> Terms:
    """Call it once the private files have been read."""
    workspace, agent = services.workspace, services.config.settings.agents[turn.leg.agent]
    own_loop = engine.wants.own_loop
    if own_loop and not turn.leaves_machine:
        return Terms(Reach())
    is_sandboxed = not own_loop and await workspace.shell.is_sandboxed()
    needs = await run_sync(partial(needs_of, engine, agent, is_sandboxed=is_sandboxed))
    is_held_back = turn.mode != "edit" and not (own_loop or engine.is_adviser)
    reach = Reach(
        engine.reads_workspace,
        copy=engine.wants.copy or is_held_back,
        adds=await run_sync(engine.adds),
    )
    if isinstance(needs, str):
        is_walled = engine.privacy == "judged" or (engine.privacy == "sandbox" and is_sandboxed)
        reach = replace(reach, private=reach.workspace and not is_walled, unmeasured=needs)
        if not (
            turn.leaves_machine and isinstance(agent, ProgramAgent) and agent.network != "open"
        ):
            return Terms(reach)
        own = await run_sync(engine.needs) if is_sandboxed else None
        return Terms(replace(reach, copy=reach.workspace), own if isinstance(own, Needs) else None)
    given = (agent.hosts or ()) if isinstance(agent, ProgramAgent) else ()
    api = str(Address.of(needs.api)) if needs.api else ""
    reach = replace(reach, api=api, hosts=(*needs.hosts, *given))
    if turn.leaves_machine:
        allowed = (
            host for host in reach.hosts if "*" in host or not forbidden(turn.route.policy, host)
        )
        reach = replace(reach, hosts=tuple(allowed))
    if own_loop:
        return Terms(reach)
    adds = tuple(each for each in reach.adds if each not in map(str, needs.hidden))
    copy = reach.workspace and (reach.copy or turn.leaves_machine)
    return Terms(replace(reach, copy=copy, adds=adds), needs)
