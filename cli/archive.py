"""`sayso archive`: a team's copy of everyone's logs."""

from pathlib import Path
from typing import Annotated

import typer

from ..core.text import counted
from ..events import SaysoError
from .output import Json, print_result
from .sessions import OlderThan

app = typer.Typer(help="Keep a team's logs in PostgreSQL.", rich_markup_mode=None)

_DSN_HELP = "Such as postgresql://USER@HOST/DATABASE."
To = Annotated[str, typer.Option(metavar="DSN", help=_DSN_HELP)]


@app.command()
def init(to: To) -> None:
    """Make or upgrade the schema, and the roles sayso_writer and sayso_auditor."""
    from ..store.archive.connection import SCHEMA_VERSION, Archive

    with Archive(to) as archive:
        states = {0: "Made the archive", SCHEMA_VERSION: "There is an archive already"}
        state = states.get(archive.initialise(), "Upgraded the archive")
        print(
            f"{state} in {archive.destination}. Give each person a login of their own:\n"
            "  CREATE ROLE name LOGIN PASSWORD '…' IN ROLE sayso_writer;  -- or sayso_auditor"
        )


@app.command()
def push(
    to: Annotated[
        str | None,
        typer.Option(metavar="DSN", help=f"{_DSN_HELP} Default: the one under [archive]."),
    ] = None,
    content: Annotated[
        bool, typer.Option("--content", help="Send prompts, replies, paths and diffs too.")
    ] = False,
    json: Json = False,
) -> None:
    """Send the events that the archive lacks. Exits 1 if a session is refused."""
    from ..archive.push import Push, archive_to_push_to
    from ..config import find_home
    from ..tools.replay.logs import showing_progress

    with archive_to_push_to(to or _configured()) as archive, showing_progress() as show:
        pushed = Push(find_home(), archive, show, content=content).run()
    print_result(pushed, json=json)
    raise typer.Exit(1 if pushed.refused else 0)


@app.command()
def prune(
    to: To,
    older_than: OlderThan,
    whole: Annotated[
        bool, typer.Option("--whole", help="Delete their events and ledger too.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do it. Without this, it only counts.")
    ] = False,
) -> None:
    """Delete the content of old sessions, as the archive's owner. No push brings it back."""
    from ..config.ages import time_before
    from ..store.archive import tables
    from ..store.archive.connection import Archive

    with Archive(to) as archive:
        number = tables.prune(archive, time_before(older_than), whole=whole, really=yes)
    what = f"{'all' if whole else 'the content'} of {counted(number, 'session')}"
    if number and not yes:
        raise SaysoError(f"This would delete {what}, for good. Add --yes to do so.")
    print(f"Deleted {what}.")


def _configured() -> str:
    from ..config import find_home, load_config

    for archive in load_config(find_home().config, Path.cwd()).archives:
        return archive.dsn
    raise SaysoError("Name the archive with --to DSN, or set dsn under [archive] in your config.")
