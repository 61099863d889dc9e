"""What plain `sayso init` does."""

import os
from pathlib import Path

import anyio

from ..config import EmbeddedAgent, Home, OpenAIAgent, load_config
from ..config.models import DEFAULT_MODEL, DEFAULT_MODEL_TITLE
from ..config.starter import write_starter
from ..engines.discovery import discover, places_to_try
from ..engines.embedded.files import SET_UP, is_here
from ..events import SaysoError
from .first_run import can_ask, confirm, fetch, offer_default, tell


def initialise(home: Home, *, download: bool, chose_claude: bool) -> None:
    if os.path.lexists(home.config):
        if chose_claude or not download:
            edit = 'Set escalation_agent = "claude" in it' if chose_claude else "Edit it"
            raise SaysoError(
                f"{home.config} exists, and is never overwritten. {edit}, or move it away."
            )
        _fetch_configured(home)
        return

    primary = _primary(download)
    if can_ask() and not (chose_claude or download):
        tell("Claude Code takes over when a task is escalated. By default, sayso asks you first.")
        chose_claude = confirm("Send escalated tasks to Claude, off this machine, without asking?")
    write_starter(home.config, primary, chose_claude=chose_claude)
    tell(f"Wrote {home.config}.")
    if chose_claude:
        tell("Escalations go to Claude with no question.")
    else:
        tell("Claude will be asked about before anything is sent to it.")
    if primary is None:
        tell(
            "There is no local model yet. Start Ollama, llama.cpp or LM Studio with one that"
            f" supports tools, or run `{SET_UP}` to get {DEFAULT_MODEL_TITLE}."
        )


def _primary(download: bool) -> OpenAIAgent | EmbeddedAgent | None:
    if download:
        fetch(DEFAULT_MODEL)
    elif found := anyio.run(discover, places_to_try()):
        tell(f"The primary agent is {found}.")
        return found.agent
    elif not (offer_default() if can_ask() else is_here(DEFAULT_MODEL)):
        return None
    tell(f"The primary agent is the embedded {DEFAULT_MODEL_TITLE}.")
    return EmbeddedAgent()


def _fetch_configured(home: Home) -> None:
    agents = load_config(home.config, Path.cwd()).settings.agents
    models = {name: a.model for name, a in agents.items() if isinstance(a, EmbeddedAgent)}
    if not models:
        raise SaysoError(
            f"{home.config} has no embedded agent, so there is nothing to download."
            ' Add one with kind = "embedded", and run this again.'
        )
    for model in dict.fromkeys(models.values()):
        fetch(model)
