"""The oldest open question, on a card above the input.

The card never takes the focus, so all typing goes to the draft. It takes an answer only after a
still moment: a new question, typing, a paste and an answer that came too early each start that
moment again. So a key meant for the last question, a key that is held down and a control character
in an unmarked paste all do nothing. Allow also waits until every row of the facts has been shown.
"""

from collections.abc import Collection
from dataclasses import dataclass
from time import monotonic
from typing import Final

from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.events import Click
from textual.message import Message
from textual.widgets import Static

from ...core.text import counted
from ...core.wording import offered, question_title
from ...events import Answer, Question
from .draw import plain
from .pagers import Facts, Handoff

STILL_S = 0.7
"""Longer than a keyboard waits before it repeats a key."""


class Card(VerticalGroup):
    ALLOW_SELECT = False
    DEFAULT_CSS = """
    Card {
        display: none; border: round $warning; padding-left: 1;
        border-title-color: $text-warning; border-title-style: bold;
    }
    Card > Facts { height: auto; max-height: 50vh; background: $background; }
    Card > Handoff { display: none; height: 1fr; background: $background; }
    Card.reading { height: 1fr; }
    Card.reading > Facts { display: none; }
    Card.reading > Handoff { display: block; }
    Card > HorizontalGroup { margin-top: 1; }
    Card Static { width: auto; margin-right: 1; padding: 0 1; background: $panel; }
    Card #deny { background: $error-muted; color: $text-error; text-style: bold; }
    Card #allow, Card #always {
        background: $success-muted; color: $text-success; text-style: bold;
    }
    Card #deny.off, Card #allow.off, Card #always.off {
        background: $surface; color: $text-muted; text-style: none;
    }
    """

    @dataclass
    class Answered(Message):
        answer: Answer

    def __init__(self) -> None:
        super().__init__()
        self.question: Question | None = None
        self.facts = Facts()
        self.handoff = Handoff()
        self._stirred = 0.0
        self._keys: Final = {
            name: Static(id=name) for name in ("deny", "allow", "always", "text", "less")
        }

    def compose(self) -> ComposeResult:
        yield self.facts
        yield self.handoff
        yield HorizontalGroup(*self._keys.values())

    @property
    def reading(self) -> bool:
        return self.has_class("reading")

    def show(self, queue: Collection[Question]) -> None:
        question = next(iter(queue), None)
        if question is not self.question:
            self.question = question
            self.display = question is not None
            self.remove_class("reading")
            self.handoff.show("")
            self.stir()
            if question:
                self.border_title = plain(question_title(question.request))
                self.facts.show(question.request)
        if question:
            self.facts.fit()
            self.handoff.fit()
            self._show_keys(question, waiting=len(queue) - 1)

    def stir(self) -> None:
        self._stirred = monotonic()

    def answer(
        self, approve: bool, pressed: float, *, always: bool = False, note: str = ""
    ) -> bool:
        """`pressed` is when the key went down, which on a busy machine is well before now."""
        question = self.question
        if pressed < self._stirred + STILL_S:
            self.stir()
            return False
        if (
            not question
            or (approve and self.facts.unshown)
            or (always and not question.request.scopes)
        ):
            return False
        answer = Answer(question.request.request, approve, question.choice, always, note)
        self.post_message(self.Answered(answer))
        self.stir()
        return True

    def toggle_text(self) -> None:
        if self.question and self.question.preview:
            self.toggle_class("reading")
            self.handoff.show(self.question.preview if self.reading else "")

    async def on_click(self, click: Click) -> None:
        if click.button != 1 or click.widget not in self._keys.values():
            return
        if click.widget is self._keys["text"]:
            self.toggle_text()
        elif click.widget is self._keys["less"]:
            await self.run_action("app.trim")
        else:
            is_always = click.widget is self._keys["always"]
            self.answer(click.widget is not self._keys["deny"], click.time, always=is_always)

    def _show_keys(self, question: Question, waiting: int) -> None:
        still, unshown = monotonic() >= self._stirred + STILL_S, self.facts.unshown
        if not still:
            allow = "Ctrl+Y wait…"
        elif not unshown:
            allow = "Ctrl+Y Allow"
        elif self.reading:
            allow = "Go back to read the facts"
        else:
            allow = f"PgDn to read the rest ({counted(unshown, 'row')})"
        self._label("deny", "Ctrl+N Deny" if still else "Ctrl+N wait", on=still)
        self._label("allow", allow, on=still and not unshown)
        self._label("text", "Ctrl+T Back" if self.reading else "Ctrl+T Exact text", on=True)
        self._label("always", "Ctrl+G Always", on=still and not unshown)
        self._keys["always"].display = bool(question.request.scopes)
        self._label("less", "Ctrl+L Send less", on=True)
        self._keys["text"].display = self._keys["less"].display = bool(question.preview)
        offers = () if question.choice.is_narrow else question.offers
        smaller = " · ".join(offered(offer) for offer in offers if not offer.choice.once)
        subtitle = f"{waiting} more waiting" if waiting else smaller and f"Ctrl+L: {smaller}"
        if (self.border_subtitle or "") != subtitle:
            self.border_subtitle = subtitle

    def _label(self, name: str, text: str, *, on: bool) -> None:
        key = self._keys[name]
        key.set_class(not on, "off")
        if key.content != text:
            key.update(text)
