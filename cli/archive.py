"""`sayso archive`: a team's copy of everyone's logs."""

from typing import Annotated

import typer

from .output import Json, print_result

app = typer.Typer(help="Keep a team's logs in PostgreSQL.", rich_markup_mode=None)

To = Annotated[str, typer.Option(metavar="DSN", help="Such as postgresql://USER@HOST/DATABASE.")]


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
    to: To,
    content: Annotated[
        bool, typer.Option("--content", help="Send prompts, replies, paths and diffs too.")
    ] = False,
    json: Json = False,
) -> None:
    """Send the events that the archive lacks. Exits 1 if a session is refused."""
    from ..config import find_home
    from ..store.archive.connection import Archive
    from ..tools.archive.push import Push
    from ..tools.replay.progress import showing_progress

    with Archive(to) as archive, showing_progress() as show:
        pushed = Push(find_home(), archive, show, content=content).run()
    print_result(pushed, json=json)
    raise typer.Exit(1 if pushed.refused else 0)
