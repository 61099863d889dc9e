"""The input: a draft of several lines, its history, and the menu of completions."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Final

from msgspec import Struct
from textual import events
from textual.content import Content
from textual.message import Message
from textual.widgets import Static, TextArea

from ...core.text import printable
from ...events import Status
from ..slash import COMMANDS, Slash
from .draw import plain

_TYPED: Final = re.compile(r"/([\w-]*)(?: +(\S*))?")
_MENTION: Final = re.compile(r"(?<!\S)@((?:[^\s/]+/)*)([^\s/]*)\Z")
_MAX_ENTRIES: Final = 5_000


class Completion(Struct, frozen=True):
    text: str
    usage: str
    description: str = ""


class Completer(Struct):
    workspace: Path = Path()
    status: Status | None = None
    models: tuple[str, ...] = ()

    def complete(self, draft: str) -> list[Completion]:
        if mention := _MENTION.search(draft, max(len(draft) - 1000, 0)):
            return self._paths(draft[: mention.start()], mention[1], mention[2])
        if not (typed := _TYPED.fullmatch(draft)):
            return []
        name, argument = typed[1].lower(), typed[2]
        if argument is None:
            return [each for each in self._commands() if each.text.startswith(f"/{name}")]
        choices = self._choices(COMMANDS[name]) if name in COMMANDS else []
        return [
            Completion(f"/{name} {c}", c) for c in choices if c.lower().startswith(argument.lower())
        ]

    def _commands(self) -> list[Completion]:
        own = self.status.commands if self.status else {}
        found = [
            Completion(f"/{n} " if c.argument else f"/{n}", f"/{n} {c.argument}", c.description)
            for n, c in COMMANDS.items()
        ]
        return found + [Completion(f"/{n} ", f"/{n}", own[n]) for n in own if n not in COMMANDS]

    def _choices(self, command: Slash) -> list[str]:
        """The completions of a command's argument: its usage's own words, or the known names."""
        choices: list[str] = []
        for word in command.argument.partition(" ")[0].strip("[]").split("|"):
            if word.islower():
                choices.append(word)
            elif word == "MODEL":
                choices += self.models
            elif self.status and word == "AGENT":
                choices += self.status.agents
            elif self.status and command.name == "task":
                choices += self.status.tasks
        return list(dict.fromkeys(choices))

    def _paths(self, before: str, folder: str, start: str) -> list[Completion]:
        names: list[str] = []
        with suppress(OSError, ValueError), os.scandir(self.workspace / folder) as entries:
            names += (f"{e.name}/" if e.is_dir() else e.name for e in islice(entries, _MAX_ENTRIES))
        shown = (
            name for name in sorted(names) if start or not name.startswith((".", "__pycache__"))
        )
        paths = (folder + name for name in shown if name.lower().startswith(start.lower()))
        return [Completion(before + _mention(path), path) for path in paths if path.isprintable()]


def _mention(path: str) -> str:
    if " " in path:
        return f'@"{path}" '
    return f"@{path}" if path.endswith("/") else f"@{path} "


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
        self._past: list[str] = []
        self._recalled: int | None = None
        self._put_aside = ""
        self._choice = 0

    def remember(self, text: str) -> None:
        if text and self._past[-1:] != [text]:
            self._past.append(text)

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
        elif bindings := self._bindings.key_to_bindings.get(event.key):
            event.stop().prevent_default()
            await self.run_action(bindings[0].action)

    def on_text_area_changed(self) -> None:
        self._choice = 0
        self._show_menu()

    def action_cursor_up(self, select: bool = False) -> None:
        if select or not self._step(-1, self.navigator.is_first_wrapped_line(self.cursor_location)):
            super().action_cursor_up(select)

    def action_cursor_down(self, select: bool = False) -> None:
        if select or not self._step(1, self.navigator.is_last_wrapped_line(self.cursor_location)):
            super().action_cursor_down(select)

    def _submit(self) -> None:
        completions, typed = self._completions(), self.text.lower()
        names = [each.text.rstrip() for each in completions]
        is_half_a_command = re.fullmatch(r"/\S*", typed) and typed not in names
        if completions and (self._choice or is_half_a_command):
            self._set(completions[self._choice % len(completions)].text)
        elif self.text.strip():
            self.post_message(self.Submitted(self.text))
            self.discard()

    def _step(self, direction: int, at_edge: bool) -> bool:
        """Move through the menu or the history, if the arrow is not needed in the draft."""
        if completions := self._completions():
            self._choice = (self._choice + direction) % len(completions)
            self._show_menu()
            return True
        status = self.completer.status
        if direction < 0 and not self.text and status and status.queued:
            self.post_message(self.TakenBack())
            return True
        index = (len(self._past) if self._recalled is None else self._recalled) + direction
        if not (at_edge or self._is_recalled()) or not 0 <= index <= len(self._past):
            return False
        if self._recalled is None:
            self._put_aside = self.text
        self._recalled = index if index < len(self._past) else None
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
