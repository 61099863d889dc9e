"""What the replay commands share."""

import sys
from collections.abc import Generator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ...tools.replay.logs import Damage, Log
    from ...tools.replay.sources import Source


_ID_HELP = "A session's id, a unique prefix of it, `last`, or the path of a log."
Id = Annotated[str, typer.Argument(metavar="ID", help=_ID_HELP)]
AnyId = Annotated[str | None, typer.Argument(metavar="[ID]", help=f"{_ID_HELP} Default: all.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


From = Annotated[
    str | None, typer.Option("--from", metavar="DSN", help="Read a team's archive instead.")
]


@contextmanager
def source(dsn: str | None = None) -> "Generator[Source]":
    if dsn is None:
        from ...config.paths import find_home
        from ...tools.replay.sources import LocalSource

        yield LocalSource(find_home())
        return

    from ...store.archive.connection import Archive
    from ...tools.replay.archived import ArchiveSource

    with Archive(dsn) as archive:
        yield ArchiveSource(archive)


def announce(log: "Log") -> None:
    if log.origin:
        print(f"Session of {log.origin}")


def origin_of(log: "Log") -> dict[str, str]:
    return log.origin._asdict() if log.origin else {}


def warn(text: str) -> None:
    from ...core.text import printable

    print(f"sayso: {printable(text)}", file=sys.stderr)


def report(damage: "Damage") -> None:
    for problem in damage.problems:
        warn(problem)
    if damage.problems:
        raise typer.Exit(1)
