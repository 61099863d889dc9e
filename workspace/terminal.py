"""What a terminal would show once a program's output has been written to it.

The screen has no edges, so nothing wraps or scrolls away. A terminal emulator would do both, and
take seconds over a megabyte.
"""

import re
from typing import Final

from ..patterns import regex

_TOKEN: Final = regex(
    r"""(?P<text>[^\a\b\n\r\x0e\x0f\x1b]+)
      | \x1b\[(?P<numbers>[0-?]*)[ -/]*(?P<command>[@-~])
      | \x1b[]PX^_][^\a\x1b\n]*  # a title or a link, up to what ends it
      | \x1b[ -/]*[0-~]
      | (?s:.)
    """,
    re.VERBOSE,
)
_REDRAWS: Final = regex(r"[\a\b\r\x0e\x0f\x1b]")
_NUMBERS: Final = regex(r"(\d{0,9})(?:;(\d{0,9}))?")
_SHORT_FORMS: Final = {"\b": "D", "\r": "G", "\x1bM": "A", "\x1b7": "s", "\x1b8": "u"}
_MAX_INDENT: Final = 200
"""How far the cursor can be sent along a line that is shorter."""


def last_state(output: str) -> str:
    if not _REDRAWS.search(output):
        return output
    screen = _VirtualScreen()
    for token in _TOKEN.finditer(output):
        if token["text"]:
            screen.write(token["text"])
        elif token[0] == "\n":
            screen.new_line()
        elif token[0] in _SHORT_FORMS:
            screen.obey(_SHORT_FORMS[token[0]])
        elif token["command"] and (numbers := _NUMBERS.fullmatch(token["numbers"])):
            screen.obey(token["command"], int(numbers[1] or 0), int(numbers[2] or 0))
    return "\n".join(map("".join, screen.lines))


class _VirtualScreen:
    def __init__(self) -> None:
        self.lines: list[list[str]] = [[]]
        self._row = self._column = 0
        self._saved = 0, 0

    def write(self, text: str) -> None:
        line, start = self.lines[self._row], self._column
        line.extend(" " * (start - len(line)))
        self._column += len(text)
        line[start : self._column] = text

    def new_line(self) -> None:
        if self._row == len(self.lines) - 1:
            self.lines.append([])
        self._go(self._row + 1, 0)

    def obey(self, command: str, first: int = 0, second: int = 0) -> None:
        """Carry out a control sequence, named by its last letter. Most only set a style."""
        row, column, steps = self._row, self._column, first or 1
        match command:
            case "A" | "B":
                self._go(row + (steps if command == "B" else -steps), column)
            case "C" | "D":
                self._go(row, column + (steps if command == "C" else -steps))
            case "E" | "F":
                self._go(row + (steps if command == "E" else -steps), 0)
            case "G":
                self._go(row, steps - 1)
            case "H" | "f":
                self._go(steps - 1, second - 1)
            case "s":
                self._saved = row, column
            case "u":
                self._go(*self._saved)
            case "K" if first == 1:
                self.lines[row][: column + 1] = " " * (column + 1)
            case "K":
                del self.lines[row][0 if first else column :]
            case "J" if first == 0:
                del self.lines[row][column:], self.lines[row + 1 :]
            case "J" if first == 2:
                self.lines, self._row = [[]], 0
            case _:
                pass

    def _go(self, row: int, column: int) -> None:
        self._row = max(0, min(row, len(self.lines) - 1))
        self._column = max(0, min(column, max(len(self.lines[self._row]), _MAX_INDENT)))
