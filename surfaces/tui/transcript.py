"""The scrolling conversation. Widgets are costly, so only the end of the feed has any."""

from collections.abc import Callable
from time import monotonic
from typing import Final, assert_never

import msgspec
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.events import Click
from textual.geometry import Size
from textual.widget import Widget
from textual.widgets import Static

from ...core.text import counted, one_line
from ...core.words.narration import narrate
from ...events import Status, ToolStatus
from . import draw
from .draw import plain
from .feed import CallItem, DiffItem, Feed, Item, Notice, PromptItem, ReasoningItem, ReplyItem, Tone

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
"""Drawing a streamed reply gets one part in this many of the time, so it cannot slow typing."""

PAGE: Final = 40


class ItemWidget(Widget):
    """One item of the feed, drawn once for each width and change, however often it is laid out."""

    DEFAULT_CSS = """
    ItemWidget { height: auto; padding: 0 2; }
    ItemWidget.prompt {
        margin: 1 0; padding: 0 1; border-left: outer $primary; background: $surface;
    }
    ItemWidget.reply { margin: 1 0; }
    ItemWidget.rewound { text-opacity: 45%; }
    ItemWidget.prompt.rewound { border-left: outer $panel; }
    ItemWidget.selected { background: $primary 20%; }
    """

    def __init__(self, item: Item, feed: Feed) -> None:
        super().__init__(classes=type(item).__name__.removesuffix("Item").lower())
        self.item, self._feed = item, feed
        self.is_open = (
            isinstance(item, DiffItem) and item.change.diff.count("\n") <= _OPEN_DIFF_LINES
        )
        self.is_open |= isinstance(item, CallItem) and item.is_own
        self._mark_if_rewound()
        self._drawn: tuple[int, Content] | None = None
        self._rests_until = 0.0

    @property
    def folds(self) -> bool:
        if isinstance(self.item, Notice):
            return bool(self.item.detail)
        return not isinstance(self.item, PromptItem | ReplyItem)

    @property
    def is_rested(self) -> bool:
        return monotonic() >= self._rests_until

    def toggle(self) -> None:
        self.is_open = not self.is_open
        self.redraw()

    def redraw(self) -> None:
        self._drawn = None
        self._mark_if_rewound()
        self.refresh(layout=True)

    def _mark_if_rewound(self) -> None:
        if self.item in self._feed.rewound and not self.has_class("rewound"):
            self.add_class("rewound")
            self.is_open = False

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
            case PromptItem(text, ran=True) if item in self._feed.rewound:
                return draw.excerpt(text, "strike") + plain("\nRewound. No model is told of it.")
            case PromptItem(text, ran):
                hint = "" if ran else "\nThis did not run. ↑ brings it back."
                return draw.excerpt(text, "bold") + plain(hint, "$text-muted")
            case ReplyItem(text):
                return draw.markdown(text, width)
            case ReasoningItem(text):
                head = plain(f"Reasoning, {counted(len(text.split()), 'word')}", "$text-muted")
                return self._fold(head, lambda: draw.excerpt(text, "italic $text-muted"))
            case CallItem(end=None, so_far=so_far) if so_far and not self.is_open:
                lines = so_far.splitlines()[-_LIVE_LINES:]
                tail = "".join(f"\n  {one_line(line, width - 2)}" for line in lines)
                return self._fold(_call_head(item, width), Content) + plain(tail, "$text-muted")
            case CallItem():
                return self._fold(_call_head(item, width), lambda: _call_body(item))
            case DiffItem(change):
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


def _call_head(call: CallItem, width: int) -> Content:
    name = one_line(call.start.tool or call.start.kind, 30)
    result = _RESULTS[call.end.status] if call.end else ("…", "$text-muted")
    room = max(width - len(name) - len(result[0]) - 4, 8)
    # A tool with no main argument has them all for its subject, as JSON.
    main = "" if _fields_of(call.start.subject) == _arguments(call) else call.start.subject
    parts = plain(one_line(main, room)), plain(_other_arguments(call), "$text-muted")
    subject = Content(" ").join([part for part in parts if part]).truncate(room, ellipsis=True)
    return Content(" ").join([plain(name, "$text-primary"), subject, Content.styled(*result)])


def _arguments(call: CallItem) -> dict[str, str]:
    given = _fields_of(call.start.arguments)
    return {"arguments": call.start.arguments} if given is None else given


def _fields_of(json: str) -> dict[str, str] | None:
    """The fields of a JSON object: text as it is, and all else as JSON."""
    try:
        given = msgspec.json.decode(json, type=dict[str, object])
    except msgspec.DecodeError:
        return None
    return {
        name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for name, value in given.items()
    }


def _other_arguments(call: CallItem) -> str:
    """The arguments that the subject does not show, on one line. An edit's are in its diff."""
    given = {} if call.start.kind == "edit" else _arguments(call)
    others = (name for name, value in given.items() if value != call.start.subject)
    return " ".join(f"{one_line(name, 30)}={one_line(given[name], 60)}" for name in others)


def _call_body(call: CallItem) -> Content:
    given = "\n".join(f"{name}: {value}" for name, value in _arguments(call).items())
    parts = (
        draw.excerpt(given, "$text-muted"),
        draw.excerpt(call.end.output if call.end else call.so_far),
    )
    return Content("\n").join([part for part in parts if part])


def _diff_head(diff: DiffItem) -> Content:
    signs = [line[:1] for line in diff.change.diff.split("\n") if line[:4] not in ("--- ", "+++ ")]
    return Content.assemble(
        plain(one_line(narrate(diff.change), 200)),
        (f" +{signs.count('+')}", "$text-success"),
        (f" -{signs.count('-')}", "$text-error"),
    )


class _Earlier(Static):
    ALLOW_SELECT = False

    def on_click(self) -> None:
        self.query_ancestor(Transcript).load_earlier()


class Transcript(VerticalScroll, can_focus=False):
    DEFAULT_CSS = """
    Transcript { height: 1fr; scrollbar-size-vertical: 1; scrollbar-gutter: stable; }
    Transcript > #welcome { padding: 1 2; }
    Transcript > _Earlier { color: $text-muted; text-align: center; }
    """

    def __init__(self) -> None:
        super().__init__()
        self._feed = Feed()
        self._first = 0
        self._widgets: list[ItemWidget] = []
        self._selected: ItemWidget | None = None
        self._greeted: Status | None = None
        self._welcome = Static(id="welcome")
        self._earlier = _Earlier()

    def compose(self) -> ComposeResult:
        yield self._welcome
        yield self._earlier

    def show(self, feed: Feed) -> None:
        if feed is not self._feed:
            self._drop(len(self._widgets))
            self._feed, self._first = feed, 0
            self.anchor()
        # Nothing is taken from under a person who has scrolled up to read it.
        may_drop = self.is_vertical_scroll_end or not self._widgets
        if may_drop and len(feed.items) - self._first > max(2 * PAGE, len(self._widgets)):
            first = len(feed.items) - PAGE
            self._drop(first - self._first)
            self._first = first
        stale = [widget for widget in self._widgets if widget.item in feed.changed]
        feed.changed.clear()
        for widget in stale:
            if widget.is_rested:
                widget.redraw()
            else:
                feed.changed.add(widget.item)
        unshown = feed.items[self._first + len(self._widgets) :]
        if new := [ItemWidget(item, feed) for item in unshown]:
            self._widgets += new
            self.mount_all(new)
        self._show_top()

    def page(self, direction: int) -> None:
        if direction < 0 and self.scroll_y == 0:
            self.load_earlier()
        else:
            rows = direction * max(self.size.height - 1, 1)
            self.scroll_relative(y=rows, animate=False, immediate=True)

    def load_earlier(self) -> None:
        first = max(self._first - PAGE, 0)
        earlier = self._feed.items[first : self._first]
        if widgets := [ItemWidget(item, self._feed) for item in earlier]:
            self.release_anchor()
            self.mount_all(widgets, after=self._earlier)
            self.call_after_refresh(self._reveal, widgets[-1])
            self._first, self._widgets = first, widgets + self._widgets
            self._show_top()

    def follow(self) -> None:
        self._select(None)
        self.anchor()
        self.scroll_end(animate=False)

    def step(self, direction: int) -> None:
        """Select the next fold up or down. Below the last, there is no selection."""
        stops = [*(widget for widget in self._widgets if widget.folds), None]
        index = stops.index(self._selected) + direction
        if 0 <= index < len(stops):
            if widget := stops[index]:
                self._select(widget)
                self._reveal(widget)
            else:
                self.follow()

    def toggle(self) -> None:
        """Fold or unfold the selection, or else the latest fold."""
        if widget := self._selected or next((b for b in reversed(self._widgets) if b.folds), None):
            widget.toggle()
            if self._selected:
                self.call_after_refresh(self._reveal, widget)

    def _reveal(self, widget: ItemWidget) -> None:
        self.scroll_to_widget(widget, animate=False)

    def _select(self, widget: ItemWidget | None) -> None:
        self._selected = widget
        for other in self._widgets:
            other.set_class(other is widget, "selected")

    def _drop(self, count: int) -> None:
        dropped, self._widgets = self._widgets[:count], self._widgets[count:]
        if self._selected in dropped:
            self._selected = None
        self.remove_children(dropped)

    def _show_top(self) -> None:
        status = self._feed.status
        self._welcome.display = self._feed.is_fresh
        if status and status is not self._greeted and self._welcome.display:
            self._greeted = status
            self._welcome.update(_welcome(status))
        self._earlier.display = self._first > 0
        label = f"{counted(self._first, 'earlier item')}. PgUp or a click loads more."
        if self._earlier.content != label:
            self._earlier.update(label)


def _welcome(status: Status) -> Content:
    where = "off this machine" if status.off_machine else "on this machine"
    lines = [f"Prompts go to {status.agent}, {where}."]
    if status.local_only:
        lines.append("This session is local-only. Nothing can leave this machine.")
    if status.asks_about_claude:
        lines.append("Claude will be asked about before anything is sent to it.")
    lines += [f"{agent} has a grant, and is used without a question." for agent in status.grants]
    return Content.assemble(
        ("sayso\n\n", "bold $text-primary"),
        plain("\n".join(lines)),
        ("\n\nType a prompt, or / for commands. /help lists the keys too.", "$text-muted"),
    )
