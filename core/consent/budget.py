"""A budget: so many bytes, from some folders, that may go to an adviser with no new question.

It counts whole requests as they leave, so a text that is repeated counts each time.
"""

from collections.abc import Iterable
from typing import Final

import msgspec

from ... import events as ev
from ...events.values import WHOLE_PROJECT
from ..handoff.brief import Handoff
from ..text import size_text

USUAL_BYTES: Final = 20_000


def usual_folders(quoted: Iterable[str]) -> tuple[str, ...]:
    """The folders of the files that a question quotes. One at the top stands for itself."""
    places = {path[: path.rfind("/") + 1] or path for path in quoted}
    folders = tuple(each for each in places if each.endswith("/"))
    outermost = (p for p in places if not any(p != f and p.startswith(f) for f in folders))
    return tuple(sorted(outermost)) if folders else (WHOLE_PROJECT,)


class OpenBudget(msgspec.Struct):
    """What is left of a budget."""

    request: str
    left: int
    folders: tuple[str, ...]
    is_paying: bool = False
    """Whether the running round goes on this budget, and not on a yes of its own."""
    text_bytes: int = 0
    added_bytes: int = 0
    """What the adviser's program was seen to add to a text, as it will to the next."""

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.EgressStarted) and event.leg:
            self.is_paying, self.text_bytes = event.on_budget, event.bytes
        elif isinstance(event, ev.RequestSent):
            self.added_bytes = max(self.added_bytes, event.bytes - self.text_bytes)
        elif isinstance(event, ev.AttemptFinished):
            self.is_paying = False
        self.left -= self._cost(event)

    def affords(self, events: Iterable[ev.Event]) -> bool:
        return sum(map(self._cost, events)) <= self.left

    def objection(self, handoff: Handoff, new_files: Iterable[str]) -> str:
        """Why a round's text needs a question, if it does."""
        if outside := [path for path in new_files if not self._holds(path)]:
            return f"The budget does not cover {', '.join(outside)}."
        size = max(handoff.size, len(msgspec.json.encode(handoff.text))) + self.added_bytes
        return f"Only {size_text(self.left)} of the budget is left." if size > self.left else ""

    def _holds(self, path: str) -> bool:
        folders = tuple(each for each in self.folders if each.endswith("/"))
        return WHOLE_PROJECT in folders or path in self.folders or path.startswith(folders)

    def _cost(self, event: ev.Event) -> int:
        match event:
            case ev.RequestSent() | ev.TunnelSent() | ev.EgressContinued() if self.is_paying:
                return event.bytes
            case ev.EgressStarted(on_budget=True, measured=False):
                return event.bytes
            case _:
                return 0
