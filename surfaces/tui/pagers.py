"""The two things to read on a question's card. Both draw only the rows that are in view."""

import textwrap
from collections.abc import Iterator
from itertools import islice
from typing import Final

import anyio.lowlevel
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from ...core.text import printable
from ...core.wording import question_facts
from ...events import PermissionRequest
from .draw import rows

_LABEL_WIDTH: Final = 13
_ROWS_AT_ONCE: Final = 500
_DIFF_COLOURS: Final = {"+": "#73c991", "-": "#f07178"}


class _Pager(ScrollView, can_focus=False):
    DEFAULT_CSS = """
    _Pager { overflow: hidden auto; scrollbar-size: 0 1; scrollbar-gutter: stable; }
    """

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[str] = []
        self._width = 0

    def fit(self) -> None:
        """Follow the width. Textual can miss the Resize of a widget that appears mid-scroll."""
        if (width := self.scrollable_content_region.width) not in (0, self._width):
            self._width = width
            self._lay_out()

    def page(self, direction: int) -> None:
        self.scroll_relative(y=direction * self.size.height, animate=False, immediate=True)

    def _lay_out(self) -> None:
        raise NotImplementedError

    def _set_rows(self, rows: list[str]) -> None:
        self._rows = rows
        self.virtual_size = Size(self._width, len(rows))
        self.refresh(layout=True)

    def _row(self, y: int) -> str:
        index = self.scroll_offset.y + y
        return self._rows[index] if index < len(self._rows) else ""


class Facts(_Pager):
    """A request's facts. A row counts as shown when it is painted, not when it is scrolled past."""

    def __init__(self) -> None:
        super().__init__()
        self._request: PermissionRequest | None = None
        self._unshown: set[int] = set()

    @property
    def unshown(self) -> int:
        return len(self._unshown) if self._rows else 1

    def show(self, request: PermissionRequest) -> None:
        self._request, self._rows = request, []
        self._lay_out()

    def can_page(self, direction: int) -> bool:
        if direction < 0:
            return self.scroll_y > 0
        return bool(self._unshown) or not self.is_vertical_scroll_end

    def page(self, direction: int) -> None:
        if direction > 0 and self._unshown:
            self.scroll_to(y=min(self._unshown), animate=False, immediate=True)
        else:
            super().page(direction)

    def render_line(self, y: int) -> Strip:
        self._unshown.discard(self.scroll_offset.y + y)
        row, style = self._row(y), self.rich_style
        label = Segment(row[:_LABEL_WIDTH], style + Style(dim=True))
        value, is_diff = row[_LABEL_WIDTH:], self._request and self._request.kind == "edit"
        colour = _DIFF_COLOURS.get(value[:1]) if is_diff else None
        return Strip([label, Segment(value, style + Style(color=colour))])

    def _lay_out(self) -> None:
        if self._request and self._width > _LABEL_WIDTH + 1:
            was_read = not self.unshown
            self._set_rows(list(_fact_rows(self._request, self._width - _LABEL_WIDTH)))
            self._unshown = set() if was_read else set(range(len(self._rows)))
            self.scroll_to(y=0, animate=False, immediate=True)


def _fact_rows(request: PermissionRequest, width: int) -> Iterator[str]:
    for label, value in question_facts(request):
        if value is not request.subject:  # In a command, each space and line break counts.
            value = textwrap.fill(printable(value), width, break_on_hyphens=False)
        for number, line in enumerate(value.split("\n")):
            for part, row in enumerate(rows(line, width)):
                margin = "  …" if part else "" if number else label
                yield f"{margin:<{_LABEL_WIDTH}}{row}"


class Handoff(_Pager):
    """The exact text of a handoff. A long one is broken into rows while its start is read."""

    def __init__(self) -> None:
        super().__init__()
        self._text = ""

    def show(self, text: str) -> None:
        self._text = text
        self._lay_out()

    def render_line(self, y: int) -> Strip:
        return Strip([Segment(self._row(y), self.rich_style)])

    def _lay_out(self) -> None:
        self._set_rows([])
        self.scroll_to(y=0, animate=False, immediate=True)
        if self._width:
            self.run_worker(self._fill, exclusive=True)

    async def _fill(self) -> None:
        remaining = rows(self._text, self._width)
        while batch := list(islice(remaining, _ROWS_AT_ONCE)):
            self._rows += batch
            self._set_rows(self._rows)
            await anyio.lowlevel.checkpoint()
