"""Textual's driver, made to outlive its terminal and to read keys through `Keyboard`.

Textual's parser leaves a paste at the first escape sequence in it, and a paste can hold the very
marker that ends one. So pastes are taken out first: one ends at the last such marker before the
input goes quiet. Several lines that come at once with no markers are a paste too.
"""

import io
import os
import pty
import re
import select
from codecs import getincrementaldecoder
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

from textual import events
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver
from textual.message import Message

_START, _END = "\x1b[200~", "\x1b[201~"
_LINES: Final = re.compile(r"[\r\n][^\x1b]*[^\x00-\x1f\x7f]")
_TYPED_TEXT: Final = re.compile(r"\x1b\[[\d:]*;[\d:]*;(\d+(?::\d+)+)u")
"""Matches several characters that an input method commits at once, under kitty's protocol."""
_UNFINISHED: Final = re.compile(r"\x1b(\[[\d:;]*)?\Z")
_QUIET_S: Final = 0.02
_SUSPECT_S: Final = 0.3
_GIVE_UP_S: Final = 3


class Keyboard:
    """Splits the terminal's input into keys and pastes."""

    def __init__(self) -> None:
        self._parser = XTermParser()
        self._held: list[str] = []

    def feed(self, text: str) -> Iterator[Message]:
        self._held.append(text)
        if len(self._held) == 1 and not _may_go_on(text):
            yield from self.settle()

    @property
    def patience(self) -> float | None:
        """How long the input must be quiet before `settle`, or None if no text is held."""
        if not self._held:
            return None
        text = "".join(self._held)
        _, started, pasted = text.partition(_START)
        if not started:
            return _QUIET_S
        inside, ended, after = pasted.rpartition(_END)
        if not ended:
            return _GIVE_UP_S
        return _SUSPECT_S if "\x1b" in inside or after.strip("\r") else _QUIET_S

    def settle(self) -> Iterator[Message]:
        text, self._held = "".join(self._held), []
        before, started, pasted = text.partition(_START)
        if _LINES.search(_TYPED_TEXT.sub("", before)):
            yield events.Paste(text.replace(_START, "").replace(_END, ""))
            return
        yield from self._keys(before)
        if started:
            inside, ended, after = pasted.rpartition(_END)
            yield events.Paste((inside if ended else after).replace(_END + _START, ""))
            yield from self._keys(after if ended else "")
        yield from self._parser.tick()

    def _keys(self, text: str) -> Iterator[Message]:
        if text := _TYPED_TEXT.sub(_characters, text):
            yield from self._parser.feed(text)


def _may_go_on(text: str) -> bool:
    """Whether more of this input may follow. A single key is whole, and is passed on at once."""
    is_burst = len(text) > 1 and not text.startswith("\x1b")
    return is_burst or _START in text or _UNFINISHED.search(text) is not None


def _characters(found: re.Match[str]) -> str:
    codes = (int(code) for code in found[1].split(":") if len(code) < 8)
    return "".join(chr(code) for code in codes if code < 0x110000 and chr(code).isprintable())


class _TerminalFile(io.FileIO):
    """A terminal that ignores write errors, or Textual's writer would die and block the exit."""

    def write(self, data: Any, /) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)


class KeyboardDriver(LinuxDriver):
    def start_application_mode(self) -> None:
        terminal = _TerminalFile(pty.STDOUT_FILENO, "w", closefd=False)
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
