"""The commands that keep a session open: the TUI, and the agent for editors."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..events import SaysoError

LocalOnly = Annotated[
    bool, typer.Option("--local-only", help="Block all egress, for the life of the session.")
]


def resume(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="An id, a prefix or `last`. Default: pick from a list."
        ),
    ] = None,
    local_only: LocalOnly = False,
) -> None:
    """Open a stored session in the TUI. No earlier approval is in force."""
    open_tui(resume=name, pick=name is None, local_only=local_only)


def attach(
    name: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Default: the newest live session.")
    ] = None,
) -> None:
    """Join, in the TUI, a session that another process is running."""
    from ..config import find_home
    from ..session import directory

    home = find_home()
    open_tui(
        resume=directory.resolve(home, name) if name else directory.newest_live(home), live=True
    )


def acp() -> None:
    """Serve the Agent Client Protocol on stdin and stdout, for an editor."""
    import anyio

    from ..config import find_home
    from ..surfaces.acp import serve_stdio

    anyio.run(serve_stdio, find_home())


def open_tui(
    *, resume: str | None = None, pick: bool = False, live: bool = False, local_only: bool = False
) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise SaysoError("The TUI needs a terminal. In a script, use `sayso run PROMPT`.")

    from ..config import find_home
    from ..surfaces.tui import run_tui

    run_tui(find_home(), Path.cwd(), resume=resume, pick=pick, live=live, local_only=local_only)
