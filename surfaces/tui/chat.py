"""The main screen: its layout, its keys and its status lines. The input always has the focus."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from time import monotonic
from typing import Final

from textual import events
from textual.actions import SkipAction
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Static

from ...core.summaries import sent_text
from ...core.text import counted, one_line
from ...events import Queued, Status
from .card import Card
from .composer import Composer
from .draw import plain
from .feed import Feed
from .transcript import Transcript

KEYS: Final = """\
Enter, Ctrl+J            Send, or steer the running turn; start a new line
Up, Down, Tab            Go through history; complete a command or @path
Ctrl+R                   Search earlier prompts
Esc; Esc twice           Cancel the turn; pick a turn to rewind
Ctrl+Y, Ctrl+N, Ctrl+T   Allow; deny; read a handoff's exact text
Ctrl+G, Ctrl+F           Allow for the session; deny, with draft as note
Ctrl+S                   Allow always in this project, and save that
Ctrl+L                   Send less of a handoff, or ask for advice only
PgUp, PgDn               Scroll
Shift+Tab, Tab, Ctrl+O   Select a call, diff or reasoning; fold it
Ctrl+C                   Copy, or clear the draft, or cancel
Ctrl+P; Ctrl+Q, /exit    Pick a session; quit"""

_YES_KEYS: Final = ("ctrl+y", "ctrl+g", "ctrl+s")
_NOTE_KEYS: Final = ("ctrl+f", "ctrl+b")
"""Either denies with a note. tmux keeps Ctrl+B for itself."""
_ANSWERS: Final = (*_YES_KEYS, "ctrl+n", *_NOTE_KEYS)
_EDITS: Final = ("enter", "backspace", "ctrl+j", "ctrl+k", "ctrl+u", "ctrl+w", "ctrl+z")
_AGAIN: Final = "Ctrl+C again quits."
_ESCAPE_AGAIN: Final = "Esc again picks a turn to rewind."
_FRAME_S: Final = 1 / 20
_SPINNER: Final = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FLASH_S: Final = 4
_QUEUE_LINES: Final = 3
_REVISION: Final = re.compile(r"@[0-9a-f]{40}$")
_GAP: Final = Content.styled(" · ", "$text-muted")


class Chat(Screen[None]):
    DEFAULT_CSS = """
    Chat { overflow: hidden; }
    Chat > #menu { display: none; padding: 0 2; background: $surface; text-wrap: nowrap; }
    Chat.asking > Composer { max-height: 5; }
    Chat.reading > Transcript { display: none; }
    """
    BINDINGS = [
        Binding("escape", "escape", priority=True),
        Binding("ctrl+c", "interrupt", priority=True),
        Binding("ctrl+d", "end_of_input", priority=True),
        Binding("ctrl+r", "app.search_history"),
        Binding("ctrl+p", "app.pick"),
        Binding("ctrl+t", "text"),
        Binding("ctrl+l", "app.trim"),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("up", "read('scroll_up')", priority=True),
        Binding("down", "read('scroll_down')", priority=True),
        Binding("home", "read('scroll_home')", priority=True),
        Binding("end", "read('scroll_end')", priority=True),
        Binding("shift+tab", "step(-1)"),
        Binding("tab", "step(1)"),
        Binding("ctrl+o", "fold"),
    ]

    app: App[None]

    class Cancelled(Message):
        pass

    class RewindWanted(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.feed = Feed()
        self.transcript = Transcript()
        self.card = Card()
        self.composer = Composer()
        self.activity = ActivityLine()
        self._queue, self._status = QueueLines(), StatusLine()
        self._remembered = 0

    def compose(self) -> ComposeResult:
        yield from (self.transcript, self.card, self._queue, self.activity)
        yield from (self.composer.menu, self.composer, self._status)

    def on_mount(self) -> None:
        self.composer.focus()
        self.set_interval(_FRAME_S, self._draw)

    def on_screen_resume(self) -> None:
        self._draw()  # The question may have been trimmed meanwhile.
        self.card.stir()

    def start(self) -> Feed:
        self.feed, self._remembered = Feed(), 0
        self.composer.start_session()
        return self.feed

    def screen_input(self, event: events.Event) -> bool:
        """See each key and paste in the order typed, before any widget. True if it is used up."""
        if not isinstance(event, events.Key | events.Paste) or not self.is_active:
            return False
        if isinstance(event, events.Key) and event.key in _ANSWERS:
            note = self.composer.text if event.key in _NOTE_KEYS else ""
            lasts = {"always": event.key == "ctrl+g", "in_project": event.key == "ctrl+s"}
            if self.card.answer(event.key in _YES_KEYS, event.time, note=note, **lasts) and note:
                self.composer.discard()
            return True
        if isinstance(event, events.Paste) or event.is_printable or event.key in _EDITS:
            self.card.stir()
            self.activity.withdraw(_ESCAPE_AGAIN)
        return False

    def action_escape(self) -> None:
        if self.card.reading:
            self.card.toggle_text()
        elif self.feed.busy:
            self.post_message(self.Cancelled())
        elif self.activity.withdraw(_ESCAPE_AGAIN):
            self.post_message(self.RewindWanted())
        elif self.feed.turns and not self.feed.ended:
            self.activity.flash(_ESCAPE_AGAIN)

    def action_interrupt(self) -> None:
        if selected := self.get_selected_text() or self.composer.selected_text:
            self.app.copy_to_clipboard(selected)
            self.clear_selection()
        elif self.composer.text:
            self.composer.discard()
        elif self.feed.busy:
            self.post_message(self.Cancelled())
        elif self.activity.withdraw(_AGAIN):
            self.app.exit()
        else:
            self.activity.flash(_AGAIN)

    def action_end_of_input(self) -> None:
        if self.composer.text or self.feed.busy:
            raise SkipAction
        self.app.exit()

    def action_text(self) -> None:
        self.card.toggle_text()

    def action_page(self, direction: int) -> None:
        card = self.card
        if card.reading:
            card.handoff.page(direction)
        elif card.question and card.facts.can_page(direction):
            card.facts.page(direction)
        else:
            self.transcript.page(direction)

    def action_read(self, scroll: str) -> None:
        if not self.card.reading:
            raise SkipAction
        getattr(self.card.handoff, scroll)(animate=False)

    def action_step(self, direction: int) -> None:
        self.transcript.step(direction)

    def action_fold(self) -> None:
        self.transcript.toggle()

    def _draw(self) -> None:
        feed = self.feed
        if feed.status is None and not feed.ended:
            return  # History is still arriving.
        for prompt in feed.prompts[self._remembered :]:
            self.composer.remember(prompt)
        self._remembered = len(feed.prompts)
        while feed.returned:
            self.composer.give_back(feed.returned.pop())
        self.composer.completer.status = feed.status
        self._queue.show(feed.status.queued if feed.status else ())
        self.composer.menu_rows = 2 if feed.questions else 6
        self.transcript.show(feed)
        self.card.show(feed.questions.values())
        self.set_class(bool(feed.questions), "asking")
        self.set_class(self.card.reading, "reading")
        self.activity.show(feed)
        self._status.show(feed.status, self.size.width)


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

    def withdraw(self, text: str) -> bool:
        """Stop flashing a text, and tell whether it was showing."""
        if is_showing := self._flash[0] == text and monotonic() < self._flash[1]:
            self._flash = "", 0.0
        return is_showing

    def show(self, feed: Feed) -> None:
        now = monotonic()
        if feed.questions or not feed.busy:
            self._idle_at = now
        if now < self._flash[1]:
            line = plain(self._flash[0], "$text-warning")
        elif feed.ended:
            line = plain("/new starts a session · Ctrl+P sessions · Ctrl+Q quit")
        elif feed.questions:
            line = plain("Waiting for your answer · Ctrl+F deny, with draft as note · Esc cancel")
        elif feed.busy:
            spinner = plain(_SPINNER[int(now * 10) % len(_SPINNER)], "$text-primary")
            doing = f" {one_line(feed.activity, 52)} ({now - self._idle_at:.0f}s) · Esc cancel"
            line = spinner + plain(doing)
        else:
            line = plain("Enter send · Ctrl+J new line · Ctrl+R history · Ctrl+P sessions · /exit")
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
    """The bottom line, on where data goes. It takes a second row sooner than leave a fact out."""

    DEFAULT_CSS = "StatusLine { dock: bottom; height: auto; padding: 0 1; background: $panel; }"

    def __init__(self) -> None:
        super().__init__()
        self._shown: tuple[Status, int] | None = None

    def show(self, status: Status | None, screen_width: int) -> None:
        width = screen_width - self.styles.padding.width
        if status is None or (status, width) == self._shown:
            return
        self._shown = status, width
        first, *rest = _status_parts(status)
        lines = [first]
        for part in rest:
            if (longer := lines[-1] + _GAP + part).cell_length <= width:
                lines[-1] = longer
            else:
                lines.append(part)
        self.update(Content("\n").join(lines))


def _status_parts(status: Status) -> Iterator[Content]:
    place, colour = ("cloud", "warning") if status.off_machine else ("local", "success")
    badge = plain(f" {place} ", f"bold $text-{colour} on ${colour}-muted")
    yield badge + plain(" agent: ") + plain(status.agent, "bold")
    if status.model:
        yield plain(one_line(_REVISION.sub("", PurePath(status.model).name), 28))
    if status.tokens and status.window:
        share = status.tokens / status.window
        style = "$text-warning" if share > 0.7 else ""
        yield plain(f"{share:.0%} of {status.window / 1000:.0f}k", style)
    elif status.tokens:
        yield plain(f"{status.tokens:,} tokens")
    if status.tokens and status.cached_share is not None:
        yield plain(f"{status.cached_share:.0%} cached")
    if status.mode != "edit":
        yield plain(f"{status.mode} mode", "bold $text-primary")
    terms = {a: "" if by == "approval" else by for a, by in status.grants.items()} | status.narrow
    grants = ", ".join(f"{agent} ({how})" if how else agent for agent, how in terms.items())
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
