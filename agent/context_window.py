"""Keeping a conversation within a budget of tokens, by rule and with no model. No I/O.

Each cut makes the server read the whole prompt again, so a cut frees half the budget and the next
is far off. The rule runs after every entry, so a later turn that adds the same entries comes to
the same cuts, and starts with what the server has already read.
"""

import math
import string
from typing import Final

from msgspec.structs import replace

from ..core.handoff.brief import entry_text
from ..core.text import clip
from ..events import Asked, Entry, Used

ELIDED: Final = "[Left out to save room. Call the tool again if you need it.]"
_FRAMING_TOKENS: Final = 8
_STRIDE: Final = 256
_SHORTEST_RESULT_BYTES: Final = 500


def tokens_in(text: str) -> int:
    """An estimate: four bytes to the token, except that most models spend one on each digit."""
    digits = sum(map(text.count, string.digits))
    return (len(text.encode(errors="replace")) + 3 * digits) // 4


def _cost(entry: Entry) -> int:
    if isinstance(entry, Used):
        return tokens_in(entry.tool + entry.arguments + entry.output) + 2 * _FRAMING_TOKENS
    return tokens_in(entry_text(entry)) + _FRAMING_TOKENS


def within_reach(history: tuple[Entry, ...], budget: float) -> tuple[Entry, ...]:
    """The history without the old turns that would be cut anyway, so that they cost no time.

    Its start moves in large steps, since a new start makes for other cuts.
    """
    start, room = len(history), max(budget, 0)
    while start and room >= 0:
        start -= 1
        entry = history[start]
        room -= _FRAMING_TOKENS if isinstance(entry, Used) else _cost(entry)
    start -= start % _STRIDE
    while start and not isinstance(history[start], Asked):
        start -= 1
    return history[start:]


class Memory:
    """The entries a model is told, cut to a budget. The task, steers and latest entry stay."""

    def __init__(self, budget: float = math.inf) -> None:
        self.entries: list[Entry] = []
        self.tokens = 0
        self.freed = 0
        """The tokens that all cuts so far have taken out."""
        self._budget = budget
        self.steers: list[Asked] = []
        """The messages that the person has added since the task."""
        self._task = 0

    def add(self, entry: Entry, *, is_task: bool = False) -> None:
        if is_task:
            self._task = len(self.entries)
        self.entries.append(entry)
        self.tokens += _cost(entry)
        self.keep_to(self._budget)

    def keep_to(self, budget: float) -> None:
        self._budget = budget
        if self.tokens <= budget:
            return
        before, target = self.tokens, budget / 2
        self._elide_results(target)
        self._drop_turns(target)
        if self.tokens > budget:
            self._drop_steps(target)
        if self.tokens > budget:
            self._clip_latest(budget)
        self.freed += before - self.tokens

    def _elide_results(self, target: float) -> None:
        for at, entry in enumerate(self.entries[:-1]):
            if self.tokens > target and isinstance(entry, Used) and len(entry.output) > len(ELIDED):
                self.entries[at] = replace(entry, output=ELIDED)
                self.tokens -= _cost(entry) - _cost(self.entries[at])

    def _drop_turns(self, target: float) -> None:
        end = 0
        while end < self._task and (
            self.tokens > target or (end and not isinstance(self.entries[end], Asked))
        ):
            self.tokens -= _cost(self.entries[end])
            end += 1
        del self.entries[:end]
        self._task -= end

    def _drop_steps(self, target: float) -> None:
        at = self._task + 1
        while self.tokens > target and at + 1 < len(self.entries):
            if self.entries[at] in self.steers:
                at += 1
            else:
                self.tokens -= _cost(self.entries.pop(at))

    def _clip_latest(self, budget: float) -> None:
        if isinstance(latest := self.entries[-1], Used):
            share = 1 - (self.tokens - budget) / max(1, tokens_in(latest.output))
            limit = max(_SHORTEST_RESULT_BYTES, int(len(latest.output) * share))
            self.entries[-1] = replace(latest, output=clip(latest.output, limit))
            self.tokens -= _cost(latest) - _cost(self.entries[-1])
