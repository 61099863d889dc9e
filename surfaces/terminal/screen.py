"""Writing to a terminal or a pipe. All text passes through `printable` here, and nowhere else."""

import os
import shutil
import sys
from typing import Final, Literal, TextIO, TypeAlias

from ...core.text import printable
from .outlet import Outlet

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
        """Show a line that the next output replaces. A pipe gets none."""
        if _is_capable(sys.stderr) and not self._mid_line:
            line = styled(text[: shutil.get_terminal_size().columns - 1], "dim", sys.stderr)
            self._outlet.put(f"\r{line}\x1b[K", sys.stderr)
            self._has_status = True

    def clear_status(self) -> None:
        if self._has_status:
            self._outlet.put("\r\x1b[K", sys.stderr)
            self._has_status = False
