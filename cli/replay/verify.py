"""Checking logs."""

from typing import TYPE_CHECKING, Annotated

import typer

from ...events import SaysoError
from ..output import print_result
from .options import AnyId, From, Json, source, warn

if TYPE_CHECKING:
    from ...tools.replay.verify import Verification

_HEAD_HELP = "A head hash that you kept elsewhere. It shows a cut tail or a rewrite."
_AGAINST_HELP = "A team's archive. It shows a cut tail, a rewrite or a deleted log."


def verify(
    name: AnyId = None,
    head: Annotated[str | None, typer.Option(metavar="HASH", help=_HEAD_HELP)] = None,
    against: Annotated[str | None, typer.Option(metavar="DSN", help=_AGAINST_HELP)] = None,
    dsn: From = None,
    json: Json = False,
) -> None:
    """Check the hashes and the consent rules of logs. Exits 1 if one fails."""
    from ...tools.replay.verify import verify

    if head is not None and name is None:
        raise SaysoError("A head belongs to one session. Run `sayso replay verify ID --head HASH`.")
    if against is None:
        with source(dsn) as reader:
            results = [verify(log, head) for log in reader.logs(name)]
    elif head is None and dsn is None:
        results = _verify_against(against, name)
    else:
        raise SaysoError("--against checks local logs by itself. Leave out --head and --from.")
    print_result(results, _as_text, json=json)
    raise typer.Exit(0 if all(result.ok for result in results) else 1)


def _as_text(results: "list[Verification]") -> str:
    return "\n".join(map(str, results)) or "There are no logs."


def _verify_against(dsn: str, name: str | None) -> "list[Verification]":
    from ...config import find_home
    from ...store.archive.connection import Archive
    from ...tools.archive.against import verify_against

    with Archive(dsn) as archive:
        return list(verify_against(find_home(), archive, name, warn))
