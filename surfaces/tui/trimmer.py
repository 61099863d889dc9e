"""Choosing how much of a handoff to send. Only the card answers the question."""

from collections.abc import Callable
from functools import partial

import anyio
from msgspec.structs import replace
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import OptionList, Static, TextArea

from ...core.text import printable, size_text
from ...core.words.wording import offered, size_of
from ...events import Choice, Question, SaysoError
from ...session.surface import Link
from .. import choices
from .draw import plain
from .feed import Feed

_CHOOSING = "↑↓ move · Space choose · Esc back to the question"
_EDITING = "Esc done"


class Trimmer(Screen[None]):
    DEFAULT_CSS = """
    Trimmer > Static { padding: 0 2; }
    Trimmer > OptionList, Trimmer > TextArea {
        height: 1fr; max-height: 100%; padding: 0 1; background: $background;
        scrollbar-size-vertical: 1;
    }
    Trimmer > OptionList { text-wrap: nowrap; text-overflow: ellipsis; }
    Trimmer > TextArea, Trimmer.editing > OptionList { display: none; }
    Trimmer.editing > TextArea { display: block; }
    """
    BINDINGS = [
        Binding("escape,ctrl+l", "back", priority=True),
        Binding("space", "choose"),
    ]

    app: App[None]

    def __init__(self, link: Link, feed: Feed, question: Question) -> None:
        super().__init__()
        self._link, self._feed, self._question = link, feed, question
        self._title, self._hint = Static(), Static()
        self._list, self._editor = OptionList(), TextArea(highlight_cursor_line=False)
        self._steps: list[Callable[[Choice], Choice] | None] = []
        """What each row of the list does to the choice. A row with None opens the editor."""
        self._paths: dict[str, None] = {}
        """The files that have been ticked at some time, each of which keeps its row."""
        self._in_order = anyio.Lock()

    def compose(self) -> ComposeResult:
        yield from (self._title, self._list, self._editor, self._hint)

    def on_mount(self) -> None:
        self._list.focus()
        self._show()
        self.set_interval(0.1, self._leave_if_closed)

    def on_option_list_option_selected(self, selected: OptionList.OptionSelected) -> None:
        step = self._steps[selected.option_index]
        self.run_worker(partial(self._choose, step) if step else self._edit)

    def on_text_area_changed(self) -> None:
        if self.has_class("editing"):
            self._head(size_text(len(self._editor.text.encode(errors="replace"))), _EDITING)

    def action_choose(self) -> None:
        self._list.action_select()

    def action_back(self) -> None:
        self.run_worker(self._back)

    async def _back(self) -> None:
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

    async def _choose(self, step: Callable[[Choice], Choice]) -> bool:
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

    def _show(self) -> None:
        question, choice = self._question, self._question.choice
        rows: list[tuple[str, Callable[[Choice], Choice] | None]] = []
        for offer in question.offers:
            step = partial(choices.with_offer, offered=offer.choice)
            if offer.choice.once:
                whole = partial(choices.with_offer, offered=Choice())
                rows.append((f"{_dot(choice.send == 'conversation')} The conversation", whole))
                rows.append((f"{_tick(question.request.once)} This turn only", step))
            else:
                rows.append((f"{_dot(choice.send == offer.choice.send)} {offered(offer)}", step))
        self._paths |= dict.fromkeys(choice.only)
        for path in self._paths if choice.only else ():
            label = f"{_tick(path in choice.only)} May see: {path}"
            rows.append((label, lambda _, path=path: choices.with_files(self._question, path)))
        for part in question.parts:
            label = f"{_tick(part.id not in choice.without)} {part.label}"
            rows.append((label, lambda choice, part=part: choices.with_toggled(choice, part)))
        rows.append((f"{_tick(choice.text is not None)} Edit the text", None))
        rows.append(("    Start again", lambda _: Choice()))
        at = min(self._list.highlighted or 0, len(rows) - 1)
        self._steps = [step for _, step in rows]
        self._list.set_options(plain(label) for label, _ in rows)
        self._list.highlighted = at
        self._head(size_of(question.request), _CHOOSING)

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
