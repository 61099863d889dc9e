"""Taking a session elsewhere."""

from typing import Annotated, Literal

import typer

from .options import Id, logs


def export(
    name: Id, format: Annotated[Literal["jsonl"], typer.Option(help="The format.")] = "jsonl"
) -> None:
    """Print a session in a form for other tools."""
    from ...store.jsonl import to_line

    [log] = logs(name)
    for row in log.rows():
        print(to_line(row))
