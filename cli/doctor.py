"""`sayso doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from .output import print_result


def doctor(
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Check the set-up, and say how to fix it. Sends nothing off this machine."""
    import anyio

    from ..config import find_home
    from ..tools.doctor import examine

    report = anyio.run(examine, find_home(), Path.cwd())
    print_result(report, json=json)
    raise typer.Exit(0 if report.ok else 1)
