"""Choosing among the agents, and among the models that the primary's server has."""

from pathlib import PurePath

from msgspec.structs import replace

from ..config import OpenAIAgent
from ..config.toml import nearest
from ..core import grants
from ..events import ModelChosen, Receipt, SaysoError
from .services import Services


async def server_models(services: Services) -> list[str]:
    config = services.config
    primary = config.settings.agents[config.policy.primary]
    if not (isinstance(primary, OpenAIAgent) and primary.looks_local):
        return []
    from ..engines.discovery import local_models

    return [*dict.fromkeys([*await local_models(primary), primary.model])]


async def list_models(services: Services) -> Receipt:
    models = await server_models(services)
    settings, status = services.config.settings, services.status()
    lines = [
        f"{'*' if name == status.agent else ' '} {name}: {agent.kind}, "
        f"{'local' if agent.looks_local else 'off this machine'}"
        for name, agent in settings.agents.items()
    ]
    own = getattr(settings.agents[settings.primary], "model", "")
    lines += [f"On {settings.primary}'s server:"] * bool(models)
    lines += (f"{'*' if model == own else ' '} {model}" for model in models)
    return Receipt(message="\n".join(lines), choices=(*settings.agents, *models))


async def agent_for(services: Services, name: str) -> str:
    """The agent of that name, or else the primary, once it has been given that model."""
    if name.lower() in services.config.settings.agents:
        return name.lower()
    models = await server_models(services)
    config, journal = services.config, services.journal  # It may have been tightened meanwhile.
    agents, primary = config.settings.agents, config.policy.primary
    forms = {name.lower(), f"{name.lower()}:latest"}
    named = (each for each in models if forms & {each.lower(), PurePath(each).name.lower()})
    if (model := next(named, None)) is None:
        known = nearest(name, [*agents, *models])
        raise SaysoError(f"There is no agent or local model {name!r}; {known}.")
    changed = agents | {primary: replace(agents[primary], model=model)}
    services.adopt(replace(config, settings=replace(config.settings, agents=changed)))
    services.gauges.pop(primary, None)
    moved = grants.on_reload(journal.with_a_yes, agents, changed)
    await journal.commit(ModelChosen(primary, model), *moved)
    return primary
