"""Checking logs."""

from typing import Annotated

import typer

from ...events import SaysoError
from ..output import print_json
from .options import AnyId, Json, logs

_HEAD_HELP = "A head hash that you kept elsewhere. It shows a cut tail or a rewrite."


def verify(
    name: AnyId = None,
    head: Annotated[str | None, typer.Option(metavar="HASH", help=_HEAD_HELP)] = None,
    json: Json = False,
) -> None:
    """Check the hashes and the consent rules of logs. Exits 1 if one fails."""
    from ...tools.replay.verify import verify

    if head is not None and name is None:
        raise SaysoError("A head belongs to one session. Run `sayso replay verify ID --head HASH`.")
    results = [verify(log, head) for log in logs(name)]
    print_json(results) if json else print("\n".join(map(str, results)) or "There are no logs.")
    raise typer.Exit(0 if all(result.ok for result in results) else 1)
