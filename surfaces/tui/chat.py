"""The main screen: its layout and its keys. The input has the focus from first to last."""

from typing import Final

from textual import events
from textual.actions import SkipAction
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.message import Message
from textual.screen import Screen

from .bars import ActivityLine, QueueLines, StatusLine
from .card import Card
from .composer import Composer
from .feed import Feed
from .transcript import Transcript

KEYS: Final = """\
Enter, Ctrl+J            Send, or steer the running turn; start a new line
Up, Down, Tab            Go through history; complete a command or @path
Esc                      Cancel the turn
Ctrl+Y, Ctrl+N, Ctrl+T   Allow; deny; read a handoff's exact text
Ctrl+G, Ctrl+B           Allow for the session; deny, with draft as note
Ctrl+L                   Send less of a handoff, or ask for advice only
PgUp, PgDn               Scroll
Shift+Tab, Tab, Ctrl+O   Select a call, diff or reasoning; fold it
Ctrl+C                   Copy, or clear the draft, or cancel
Ctrl+R, Ctrl+Q           Pick a session; quit"""

_ANSWERS: Final = {"ctrl+y": True, "ctrl+g": True, "ctrl+n": False, "ctrl+b": False}
_EDITS: Final = ("enter", "backspace", "ctrl+j", "ctrl+k", "ctrl+u", "ctrl+w", "ctrl+z")
_AGAIN: Final = "Ctrl+C again quits."
_FRAME_S: Final = 1 / 20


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
        Binding("ctrl+r", "app.pick"),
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
        return self.feed

    def screen_input(self, event: events.Event) -> bool:
        """See each key and paste in the order typed, before any widget. True if it is used up."""
        if not isinstance(event, events.Key | events.Paste) or not self.is_active:
            return False
        if isinstance(event, events.Key) and event.key in _ANSWERS:
            note = self.composer.text if event.key == "ctrl+b" else ""
            always = event.key == "ctrl+g"
            if self.card.answer(_ANSWERS[event.key], event.time, always=always, note=note) and note:
                self.composer.discard()
            return True
        if isinstance(event, events.Paste) or event.is_printable or event.key in _EDITS:
            self.card.stir()
        return False

    def action_escape(self) -> None:
        if self.card.reading:
            self.card.toggle_text()
        elif self.feed.busy:
            self.post_message(self.Cancelled())

    def action_interrupt(self) -> None:
        if selected := self.get_selected_text() or self.composer.selected_text:
            self.app.copy_to_clipboard(selected)
            self.clear_selection()
        elif self.composer.text:
            self.composer.discard()
        elif self.feed.busy:
            self.post_message(self.Cancelled())
        elif self.activity.is_flashing(_AGAIN):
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
