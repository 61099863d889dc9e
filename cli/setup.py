"""Getting started: the first run, `init`, `doctor` and `demo`. A download needs a yes."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import anyio
import typer

from ..config import EmbeddedAgent, Home, OpenAIAgent, find_home, load_config
from ..config.models import DEFAULT_MODEL, DEFAULT_MODEL_TITLE, hub_name
from ..config.starter import write_starter
from ..events import SaysoError
from .output import can_ask, confirm, print_result, tell

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def init(
    context: typer.Context,
    download: Annotated[
        bool,
        typer.Option(
            "--download",
            help="Get the embedded model (2.7 GB), or those that the config names. Never asks.",
        ),
    ] = False,
    escalate_to: Annotated[
        Literal["claude"] | None,
        typer.Option(case_sensitive=False, help="Let escalations go there with no question."),
    ] = None,
) -> None:
    """Write a config for the model on this machine, and offer your other agents' MCP servers."""
    if context.invoked_subcommand:
        if download or escalate_to:
            raise SaysoError(f"These options do not go with `{context.invoked_subcommand}`.")
        return

    initialise(find_home(), download=download, chose_claude=escalate_to is not None)


@app.command()
def telegram(
    token_env: Annotated[
        str | None,
        typer.Option(help="The variable that holds the bot's token, if not SAYSO_TELEGRAM_TOKEN."),
    ] = None,
    api_url: Annotated[
        str | None, typer.Option(help="A Bot API server other than Telegram's own.")
    ] = None,
    prompts: Annotated[
        bool | None, typer.Option(help="Let what you write in the chat prompt and steer.")
    ] = None,
    detail: Annotated[
        Literal["minimal", "full"] | None,
        typer.Option(case_sensitive=False, help="With full, commands, paths and replies go too."),
    ] = None,
) -> None:
    """Pair your Telegram account with your bot, by a one-time code."""
    from ..surfaces.telegram.pairing import pair

    show = partial(print, flush=True)
    anyio.run(
        lambda: pair(
            find_home(), show, api_url=api_url, token_env=token_env, prompts=prompts, detail=detail
        )
    )


def doctor(
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    check: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Try this check in the sandbox, not the project's."),
    ] = None,
) -> None:
    """Check the set-up, and say how to fix it. Sends nothing off this machine."""
    from ..tools.doctor.setup import examine

    if check is not None and not check.strip():
        raise SaysoError('--check needs a command, such as --check "pytest -q".')
    report = anyio.run(
        examine, find_home(), Path.cwd(), check, tell if sys.stderr.isatty() else str
    )
    print_result(report, json=json)
    raise typer.Exit(0 if report.ok else 1)


def demo() -> None:
    """Take a tour in a scratch project. Needs no model, account or network."""
    from ..tools.demo.tour import run_demo

    run_demo()


def offer_model(home: Home, workspace: Path) -> None:
    """Before a session opens on a terminal, offer the default model if its primary lacks it."""
    if not can_ask():
        return
    from ..session.config import find_config

    settings = anyio.run(find_config, home, workspace.resolve()).settings
    primary = settings.agents[settings.primary]
    if isinstance(primary, EmbeddedAgent) and primary.model == DEFAULT_MODEL:
        _offer_default()


def _offer_default() -> bool:
    """Offer to download the default model if it is missing. Returns whether it is now here."""
    from ..engines.embedded import files

    if files.is_here(DEFAULT_MODEL):
        return True
    tell("sayso needs a local model that supports tools, and can run one itself.")
    if agreed := confirm(f"Download {DEFAULT_MODEL_TITLE} from Hugging Face?"):
        _fetch(DEFAULT_MODEL)
    return agreed


def _fetch(model: str) -> None:
    from ..engines.embedded import files

    if (name := hub_name(model)) and not files.is_here(model):
        files.download(name, tell)
    tell(f"{files.title(model)} is in {files.locate(model).parent}.")


def initialise(home: Home, *, download: bool, chose_claude: bool) -> None:
    """Write the first config. If there is one, offer servers for it, or download its models."""
    from ..engines.embedded import files
    from .takeover import offer_servers

    if os.path.lexists(home.config):
        if not (chose_claude or download) and offer_servers(home, may_ask=can_ask()):
            return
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
            f" supports tools, or run `{files.SET_UP}` to get {DEFAULT_MODEL_TITLE}."
        )
    offer_servers(home, may_ask=can_ask() and not download)


def initialise_for_editor(home: Home) -> None:
    """Like `init`, but a config that exists is no error, which an editor would call a failure."""
    from .takeover import offer_servers

    if not os.path.lexists(home.config):
        initialise(home, download=False, chose_claude=False)
        return
    offer_model(home, Path.cwd())
    offer_servers(home, may_ask=can_ask())
    tell(f"sayso's config is {home.config}.")


def _primary(download: bool) -> OpenAIAgent | EmbeddedAgent | None:
    from ..engines.discovery import discover, places_to_try
    from ..engines.embedded import files

    if download:
        _fetch(DEFAULT_MODEL)
    elif found := anyio.run(discover, places_to_try()):
        tell(f"The primary agent is {found}.")
        return found.agent
    elif not (_offer_default() if can_ask() else files.is_here(DEFAULT_MODEL)):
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
        _fetch(model)
