"""The input: a draft of several lines, its history, and the menu of completions."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from anyio import to_thread
from textual import events
from textual.content import Content
from textual.message import Message
from textual.widgets import Static, TextArea

from ...core.text import printable
from .completion import Completer, Completion, PathFinder, mention_at_end
from .draw import plain


class Composer(TextArea):
    DEFAULT_CSS = """
    Composer, Composer:focus {
        height: auto; max-height: 40vh; padding: 0 1; scrollbar-size-vertical: 1;
        border: round $primary 60%; background: $background;
    }
    """

    @dataclass
    class Submitted(Message):
        text: str

    class TakenBack(Message):
        pass

    def __init__(self) -> None:
        super().__init__(
            highlight_cursor_line=False,
            placeholder="A prompt, / for commands, @ for files, ! for your shell",
        )
        self.cursor_blink = False
        self.menu = Static(id="menu")
        self.menu_rows = 1
        self.completer = Completer()
        self.stored_prompts: Callable[[], list[str]] = list
        """Reads the prompts of the workspace's sessions, newest first."""
        self._own: list[str] = []
        """This session's input, with the commands and drafts that no log has."""
        self._past: list[str] = []
        """What Up goes through, newest first. It is read anew each time, as logs get erased."""
        self._recalled: int | None = None
        self._is_mentioning = self._is_listing = False
        self._put_aside = ""
        self._choice = 0

    def remember(self, text: str) -> None:
        if text and self._own[-1:] != [text]:
            self._own.append(text)

    def start_session(self) -> None:
        self._own, self._recalled = [], None

    async def earlier_input(self) -> list[str]:
        """All earlier input, newest first, each text once."""
        stored = await to_thread.run_sync(self.stored_prompts, abandon_on_cancel=True)
        return [*dict.fromkeys([*reversed(self._own), *stored])]

    def recall(self, text: str) -> None:
        """Put earlier input in the place of the draft, which Up can bring back."""
        self.discard()
        self._set(text)

    def give_back(self, text: str) -> None:
        """Return refused text to the draft, ahead of whatever was typed since."""
        self._set(f"{text}\n{self.text}" if self.text else text)

    def discard(self) -> None:
        self.remember(self.text)
        self._recalled = None
        self._set("")

    async def _on_key(self, event: events.Key) -> None:
        # Textual runs a binding later, by when the next keys of a burst are already in the draft.
        if event.key == "enter":
            event.stop().prevent_default()
            self._submit()
        elif event.key in ("ctrl+j", "shift+enter", "alt+enter"):
            event.stop().prevent_default()
            self.replace("\n", *self.selection, maintain_selection_offset=False)
        elif event.key == "tab" and (completions := self._completions()):
            event.stop().prevent_default()
            self._set(completions[self._choice % len(completions)].text)
        elif event.key in ("up", "down") and await self._step(event.key == "up"):
            event.stop().prevent_default()
        elif bindings := self._bindings.key_to_bindings.get(event.key):
            event.stop().prevent_default()
            await self.run_action(bindings[0].action)

    def on_text_area_changed(self) -> None:
        self._choice = 0
        self._show_menu()
        was_mentioning, self._is_mentioning = self._is_mentioning, bool(mention_at_end(self.text))
        if self._is_mentioning and not (was_mentioning or self._is_listing):
            self._is_listing = True
            self.run_worker(self._list_files)

    async def _list_files(self) -> None:
        """List the workspace again for each mention. Until that is done, the last list serves."""
        completer = self.completer
        completer.finder = await to_thread.run_sync(
            PathFinder.of, completer.workspace, abandon_on_cancel=True
        )
        self._is_listing = False
        self._show_menu()

    def _submit(self) -> None:
        completions, typed = self._completions(), self.text.lower()
        names = [each.text.rstrip() for each in completions]
        is_half_a_command = re.fullmatch(r"/\S*", typed) and typed not in names
        if completions and (self._choice or is_half_a_command):
            self._set(completions[self._choice % len(completions)].text)
        elif self.text.strip():
            self.post_message(self.Submitted(self.text))
            self.discard()

    async def _step(self, is_up: bool) -> bool:
        """Move through the menu or the history, if the arrow is not needed in the draft."""
        if completions := self._completions():
            self._choice = (self._choice + (-1 if is_up else 1)) % len(completions)
            self._show_menu()
            return True
        status = self.completer.status
        if is_up and not self.text and status and status.queued:
            self.post_message(self.TakenBack())
            return True
        rows, at = self.navigator, self.cursor_location
        is_at_edge = rows.is_first_wrapped_line(at) if is_up else rows.is_last_wrapped_line(at)
        return (is_at_edge or self._is_recalled()) and await self._step_in_history(is_up)

    async def _step_in_history(self, is_up: bool) -> bool:
        if self._recalled is None:
            self._past, self._put_aside = [*dict.fromkeys(reversed(self._own))], self.text
        index = (-1 if self._recalled is None else self._recalled) + (1 if is_up else -1)
        if index == len(self._past):  # Only now are the logs read.
            self._past = [*dict.fromkeys([*self._past, *await self.earlier_input()])]
        if not -1 <= index < len(self._past):
            return False
        self._recalled = index if index >= 0 else None
        self._set(self._put_aside if self._recalled is None else self._past[index])
        return True

    def _is_recalled(self) -> bool:
        """Whether the draft is from the history, and has not been touched."""
        return (
            self._recalled is not None
            and self.cursor_at_end_of_text
            and self.text == printable(self._past[self._recalled])
        )

    def _completions(self) -> list[Completion]:
        return [] if self._is_recalled() else self.completer.complete(self.text)

    def _show_menu(self) -> None:
        completions = self._completions()
        width = max((len(c.usage) for c in completions), default=0)
        lines = [
            plain(f"{c.usage:<{width}}  ", "bold $text-primary" if n == self._choice else "")
            + plain(c.description, "" if n == self._choice else "$text-muted")
            for n, c in enumerate(completions)
        ]
        first = max(self._choice - self.menu_rows + 1, 0)
        if lines or self.menu.display:
            self.menu.display = bool(lines)
            self.menu.update(Content("\n").join(lines[first : first + self.menu_rows]))

    def _set(self, text: str) -> None:
        self.replace(printable(text), (0, 0), self.document.end, maintain_selection_offset=False)
