"""What the replay commands share."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ...tools.replay.logs import Damage, Log


_ID_HELP = "A session's id, a unique prefix of it, `last`, or the path of a log."
Id = Annotated[str, typer.Argument(metavar="ID", help=_ID_HELP)]
AnyId = Annotated[str | None, typer.Argument(metavar="[ID]", help=f"{_ID_HELP} Default: all.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def logs(name: str | None) -> "list[Log]":
    from ...config.paths import find_home
    from ...tools.replay.logs import select
    from ...tools.replay.progress import watched

    return watched(select(find_home().sessions, name))


def report(damage: "Damage") -> None:
    from ...core.text import printable

    for problem in damage.problems:
        print(f"sayso: {printable(problem)}", file=sys.stderr)
    if damage.problems:
        raise typer.Exit(1)
