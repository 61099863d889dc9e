"""Checking logs."""

import typer

from ..output import print_json
from .options import AnyId, Json, logs


def verify(name: AnyId = None, json: Json = False) -> None:
    """Check that logs are as they were written. Exits 1 if one is not."""
    from ...tools.replay.verify import verify

    results = [verify(log) for log in logs(name)]
    print_json(results) if json else print("\n".join(map(str, results)) or "There are no logs.")
    raise typer.Exit(0 if all(result.ok for result in results) else 1)
