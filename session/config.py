"""The config that a session works with: the user's, with a primary found for it if it has none."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from anyio import to_thread
from msgspec.structs import replace

from ..config import Config, Home, load_config
from ..config.models import DEFAULT_MODEL, DEFAULT_MODEL_TITLE


async def find_config(
    home: Home,
    workspace: Path,
    *,
    local_only: bool = False,
    earlier: Collection[Path] = (),
    denied: Collection[str] = (),
) -> Config:
    """Load the config, looking for a model if need be. The first warning then says what was picked.

    Finding nothing is no error, since undoing and escalating need no local model. The primary is
    then the default embedded model, whose engine says how to download it.
    """
    load = partial(
        load_config, home.config, workspace, local_only=local_only, earlier=earlier, denied=denied
    )
    if not (config := load()).primary_is_unset:
        return config

    from ..engines.discovery import discover, places_to_try
    from ..engines.embedded.files import SET_UP, is_here

    if found := await discover(places_to_try()):
        config = load(found=found.agent)
        news = f"No primary agent is configured. Using {found}."
    elif await to_thread.run_sync(is_here, DEFAULT_MODEL):
        news = f"No primary agent is configured. Using the embedded {DEFAULT_MODEL_TITLE}."
    else:
        news = (
            "Found no local model that supports tools. Start Ollama, llama.cpp or LM Studio with"
            f" one, or run `{SET_UP}` to get {DEFAULT_MODEL_TITLE}."
        )
    return replace(config, warnings=(news, *config.warnings))
