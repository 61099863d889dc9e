"""Writing to a terminal or a pipe, with no control characters and without blocking the process."""

import os
import select
import shutil
import sys
from collections import deque
from typing import Final, Literal, TextIO, TypeAlias

import anyio

from ...core.text import printable

_TIMEOUT_S: Final = 1
Style: TypeAlias = Literal["plain", "bold", "dim", "red", "green", "yellow", "cyan"]

_CODES: Final[dict[Style, int]] = {
    "plain": 0,
    "bold": 1,
    "dim": 2,
    "red": 31,
    "green": 32,
    "yellow": 33,
    "cyan": 36,
}
_DIFF_STYLES: Final[dict[str, Style]] = {"+": "green", "-": "red", "@": "cyan"}


class Outlet:
    """Text on its way to stdout and stderr, in order.

    A plain `print` to a full pipe would stop the whole process: the turn, its timeouts, its other
    surfaces and its signal handlers. The streams stay blocking, since the shell shares them.
    """

    def __init__(self) -> None:
        self.gave_up = False
        self._is_hurried = False
        self._queued: deque[tuple[int, bytes]] = deque()
        self._flushing = anyio.Lock(fast_acquire=True)

    def put(self, text: str, stream: TextIO) -> None:
        data = text.encode(stream.encoding, "backslashreplace")
        # A pipe that has any room takes this much without waiting.
        for start in range(0, len(data), select.PIPE_BUF):
            self._queued.append((stream.fileno(), data[start : start + select.PIPE_BUF]))

    def hurry(self) -> None:
        """From now on, give up on a reader that does not read."""
        self._is_hurried = True

    async def flush(self) -> None:
        async with self._flushing:
            while self._queued and not self.gave_up:
                descriptor, _ = self._queued[0]
                if select.select([], [descriptor], [], 0)[1]:
                    self._write(*self._queued.popleft())
                    continue
                with anyio.move_on_after(_TIMEOUT_S) as waiting:
                    await anyio.wait_writable(descriptor)
                self.gave_up = waiting.cancelled_caught and self._is_hurried

    def _write(self, descriptor: int, data: bytes) -> None:
        try:
            rest = data[os.write(descriptor, data) :]
        except BrokenPipeError:
            # A reader such as `head` may leave early. That is no reason to stop in mid-edit.
            return
        if rest:
            self._queued.appendleft((descriptor, rest))


def styled(text: str, style: Style, stream: TextIO) -> str:
    text = printable(text)
    if style == "plain" or not _is_capable(stream) or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m"


def _is_capable(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class Screen:
    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet
        self._mid_line = False
        self._has_status = False

    def reply(self, text: str) -> None:
        if text:
            self.clear_status()
            self._outlet.put(printable(text), sys.stdout)
            self._mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        self.clear_status()
        if self._mid_line:
            self.reply("\n")

    def note(self, text: str, style: Style = "plain") -> None:
        self.end_line()
        self._outlet.put(f"{styled(text, style, sys.stderr)}\n", sys.stderr)

    def diff(self, diff: str) -> None:
        for line in diff.replace("\r\n", "\n").removesuffix("\n").split("\n"):
            self.note(line, _DIFF_STYLES.get(line[:1], "dim"))

    def status(self, text: str) -> None:
        """Show a status line that the next output replaces. A pipe gets none."""
        if _is_capable(sys.stderr) and not self._mid_line:
            line = styled(text[: shutil.get_terminal_size().columns - 1], "dim", sys.stderr)
            self._outlet.put(f"\r{line}\x1b[K", sys.stderr)
            self._has_status = True

    def clear_status(self) -> None:
        if self._has_status:
            self._outlet.put("\r\x1b[K", sys.stderr)
            self._has_status = False
