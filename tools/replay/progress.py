"""One line of progress on a terminal, which gives way to everything else.

A command's output may reach the same terminal at any moment after it is written, through `less`
or `head`. So the first write to stdout or stderr takes the line down for good. Only a stdout that
is a regular file is known not to end up on the screen. rich's live display would instead go on
redrawing over a pager, and pass the output through its own console.
"""

import os
import stat
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final, TextIO, cast

from ...core.text import printable
from ...events.codec import Row
from .logs import Log

DELAY: Final = 0.5
INTERVAL: Final = 0.1
_CLEAR: Final = "\r\x1b[K"


class _Line:
    def __init__(self, terminal: TextIO, clock: Callable[[], float]) -> None:
        self._terminal, self._clock = terminal, clock
        self._due = clock() + DELAY
        self._shown = self._over = False

    def counting(self, log: Log, label: str) -> Iterator[Row]:
        for count, row in enumerate(log.rows(), 1):
            if self._clock() >= self._due:
                self.show(f"{label}: event {count:,}")
            yield row

    def show(self, text: str) -> None:
        if not self._over and (now := self._clock()) >= self._due:
            self._due, self._shown = now + INTERVAL, True
            # A line that wraps could not be taken down again.
            columns = os.get_terminal_size(self._terminal.fileno()).columns or 80
            self._write(text[: columns - 1])

    def end(self) -> None:
        if self._shown:
            self._write("")
        self._shown, self._over = False, True

    def _write(self, text: str) -> None:
        self._terminal.write(_CLEAR + text)
        self._terminal.flush()


@dataclass(frozen=True, slots=True)
class _Guarded:
    """A stream that ends the line before anything can be written to it."""

    stream: TextIO
    line: _Line

    def __getattr__(self, name: str) -> Any:
        if name in ("write", "writelines", "buffer"):
            self.line.end()
        return getattr(self.stream, name)


_line: Final = ContextVar[_Line | None]("line", default=None)


@contextmanager
def showing_progress(
    clock: Callable[[], float] = time.monotonic,
) -> Generator[Callable[[str], None]]:
    """If stderr is a terminal, `watched` logs show progress, and so does the function yielded."""
    with ExitStack() as stack:
        if sys.__stderr__ and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            line = _Line(sys.stderr, clock)
            stack.callback(line.end)
            stack.callback(_line.reset, _line.set(line))
            stack.enter_context(redirect_stderr(cast("TextIO", _Guarded(sys.stderr, line))))
            if not stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
                stack.enter_context(redirect_stdout(cast("TextIO", _Guarded(sys.stdout, line))))
            yield line.show
        else:
            yield lambda _: None


def watched(logs: Sequence[Log]) -> list[Log]:
    if not (line := _line.get()):
        return list(logs)
    return [
        replace(log, rows=partial(line.counting, log, _label(log, number, len(logs))))
        for number, log in enumerate(logs, 1)
    ]


def _label(log: Log, number: int, total: int) -> str:
    return (
        f"Reading log {number:,} of {total:,}"
        if total > 1
        else f"Reading log {printable(log.session)}"
    )
