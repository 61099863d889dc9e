"""The life of the process: open a session, show it, and close it however the terminal goes."""

import io
import os
import pty
import select
from codecs import getincrementaldecoder
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
from textual.drivers.linux_driver import LinuxDriver

from ...config import Home, load_config
from ...core.failures import first_cause
from ...events import Command, SaysoError
from ...session import directory
from ..signals import on_signal
from .app import SaysoApp
from .keyboard import Keyboard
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
            app = SaysoApp(sessions, _Driver, first)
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


class _Terminal(io.FileIO):
    def write(self, data: Any, /) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)


class _Driver(LinuxDriver):
    """Textual's writer thread dies with the terminal, and its full queue then blocks the exit."""

    def start_application_mode(self) -> None:
        terminal = _Terminal(pty.STDOUT_FILENO, "w", closefd=False)
        self._file = io.TextIOWrapper(io.BufferedWriter(terminal), "utf-8", errors="replace")
        super().start_application_mode()

    def run_input_thread(self) -> None:
        keyboard, decoder = Keyboard(), getincrementaldecoder("utf-8")("replace")
        while not self.exit_event.is_set():
            # `patience` reads all that is held, so it is asked only once the input pauses.
            if not (self._has_input(0.002) or self._has_input(keyboard.patience or 0.1)):
                messages = keyboard.settle()
            elif data := os.read(self.fileno, 65536):
                messages = keyboard.feed(decoder.decode(data))
            else:
                return
            for message in messages:
                self.process_message(message)

    def _has_input(self, within_s: float) -> bool:
        return bool(select.select([self.fileno], [], [], within_s)[0])
