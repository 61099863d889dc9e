"""The scrolling conversation. Widgets are costly, so only the end of the feed has any."""

from typing import Final

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from ...core.text import counted
from ...events import Status
from .blocks import Block
from .draw import plain
from .feed import Feed

PAGE: Final = 40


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
        self._blocks: list[Block] = []
        self._selected: Block | None = None
        self._greeted: Status | None = None
        self._welcome = Static(id="welcome")
        self._earlier = _Earlier()

    def compose(self) -> ComposeResult:
        yield self._welcome
        yield self._earlier

    def show(self, feed: Feed) -> None:
        if feed is not self._feed:
            self._drop(len(self._blocks))
            self._feed, self._first = feed, 0
            self.anchor()
        # Nothing is taken from under a person who has scrolled up to read it.
        may_drop = self.is_vertical_scroll_end or not self._blocks
        if may_drop and len(feed.items) - self._first > max(2 * PAGE, len(self._blocks)):
            first = len(feed.items) - PAGE
            self._drop(first - self._first)
            self._first = first
        stale = [block for block in self._blocks if block.item in feed.changed]
        feed.changed.clear()
        for block in stale:
            if block.is_rested:
                block.redraw()
            else:
                feed.changed.add(block.item)
        if new := [Block(item) for item in feed.items[self._first + len(self._blocks) :]]:
            self._blocks += new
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
        if blocks := [Block(item) for item in self._feed.items[first : self._first]]:
            self.release_anchor()
            self.mount_all(blocks, after=self._earlier)
            self.call_after_refresh(self._reveal, blocks[-1])
            self._first, self._blocks = first, blocks + self._blocks
            self._show_top()

    def follow(self) -> None:
        self._select(None)
        self.anchor()
        self.scroll_end(animate=False)

    def step(self, direction: int) -> None:
        """Select the next fold up or down. Below the last, there is no selection."""
        stops = [*(block for block in self._blocks if block.folds), None]
        index = stops.index(self._selected) + direction
        if 0 <= index < len(stops):
            if block := stops[index]:
                self._select(block)
                self._reveal(block)
            else:
                self.follow()

    def toggle(self) -> None:
        """Fold or unfold the selection, or else the latest fold."""
        if block := self._selected or next((b for b in reversed(self._blocks) if b.folds), None):
            block.toggle()
            if self._selected:
                self.call_after_refresh(self._reveal, block)

    def _reveal(self, block: Block) -> None:
        self.scroll_to_widget(block, animate=False)

    def _select(self, block: Block | None) -> None:
        self._selected = block
        for other in self._blocks:
            other.set_class(other is block, "selected")

    def _drop(self, count: int) -> None:
        dropped, self._blocks = self._blocks[:count], self._blocks[count:]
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
