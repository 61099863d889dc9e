"""Textual's driver, made to outlive its terminal and to read keys through `Keyboard`."""

import io
import os
import pty
import select
from codecs import getincrementaldecoder
from contextlib import suppress
from typing import Any

from textual.drivers.linux_driver import LinuxDriver

from .keyboard import Keyboard


class _Terminal(io.FileIO):
    """Textual's writer thread dies with the terminal, and its full queue then blocks the exit."""

    def write(self, data: Any, /) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)


class Driver(LinuxDriver):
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
