"""An attempt's conversation as its local model was sent it, with all that sayso added.

A later turn gives that model the same bytes, so that its server need not read them again. No other
agent is told this form.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from ... import events as ev
from ...events import Asked, Entry, Said, Used


class Prompted(Asked, frozen=True):
    """A message in the user's role that is more, or other, than a person's prompt."""

    kind: Literal["task", "steer", "note"]
    """A prompt with its files and check; a person's words in mid-turn; or sayso's own."""
    words: str = ""
    """Of a task, the part that the person wrote."""


class Reasoned(Used, frozen=True):
    """The first call of a reply, with the reasoning that came before it."""

    reasoning: str = ""


class SentEntries(Struct):
    """The fold of one try's events into the entries that its model was sent."""

    after_prompt: str = ""
    steps: list[Entry] = []
    reasoning: str = ""
    """The latest reply's reasoning, until its first call takes it."""

    def apply(self, event: ev.Event | ev.Unknown) -> None:
        match event:
            case ev.ModelTold(kind="task"):
                self.after_prompt = event.text
            case ev.ModelTold(text=text):
                # It is logged with the reply to it, and so after a steer that was sent behind it.
                at = len(self.steps)
                while at and is_kind(self.steps[at - 1], "steer"):
                    at -= 1
                self.steps.insert(
                    at, Prompted(text, "note") if event.kind == "note" else Said(text)
                )
            case ev.Replied(text=text):
                self.reasoning = event.reasoning
                self.steps += [Said(text)] if text.strip() else []
            case ev.Steered(text=text):
                self.steps.append(Prompted(text, "steer"))
            case ev.TryRolledBack():
                self.after_prompt = self.reasoning = ""
                self.steps = [step for step in self.steps if is_kind(step, "steer")]
            case _:
                pass

    def add_call(self, used: Used) -> None:
        self.steps.append(
            Reasoned(**asdict(used), reasoning=self.reasoning) if self.reasoning else used
        )
        self.reasoning = ""

    def entries(self, prompt: str) -> tuple[Entry, ...]:
        return task_entry(prompt + self.after_prompt, prompt), *self.steps


def task_entry(text: str, prompt: str) -> Asked:
    return Asked(text) if text == prompt else Prompted(text, "task", prompt)


def is_kind(entry: Entry, *kinds: str) -> bool:
    return isinstance(entry, Prompted) and entry.kind in kinds


def added_chars(entry: Entry) -> int:
    """The size of the text that an entry has in this form alone."""
    if isinstance(entry, Prompted):
        return len(entry.text)
    return len(entry.reasoning) if isinstance(entry, Reasoned) else 0
