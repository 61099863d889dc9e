"""Choosing how much of a handoff to send. Only the card answers the question."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

import anyio
from msgspec.structs import replace
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import Input, OptionList, Static, TextArea

from ...core.text import counted, printable, size_text
from ...core.words.wording import offered, size_of
from ...events import Choice, Question, SaysoError
from ...events.values import WHOLE_PROJECT
from ...session.surface import Link
from .. import choices
from .choosers import PathChooser
from .draw import plain
from .feed import Feed

_CHOOSING = "↑↓ move · Space choose · Esc back to the question"
_EDITING = "Esc done"
_SIZING = "A size, as in 8000 or 30k · Enter set · Esc leave it"

_Change: TypeAlias = Callable[[Choice], Choice]
_Step: TypeAlias = _Change | Literal["edit", "file", "folder", "size"]
"""What a row does to the choice, or what it has the person type."""


class Trimmer(Screen[None]):
    DEFAULT_CSS = """
    Trimmer > Static { padding: 0 2; }
    Trimmer > OptionList, Trimmer > TextArea {
        height: 1fr; max-height: 100%; padding: 0 1; background: $background;
        scrollbar-size-vertical: 1;
    }
    Trimmer > OptionList { text-wrap: nowrap; text-overflow: ellipsis; }
    Trimmer > TextArea, Trimmer.editing > OptionList { display: none; }
    Trimmer.editing > TextArea, Trimmer.sizing > Input { display: block; }
    Trimmer > Input { display: none; }
    """
    BINDINGS = [
        Binding("escape,ctrl+l", "back", priority=True),
        Binding("space", "choose"),
    ]

    app: App[None]

    def __init__(self, link: Link, feed: Feed, question: Question, workspace: Path) -> None:
        super().__init__()
        self._link, self._feed, self._question = link, feed, question
        self._title, self._hint = Static(), Static()
        self._list, self._editor = OptionList(), TextArea(highlight_cursor_line=False)
        self._workspace, self._size_input = workspace, Input()
        self._steps: list[_Step] = []
        self._files: dict[str, str] = {}
        self._folders: dict[str, None] = {}
        """With `_files`, all that has been ticked at some time, each of which keeps its row."""
        self._in_order = anyio.Lock()

    def compose(self) -> ComposeResult:
        yield from (self._title, self._list, self._editor, self._size_input, self._hint)

    def on_mount(self) -> None:
        self._list.focus()
        self._show()
        self.set_interval(0.1, self._leave_if_closed)

    def on_option_list_option_selected(self, selected: OptionList.OptionSelected) -> None:
        match step := self._steps[selected.option_index]:
            case "edit":
                self.run_worker(self._edit)
            case "file":
                self._search("Add a file or a folder that it may see", self._with_file)
            case "folder":
                self._search("Add a folder or a file to the budget", choices.with_folder)
            case "size":
                self.add_class("sizing")
                self._size_input.value = ""
                self._size_input.focus()
                self._head(size_of(self._question.request), _SIZING)
            case _:
                self.run_worker(partial(self._choose, step))

    async def on_input_submitted(self, typed: Input.Submitted) -> None:
        if await self._choose(lambda choice: choices.with_budget(choice, typed.value)):
            self._stop_sizing()

    def _stop_sizing(self) -> None:
        self.remove_class("sizing")
        self._list.focus()
        self._show()

    def _search(self, heading: str, toggle: Callable[[Choice, str], Choice]) -> None:
        def add(path: str, choice: Choice) -> Choice:
            return choice if path in (choice.folders or choice.only) else toggle(choice, path)

        def picked(path: str | None) -> None:
            if path:
                self.run_worker(partial(self._choose, partial(add, path)))

        self.app.push_screen(PathChooser(heading, self._workspace), picked)

    def _with_file(self, _: Choice, path: str) -> Choice:
        return choices.with_files(self._question, path)

    def on_text_area_changed(self) -> None:
        if self.has_class("editing"):
            self._head(size_text(len(self._editor.text.encode(errors="replace"))), _EDITING)

    def action_choose(self) -> None:
        self._list.action_select()

    def action_back(self) -> None:
        self.run_worker(self._back)

    async def _back(self) -> None:
        if self.has_class("sizing"):
            self._stop_sizing()
            return
        if not self.has_class("editing"):
            async with self._in_order:  # The card must not show a choice that is about to change.
                if self.is_active:
                    self.dismiss()
            return
        shown = replace(self._question, editable=printable(self._question.editable))
        if await self._choose(lambda _: choices.with_text(shown, self._editor.text)):
            self.remove_class("editing")
            self._list.focus()

    async def _edit(self) -> None:
        if await self._choose(lambda choice: choice):
            self.add_class("editing")
            self._editor.text = printable(self._question.editable)
            self._editor.focus()

    async def _choose(self, step: _Change) -> bool:
        async with self._in_order:
            try:
                choice = step(self._question.choice)
                self._question = await choices.revised(self._link, self._question, choice)
            except SaysoError as error:
                self._hint.update(plain(str(error), "$text-error"))
                return False
            self._feed.revise(self._question)
            self._show()
            return True

    def _rows(self) -> Iterator[tuple[str, _Step]]:
        question, choice = self._question, self._question.choice
        for offer in choices.smallest_first(question.offers):
            step = partial(choices.with_offer, offered=offer.choice)
            if offer.choice.once:
                whole = partial(choices.with_offer, offered=Choice())
                yield f"{_dot(choice.send == 'conversation')} The conversation", whole
                yield f"{_tick(question.request.once)} This turn only", step
            elif offer.choice.budget:
                yield f"{_tick(bool(choice.budget))} A budget, for what it asks to see", step
                yield from self._budget_rows() if choice.budget else ()
            elif offer.only and choice.send == "files":
                yield f"{_dot(True)} Only these files", step
            else:
                yield f"{_dot(choice.send == offer.choice.send)} {offered(offer)}", step
            yield from self._file_rows() if offer.only and choice.send == "files" else ()
        if question.request.view and not any(offer.only for offer in question.offers):
            yield from self._file_rows()
        for part in question.parts:
            label = f"{_tick(part.id not in choice.without)} {part.label}"
            yield label, lambda choice, part=part: choices.with_toggled(choice, part)
        yield f"{_tick(choice.text is not None)} Edit the text", "edit"
        yield "    Start again", lambda _: Choice()

    def _file_rows(self) -> Iterator[tuple[str, _Step]]:
        only = self._question.choice.only
        self._files = choices.file_rows(self._question, self._files)
        for path, label in self._files.items():
            yield f"    {_tick(path in only)} {label}", partial(self._with_file, path=path)
        yield "        Add a file…" if only else "    Only some files…", "file"

    def _budget_rows(self) -> Iterator[tuple[str, _Step]]:
        choice = self._question.choice
        yield f"        Up to {size_text(choice.budget)}…", "size"
        self._folders |= dict.fromkeys(choice.folders)
        for path in self._folders:
            name = "the whole project" if path == WHOLE_PROJECT else path
            label = f"    {_tick(path in choice.folders)} From {name}"
            yield label, partial(choices.with_folder, path=path)
        yield "        Add a folder…", "folder"

    def _show(self) -> None:
        question, rows = self._question, [*self._rows()]
        at = min(self._list.highlighted or 0, len(rows) - 1)
        self._steps = [step for _, step in rows]
        self._list.set_options(plain(label) for label, _ in rows)
        self._list.highlighted = at
        size = size_of(question.request)
        if view := question.request.view:
            size += f" · can read {counted(view.files, 'file')}, {size_text(view.size)}"
        self._head(size, _CHOOSING)

    def _head(self, size: str, hint: str) -> None:
        to = plain(f"To {self._question.request.agent}: ", "bold $text-primary")
        self._title.update(to + plain(size, "bold"))
        self._hint.update(plain(hint, "$text-muted"))

    def _leave_if_closed(self) -> None:
        if self._question.request.request not in self._feed.questions and self.is_active:
            self.dismiss()


def _dot(is_on: bool) -> str:
    return "(•)" if is_on else "( )"


def _tick(is_on: bool) -> str:
    return "[x]" if is_on else "[ ]"
