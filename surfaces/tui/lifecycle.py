"""The life of the process: open a session, show it, and close it however the terminal goes."""

from collections.abc import Sequence
from pathlib import Path

import anyio

from ...config import Home, load_config
from ...core.text import first_cause
from ...events import Command, SaysoError
from ...session.stored import directory
from ..process import on_signal
from .app import SaysoApp
from .driver import Driver
from .sessions import open_sessions


def run_tui(
    home: Home,
    workspace: Path,
    *,
    resume: str | None,
    pick: bool,
    live: bool,
    local_only: bool,
    first: Sequence[Command],
) -> None:
    async def run() -> None:
        async with open_sessions(home, workspace, local_only=local_only) as sessions:
            if not pick:
                await sessions.open(resume, live=live)
            app = SaysoApp(sessions, Driver, first)
            async with on_signal(lambda _: app.exit()):
                await app.run_async()
            if app.return_code:
                raise SaysoError("The TUI failed. `sayso resume last` takes the session up again.")

    if pick:
        # A bad config should not wait until the person has chosen.
        load_config(home.config, workspace.resolve(), local_only=local_only)
        if not any(directory.entries(home)):
            raise SaysoError("There is no session to resume yet. `sayso` starts one.")
    try:
        anyio.run(run)
    except ExceptionGroup as group:
        raise first_cause(group) from None
