"""The widget for each kind of item in the feed."""

import json
from collections.abc import Callable
from time import monotonic
from typing import Final, assert_never

from textual.content import Content
from textual.events import Click
from textual.geometry import Size
from textual.widget import Widget

from ...core.narration import narrate
from ...core.text import counted, one_line
from ...events import ToolStatus
from . import draw
from .feed import Call, Diff, Item, Notice, Prompt, Reasoning, Reply, Tone

_TONES: Final[dict[Tone, str]] = {
    "plain": "",
    "quiet": "$text-muted",
    "good": "$text-success",
    "warning": "$text-warning",
    "error": "$text-error",
}
_RESULTS: Final[dict[ToolStatus, tuple[str, str]]] = {
    "ok": ("✓", "$text-success"),
    "failed": ("failed", "$text-error"),
    "denied": ("denied", "$text-warning"),
    "unknown": ("outcome unknown", "$text-warning"),
}
_OPEN_DIFF_LINES: Final = 40
_LIVE_LINES: Final = 5
_REST: Final = 8
"""A reply that streams gets one part in this many of the time, so a long one cannot slow typing."""


class Block(Widget):
    """Draws its item once for each width and each change, however often the screen is laid out."""

    DEFAULT_CSS = """
    Block { height: auto; padding: 0 2; }
    Block.prompt { margin: 1 0; padding: 0 1; border-left: outer $primary; background: $surface; }
    Block.reply { margin: 1 0; }
    Block.selected { background: $primary 20%; }
    """

    def __init__(self, item: Item) -> None:
        super().__init__(classes=type(item).__name__.lower())
        self.item = item
        self.is_open = isinstance(item, Diff) and item.change.diff.count("\n") <= _OPEN_DIFF_LINES
        self.is_open |= isinstance(item, Call) and item.is_own
        self._drawn: tuple[int, Content] | None = None
        self._rests_until = 0.0

    @property
    def folds(self) -> bool:
        item = self.item
        return (
            bool(item.detail) if isinstance(item, Notice) else not isinstance(item, Prompt | Reply)
        )

    @property
    def is_rested(self) -> bool:
        return monotonic() >= self._rests_until

    def toggle(self) -> None:
        self.is_open = not self.is_open
        self.redraw()

    def redraw(self) -> None:
        self._drawn = None
        self.refresh(layout=True)

    def on_click(self, _: Click) -> None:
        if self.folds and not self.screen.get_selected_text():
            self.toggle()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return self._content(width).get_height(self.styles.get_rules(), width) if width else 0

    def render(self) -> Content:
        return self._content(self.content_size.width)

    def _content(self, width: int) -> Content:
        if self._drawn is None or self._drawn[0] != width:
            began = monotonic()
            self._drawn = width, self._draw(width)
            self._rests_until = began + (monotonic() - began) * _REST
        return self._drawn[1]

    def _draw(self, width: int) -> Content:
        match item := self.item:
            case Prompt(text, ran):
                hint = "" if ran else "\nThis did not run. ↑ brings it back."
                return draw.excerpt(text, "bold") + draw.plain(hint, "$text-muted")
            case Reply(text):
                return draw.markdown(text, width)
            case Reasoning(text):
                head = draw.plain(f"Reasoning, {counted(len(text.split()), 'word')}", "$text-muted")
                return self._fold(head, lambda: draw.excerpt(text, "italic $text-muted"))
            case Call(end=None, so_far=so_far) if so_far and not self.is_open:
                lines = (
                    f"\n  {one_line(line, width - 2)}"
                    for line in so_far.splitlines()[-_LIVE_LINES:]
                )
                return self._fold(_call_head(item, width), Content) + draw.plain(
                    "".join(lines), "$text-muted"
                )
            case Call():
                return self._fold(_call_head(item, width), lambda: _call_body(item))
            case Diff(change):
                return self._fold(_diff_head(item), lambda: draw.diff(change.diff))
            case Notice(text, tone, detail):
                head = draw.excerpt(text, _TONES[tone])
                return self._fold(head, lambda: draw.excerpt(detail)) if detail else head
            case _:
                assert_never(item)

    def _fold(self, head: Content, body: Callable[[], Content]) -> Content:
        if not self.is_open:
            return Content.assemble(("▸ ", "$text-muted"), head)
        lines = (Content("  ") + line for line in body().split("\n", allow_blank=True))
        return Content("\n").join([Content.assemble(("▾ ", "$text-muted"), head), *lines])


def _call_head(call: Call, width: int) -> Content:
    name = one_line(call.start.tool or call.start.kind, 30)
    result = _RESULTS[call.end.status] if call.end else ("…", "$text-muted")
    room = max(width - len(name) - len(result[0]) - 4, 8)
    subject = draw.plain(one_line(call.start.subject, room)).truncate(room, ellipsis=True)
    return Content(" ").join([draw.plain(name, "$text-primary"), subject, Content.styled(*result)])


def _call_body(call: Call) -> Content:
    arguments: dict[str, object] = json.loads(call.start.arguments)
    given = "\n".join(f"{name}: {value}" for name, value in arguments.items())
    parts = (
        draw.excerpt(given, "$text-muted"),
        draw.excerpt(call.end.output if call.end else call.so_far),
    )
    return Content("\n").join([part for part in parts if part])


def _diff_head(diff: Diff) -> Content:
    signs = [line[:1] for line in diff.change.diff.split("\n") if line[:4] not in ("--- ", "+++ ")]
    return Content.assemble(
        draw.plain(one_line(narrate(diff.change), 200)),
        (f" +{signs.count('+')}", "$text-success"),
        (f" -{signs.count('-')}", "$text-error"),
    )
