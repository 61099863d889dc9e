"""A question or a notice, drawn across the bottom of the terminal."""

import asyncio
import os
import textwrap
from collections.abc import Sequence

from rich.cells import chop_cells, set_cell_size

from ...core.text import printable
from .keys import CardKey


class OverlayCard:
    def __init__(self, title: str, lines: Sequence[str], keys: str, *, asks: bool) -> None:
        self._title, self._lines, self._keys, self.asks = title, lines, keys, asks
        self.page, self.pages = 0, 1
        self.is_in_sight = False
        """Whether the terminal has taken all of it."""
        self.erased = b""
        """What blanks the rows that the card was last drawn on."""
        self.answer = asyncio.Future[bool | None]()
        """None if the card has gone with no answer."""

    def takes(self, key: CardKey | None) -> bool:
        """Whether a key is the card's, and not the program's."""
        return bool(key) and self.asks and self.is_in_sight and (key != "more" or self.pages > 1)

    def close(self, answer: bool | None) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)

    def drawn(self, size: os.terminal_size) -> bytes:
        width = max(size.columns - 3, 2)

        def rows_of(*texts: str) -> list[str]:
            lines = (line for text in texts for line in printable(text).expandtabs().split("\n"))
            parts = (part for line in lines for part in textwrap.wrap(line, width) or [""])
            return [row for part in parts for row in chop_cells(part, width) or [""]]

        head, body, foot = rows_of(self._title), rows_of(*self._lines), rows_of(self._keys)
        room = max(size.lines - len(head) - len(foot) - 1, 1)
        self.pages = -(-len(body) // room)
        if self.pages > 1:
            page = self.page % self.pages
            body = [*body[page * room :], *[""] * room][:room]
            body += rows_of(f"Page {page + 1} of {self.pages}. Ctrl+O turns it.")[:1]
        rows = [
            f"\x1b[0;{style}m {set_cell_size(row, width + 1)}\x1b[0m\x1b[K"
            for part, style in ((head, "1;7"), (body, "7"), (foot, "1;7"))
            for row in part
        ]
        top = max(size.lines - len(rows), 0) + 1
        self.erased = b"\x1b[%d;1H\x1b[J" % top
        return "".join(f"\x1b[{at};1H{row}" for at, row in enumerate(rows, top)).encode()
