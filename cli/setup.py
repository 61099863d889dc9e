"""The commands for getting started: `init`, `doctor` and `demo`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..events import SaysoError
from .output import print_result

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
    """Write a commented config for the model on this machine. Never overwrites one."""
    if context.invoked_subcommand:
        if download or escalate_to:
            raise SaysoError(f"These options do not go with `{context.invoked_subcommand}`.")
        return

    from ..config import find_home
    from .first_run import initialise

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
    import anyio

    from ..config import find_home
    from ..surfaces.telegram.pairing import pair

    tell = partial(print, flush=True)
    anyio.run(
        lambda: pair(
            find_home(), tell, api_url=api_url, token_env=token_env, prompts=prompts, detail=detail
        )
    )


def doctor(
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Check the set-up, and say how to fix it. Sends nothing off this machine."""
    import anyio

    from ..config import find_home
    from ..tools.doctor.setup import examine

    report = anyio.run(examine, find_home(), Path.cwd())
    print_result(report, json=json)
    raise typer.Exit(0 if report.ok else 1)


def demo() -> None:
    """Take a tour in a scratch project. Needs no model, account or network."""
    from ..tools.demo.tour import run_demo

    run_demo()
