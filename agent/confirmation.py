"""The questions that settle what a model meant, where the form of its reply does not. No I/O.

Each is asked aside from the conversation, and offers two fixed words. Only the first of them, and
nothing beside it, is a yes. So a model that repeats itself, or says that it is done, confirms
nothing.
"""

from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from ..core.text import clip, one_line
from .parsing.reply import ModelCall

_PROMPT_BYTES: Final = 600
_DECORATION: Final = " \n.!*`'\""


class Confirmation(Struct, frozen=True):
    """A question with two one-word answers, put to the model aside from the conversation."""

    text: str
    yes: str
    no: str

    @property
    def grammar(self) -> str:
        return f'root ::= "{self.yes}" | "{self.no}"'

    def read(self, answer: str) -> bool | None:
        """Whether the model's answer is a yes, or None if it is neither of the two words."""
        return {self.yes: True, self.no: False}.get(answer.strip(_DECORATION).upper())


def of_edit(prompt: str) -> Confirmation:
    """Ask whether shown code is an edit. The prompt is repeated, as a model heeds the last."""
    text = (
        f"No file has changed yet. The user wrote:\n{clip(prompt, _PROMPT_BYTES)}\n\n"
        "Reply with one word: APPLY if the user told you to change or create a file, "
        "or SHOW if the user only wanted an answer."
    )
    return Confirmation(text, "APPLY", "SHOW")


def of_rename(prompt: str) -> Confirmation:
    """Ask whether a function of a new name replaces its lookalike, or is added beside it."""
    text = (
        "Your code has a function that is like an existing one but for its name. "
        f"The user wrote:\n{clip(prompt, _PROMPT_BYTES)}\n\n"
        "Reply with one word: RENAME if it replaces the existing one, or ADD if both should exist."
    )
    return Confirmation(text, "RENAME", "ADD")


def of_calls(calls: Sequence[ModelCall]) -> Confirmation:
    """Ask whether tool calls written as text were meant to run, or were examples."""
    listed = "\n".join(one_line(f"{call.name} {call.arguments}") for call in calls)
    text = (
        f"This was in your reply, and has not been run:\n{listed}\n\n"
        "Reply with one word: RUN if you meant it to be run now, "
        "or SHOW if it was an example or a quotation."
    )
    return Confirmation(text, "RUN", "SHOW")
