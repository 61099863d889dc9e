"""The oldest open question, on a card above the input.

The card never takes the focus, so all typing goes to the draft. It takes an answer only after a
still moment: a new question, typing, a paste and an answer that came too early each start that
moment again. So a key meant for the last question, a key that is held down and a control character
in an unmarked paste all do nothing. Allow also waits until every row of the facts has been shown.
"""

import textwrap
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from time import monotonic
from typing import Final

import anyio.lowlevel
from rich.segment import Segment
from rich.style import Style
from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.events import Click
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Static

from ...core.text import counted, printable
from ...core.words.wording import offered, question_facts, question_title
from ...events import Answer, PermissionRequest, Question
from .draw import plain, rows

_LABEL_WIDTH: Final = 13
_ROWS_AT_ONCE: Final = 500
_DIFF_COLOURS: Final = {"+": "#73c991", "-": "#f07178"}
STILL_S = 0.7
"""The pause before a card takes an answer: longer than a keyboard waits to repeat a key."""


class Card(VerticalGroup):
    ALLOW_SELECT = False
    DEFAULT_CSS = """
    Card {
        display: none; border: round $warning; padding-left: 1;
        border-title-color: $text-warning; border-title-style: bold;
    }
    Card > FactsPager { height: auto; max-height: 50vh; background: $background; }
    Card > HandoffPager { display: none; height: 1fr; background: $background; }
    Card.reading { height: 1fr; }
    Card.reading > FactsPager { display: none; }
    Card.reading > HandoffPager { display: block; }
    Card > HorizontalGroup { margin-top: 1; }
    Card Static { width: auto; margin-right: 1; padding: 0 1; background: $panel; }
    Card #deny { background: $error-muted; color: $text-error; text-style: bold; }
    Card #allow, Card #always, Card #project {
        background: $success-muted; color: $text-success; text-style: bold;
    }
    Card #deny.off, Card #allow.off, Card #always.off, Card #project.off {
        background: $surface; color: $text-muted; text-style: none;
    }
    """

    @dataclass
    class Answered(Message):
        answer: Answer

    def __init__(self) -> None:
        super().__init__()
        self.question: Question | None = None
        self.facts = FactsPager()
        self.handoff = HandoffPager()
        self._stirred = 0.0
        self._keys: Final = {
            name: Static(id=name) for name in ("deny", "allow", "always", "project", "text", "less")
        }

    def compose(self) -> ComposeResult:
        yield self.facts
        yield self.handoff
        yield HorizontalGroup(*self._keys.values())

    @property
    def reading(self) -> bool:
        return self.has_class("reading")

    def show(self, queue: Collection[Question]) -> None:
        question = next(iter(queue), None)
        if question is not self.question:
            self.question = question
            self.display = question is not None
            self.remove_class("reading")
            self.handoff.show("")
            self.stir()
            if question:
                self.border_title = plain(question_title(question.request))
                self.facts.show(question.request)
        if question:
            self.facts.fit()
            self.handoff.fit()
            self._show_keys(question, waiting=len(queue) - 1)

    def stir(self) -> None:
        """Start again the still moment that must pass before an answer is taken."""
        self._stirred = monotonic()

    def answer(
        self,
        approve: bool,
        pressed: float,
        *,
        always: bool = False,
        in_project: bool = False,
        note: str = "",
    ) -> bool:
        """Answer the question, if the card was still when the key went down at `pressed`."""
        question = self.question
        if pressed < self._stirred + STILL_S:
            self.stir()
            return False
        if (
            not question
            or (approve and self.facts.unshown)
            or (always and not question.request.scopes)
            or (in_project and not question.request.project)
        ):
            return False
        request = question.request.request
        answer = Answer(request, approve, question.choice, always, note, in_project=in_project)
        self.post_message(self.Answered(answer))
        self.stir()
        return True

    def toggle_text(self) -> None:
        if self.question and self.question.preview:
            self.toggle_class("reading")
            self.handoff.show(self.question.preview if self.reading else "")

    async def on_click(self, click: Click) -> None:
        if click.button != 1 or click.widget not in self._keys.values():
            return
        if click.widget is self._keys["text"]:
            self.toggle_text()
        elif click.widget is self._keys["less"]:
            await self.run_action("app.trim")
        else:
            key = click.widget and click.widget.id
            self.answer(
                key != "deny", click.time, always=key == "always", in_project=key == "project"
            )

    def _show_keys(self, question: Question, waiting: int) -> None:
        still, unshown = monotonic() >= self._stirred + STILL_S, self.facts.unshown
        if not still:
            allow = "Ctrl+Y wait…"
        elif not unshown:
            allow = "Ctrl+Y Allow"
        elif self.reading:
            allow = "Go back to read the facts"
        else:
            allow = f"PgDn to read the rest ({counted(unshown, 'row')})"
        self._label("deny", "Ctrl+N Deny" if still else "Ctrl+N wait", on=still)
        self._label("allow", allow, on=still and not unshown)
        self._label("text", "Ctrl+T Back" if self.reading else "Ctrl+T Exact text", on=True)
        self._label("always", "Ctrl+G Always", on=still and not unshown)
        self._keys["always"].display = bool(question.request.scopes)
        self._label("project", "Ctrl+S In project", on=still and not unshown)
        self._keys["project"].display = bool(question.request.project) and not unshown
        self._label("less", "Ctrl+L Send less", on=True)
        self._keys["text"].display = self._keys["less"].display = bool(question.preview)
        offers = () if question.choice.is_narrow else question.offers
        smaller = " · ".join(offered(offer) for offer in offers if not offer.choice.once)
        subtitle = f"{waiting} more waiting" if waiting else smaller and f"Ctrl+L: {smaller}"
        if (self.border_subtitle or "") != subtitle:
            self.border_subtitle = subtitle

    def _label(self, name: str, text: str, *, on: bool) -> None:
        key = self._keys[name]
        key.set_class(not on, "off")
        if key.content != text:
            key.update(text)


class _Pager(ScrollView, can_focus=False):
    DEFAULT_CSS = """
    _Pager { overflow: hidden auto; scrollbar-size: 0 1; scrollbar-gutter: stable; }
    """

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[str] = []
        self._width = 0

    def fit(self) -> None:
        """Lay the rows out for a new width. Textual can miss a Resize in mid-scroll."""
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


class FactsPager(_Pager):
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


class HandoffPager(_Pager):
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
