"""The options that several `sayso replay` commands take, and how they open the logs."""

import sys
from collections.abc import Generator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from .output import warn

if TYPE_CHECKING:
    from ..tools.replay.archived import ArchiveSource
    from ..tools.replay.sources import LocalSource

_ID_HELP = "A session's id, a unique prefix of it, `last`, or the path of a log."
_SINCE_HELP = "From an ISO date or time (UTC unless it has an offset), or an age: 7d, 12h, 30m."

Id = Annotated[str, typer.Argument(metavar="ID", help=_ID_HELP)]
AnyId = Annotated[str | None, typer.Argument(metavar="[ID]", help=f"{_ID_HELP} Default: all.")]
From = Annotated[
    str | None, typer.Option("--from", metavar="DSN", help="Read a team's archive instead.")
]
Since = Annotated[str | None, typer.Option(metavar="WHEN", help=_SINCE_HELP)]
Until = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Up to such a time, and not including it.")
]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent.")]


@contextmanager
def reading(dsn: str | None) -> "Generator[LocalSource | ArchiveSource]":
    """Open this machine's logs, or an archive. Damaged logs are told of last, and exit 1."""
    from ..config import find_home
    from ..tools.replay.sources import LocalSource

    if dsn is None:
        yield (source := LocalSource(find_home()))
    else:
        from ..store.archive.connection import Archive
        from ..tools.replay.archived import ArchiveSource

        with Archive(dsn) as archive:
            yield (source := ArchiveSource(archive))
    for problem in (*source.damage.notes, *source.damage.problems):
        warn(problem)
    if source.damage.problems:
        raise typer.Exit(1)


def write_utf8(text: str) -> None:
    sys.stdout.buffer.write(text.encode())  # UTF-8, whatever the locale.
