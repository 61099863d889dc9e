"""The two lines that are always there: what the turn is doing, and where data goes."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from time import monotonic
from typing import Final

from textual.content import Content
from textual.widgets import Static

from ...core.summaries import sent_text
from ...core.text import counted, one_line
from ...events import Queued, Status
from .draw import plain
from .feed import Feed

_SPINNER: Final = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FLASH_S: Final = 4
_QUEUE_LINES: Final = 3
_GAP: Final = Content.styled(" · ", "$text-muted")


class ActivityLine(Static):
    DEFAULT_CSS = """
    ActivityLine {
        height: 1; padding: 0 2; color: $text-muted; text-wrap: nowrap; text-overflow: ellipsis;
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self._idle_at = monotonic()
        self._flash = "", 0.0

    def flash(self, text: str) -> None:
        self._flash = text, monotonic() + _FLASH_S

    def is_flashing(self, text: str) -> bool:
        return self._flash[0] == text and monotonic() < self._flash[1]

    def show(self, feed: Feed) -> None:
        now = monotonic()
        if feed.questions or not feed.busy:
            self._idle_at = now
        if now < self._flash[1]:
            line = plain(self._flash[0], "$text-warning")
        elif feed.ended:
            line = plain("/new starts a session · Ctrl+R sessions · Ctrl+Q quit")
        elif feed.questions:
            line = plain("Waiting for your answer · Ctrl+B deny, with draft as note · Esc cancel")
        elif feed.busy:
            spinner = plain(_SPINNER[int(now * 10) % len(_SPINNER)], "$text-primary")
            doing = f" {one_line(feed.activity, 52)} ({now - self._idle_at:.0f}s) · Esc cancel"
            line = spinner + plain(doing)
        else:
            line = plain("Enter send · Ctrl+J new line · Ctrl+R sessions · Ctrl+Q quit")
        if self.content != line:
            self.update(line, layout=False)


class QueueLines(Static):
    DEFAULT_CSS = """
    QueueLines {
        display: none; height: auto; padding: 0 2; color: $text-muted;
        text-wrap: nowrap; text-overflow: ellipsis;
    }
    """

    def show(self, queued: Sequence[Queued]) -> None:
        lines = [f"Queued: {one_line(each.text, 200)}" for each in queued[-_QUEUE_LINES:]]
        text = plain("\n".join([*lines, f"{len(queued)} waiting · ↑ takes the last back"]))
        self.display = bool(queued)
        if queued and self.content != text:
            self.update(text)


class StatusLine(Static):
    """Takes a second row sooner than leave anything out."""

    DEFAULT_CSS = "StatusLine { dock: bottom; height: auto; padding: 0 1; background: $panel; }"

    def __init__(self) -> None:
        super().__init__()
        self._shown: tuple[Status, int] | None = None

    def show(self, status: Status | None, screen_width: int) -> None:
        width = screen_width - self.styles.padding.width
        if status is None or (status, width) == self._shown:
            return
        self._shown = status, width
        first, *rest = _parts(status)
        lines = [first]
        for part in rest:
            if (longer := lines[-1] + _GAP + part).cell_length <= width:
                lines[-1] = longer
            else:
                lines.append(part)
        self.update(Content("\n").join(lines))


def _parts(status: Status) -> Iterator[Content]:
    place, colour = ("cloud", "warning") if status.off_machine else ("local", "success")
    badge = plain(f" {place} ", f"bold $text-{colour} on ${colour}-muted")
    yield badge + plain(" agent: ") + plain(status.agent, "bold")
    if status.model:
        yield plain(one_line(PurePath(status.model).name, 28))
    if status.tokens and status.window:
        share = status.tokens / status.window
        yield plain(f"{share:.0%} of {status.window / 1000:.0f}k", "$text-warning" * (share > 0.7))
    elif status.tokens:
        yield plain(f"{status.tokens:,} tokens")
    if status.mode != "edit":
        yield plain(f"{status.mode} mode", "bold $text-primary")
    grants = ", ".join(
        agent if authority == "approval" else f"{agent} (config)"
        for agent, authority in status.grants.items()
    )
    yield plain(f"grants: {grants or 'none'}", "$text-warning" if grants else "")
    yield plain(f"{sent_text(status)} sent", "$text-warning" if status.bytes_sent else "")
    if status.jobs:
        yield plain(counted(status.jobs, "job"))
    for surface in status.offline:
        yield plain(f"{surface.capitalize()} offline", "$text-error")
    if status.local_only:
        yield plain("local-only", "$text-success")
    for label, value in (
        ("pin", status.pin or status.pinned_agent),
        ("task", status.task),
        ("check", status.check),
    ):
        if value:
            yield plain(f"{label}: {one_line(value, 24)}")
