"""Keeping a conversation within a budget of tokens, by rule and with no model. No I/O.

Each cut makes the server read the whole prompt again, so a cut frees half the budget and the next
is far off. The rule runs after every entry, so a later turn that adds the same entries comes to
the same cuts, and starts with what the server has already read.

What can be had again goes first: the payloads of tool calls, and then the calls. The dialogue is
cut only if it alone nearly fills the budget. Loaded instructions and the latest plan outlast it.
"""

import math
import string
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Final

import msgspec
from msgspec.structs import replace

from ..core.handoff.brief import INSTRUCTIONS_FROM, entry_text
from ..core.state.as_sent import Prompted, is_kind
from ..core.text import clip
from ..events import Asked, Entry, Said, Used

ELIDED: Final = "[This result is left out to save room.]"
_ARGUMENTS_ELIDED: Final = "[The call was made in full. Left out of it here, to save room: {}.]"
_SHOWN_ELIDED: Final = "[What was shown with this message is left out to save room.]"
_DROPPED: Final = "[To save room, this conversation leaves out its oldest {}.]"
_CALLS: Final = "tool calls"
_REPLIES: Final = "replies"
_MESSAGES: Final = "messages from the user"
_PLAN_TOOL: Final = "plan"
_LONGEST_ARGUMENT_BYTES: Final = 300
_SHORT_REPLY_BYTES: Final = 1_000
_CROWDED: Final = 0.75
"""The share of the budget above which a cut has freed too little, and goes on to the dialogue."""
_OVERFULL: Final = 1.2
"""The share of the budget above which a request leaves no room for a reply."""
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


def _instructions_in(entry: Entry) -> str:
    """The end of a tool's result, from where it holds a folder's instructions."""
    if not isinstance(entry, Used):
        return ""
    at = f"\n{entry.output}".find(f"\n{INSTRUCTIONS_FROM}")
    return entry.output[at:] if at >= 0 else ""


def _is_plan(entry: Entry) -> bool:
    return isinstance(entry, Used) and entry.tool == _PLAN_TOOL


def clipped(used: Used, limit: int) -> Used:
    """A call with its result cut to `limit` bytes. Instructions that came with it stay whole."""
    instructions = _instructions_in(used)
    result = used.output.removesuffix(instructions)
    if (short := clip(result, limit)) == result:
        return used
    return replace(used, output=_followed_by(short, instructions))


def _followed_by(result: str, instructions: str) -> str:
    """A result and its instructions, with the blank line by which the tools know them again."""
    return f"{result.rstrip()}\n\n{instructions}" if instructions else result


def _without_payload(entry: Entry) -> Entry:
    if isinstance(entry, Prompted) and entry.kind == "task":
        return Asked(f"{entry.words}\n\n{_SHOWN_ELIDED}")
    if not isinstance(entry, Used) or _ARGUMENTS_ELIDED.partition("{")[0] in entry.output[:200]:
        return entry
    given: dict[str, msgspec.Raw] = {}
    if len(entry.arguments) > _LONGEST_ARGUMENT_BYTES:
        with suppress(ValueError, RecursionError):
            given = msgspec.json.decode(entry.arguments, type=dict[str, msgspec.Raw])
    instructions = _instructions_in(entry)
    result = entry.output.removesuffix(instructions).rstrip()
    parts = [ELIDED if len(result) > len(ELIDED) else result]
    # The argument goes whole, since a model would copy a placeholder into its next file.
    if long := [key for key, value in given.items() if len(value) > _LONGEST_ARGUMENT_BYTES]:
        kept = {key: value for key, value in given.items() if key not in long}
        entry = replace(entry, arguments=msgspec.json.encode(kept).decode())
        parts.append(_ARGUMENTS_ELIDED.format(", ".join(long)))
    return replace(entry, output=_followed_by("\n".join(filter(None, parts)), instructions))


def _shortened(entry: Entry) -> Entry:
    return Said(clip(entry.text, _SHORT_REPLY_BYTES)) if isinstance(entry, Said) else entry


def _kind_of(entry: Entry) -> str:
    if isinstance(entry, Asked):
        return "" if is_kind(entry, "note") else _MESSAGES
    return _CALLS if isinstance(entry, Used) else _REPLIES


class Memory:
    """The entries a model is told, cut to a budget. The task, steers and latest entry stay."""

    def __init__(self, budget: float = math.inf) -> None:
        self.entries: list[Entry] = []
        self.tokens = 0
        self.freed = 0
        """The tokens that all cuts so far have taken out."""
        self._budget = budget
        self._task: Entry | None = None
        self._dropped: set[str] = set()

    @property
    def marker(self) -> list[Entry]:
        """The message that opens a conversation from which whole entries have gone."""
        kinds = [kind for kind in (_CALLS, _REPLIES, _MESSAGES) if kind in self._dropped]
        return [Asked(_DROPPED.format(" and ".join(kinds)))] if kinds else []

    def within_reach(self, history: tuple[Entry, ...]) -> tuple[Entry, ...]:
        """The history without the old turns that would be cut anyway, so that they cost no time.

        Its start moves in large steps, since a new start makes for other cuts.
        """
        start, room = len(history), max(self._budget, 0)
        while start and room >= 0:
            start -= 1
            entry = history[start]
            is_step = isinstance(entry, Used) or is_kind(entry, "note")
            room -= 1 if is_step else _cost(_shortened(_without_payload(entry)))
        start -= start % _STRIDE
        while start and not isinstance(history[start], Asked):
            start -= 1
        old = history[:start]
        self._dropped.update(map(_kind_of, old))
        plan = next(filter(_is_plan, reversed(old)), None)
        return *(e for e in old if e is plan or _instructions_in(e)), *history[start:]

    def add(self, entry: Entry, *, is_task: bool = False) -> None:
        if is_task:
            self._task = entry
        self.entries.append(entry)
        self.tokens += _cost(entry)
        self.keep_to(self._budget)

    def parts(self) -> Counter[str]:
        """The tokens of the entries, by what they are."""
        parts = Counter[str]()
        for entry in self.entries:
            rest = "Replies"
            if isinstance(entry, Used):
                instructions = tokens_in(_instructions_in(entry))
                own = {"Instructions": instructions}
                own["Tool results"] = tokens_in(entry.output) - instructions
                rest = "Tool calls, with written text"
            elif isinstance(entry, Asked):
                words = entry.words if isinstance(entry, Prompted) else entry.text
                own = {"Your messages": tokens_in(words)}
                rest = (
                    "Attachments, evidence and checks"
                    if is_kind(entry, "task", "note")
                    else "Your messages"
                )
            else:
                own = {}
            parts.update(own)
            parts[rest] += _cost(entry) - sum(own.values())
        return parts

    def keep_to(self, budget: float) -> None:
        self._budget = budget
        if self.tokens <= budget:
            return
        before, target, crowded = self.tokens, budget / 2, budget * _CROWDED
        self._shrink(target, _without_payload)
        self._drop(target, lambda entry, _: isinstance(entry, Used) or is_kind(entry, "note"))
        if self.tokens > crowded:
            self._shrink(target, _shortened)
        if self.tokens > crowded:
            self._drop(target, lambda entry, after: isinstance(entry, Said) and not _opens(after))
        if self.tokens > crowded:
            self._drop_turns(target)
        if self.tokens > budget:
            self._clip_latest(budget)
        if self.tokens > budget * _OVERFULL:
            self._clip_instructions(budget)
        self.freed += before - self.tokens

    def _old(self) -> Iterator[tuple[int, Entry]]:
        """The entries that may be cut: all but the task, the plan and the latest reply's."""
        end = len(self.entries) - 1
        while end > 0 and isinstance(last := self.entries[end], Used) and last.joins:
            end -= 1
        plan = next(filter(_is_plan, reversed(self.entries)), None)
        old = enumerate(self.entries[:end])
        return ((at, entry) for at, entry in old if entry is not plan and entry is not self._task)

    def _shrink(self, target: float, shrunk: Callable[[Entry], Entry]) -> None:
        for at, entry in self._old():
            if self.tokens <= target:
                return
            self._put(at, shrunk(entry))

    def _put(self, at: int, entry: Entry) -> None:
        if (saved := _cost(self.entries[at]) - _cost(entry)) > 0:
            self.entries[at] = entry
            self.tokens -= saved

    def _drop(self, target: float, may_go: Callable[[Entry, Entry], bool]) -> None:
        """Drop the oldest entries that `may_go`, which is given each with the one after it."""
        gone = set[int]()
        for at, entry in self._old():
            if self.tokens > target and may_go(entry, self.entries[at + 1]):
                self._forget(at, gone)
        self.entries = [entry for at, entry in enumerate(self.entries) if at not in gone]

    def _drop_turns(self, target: float) -> None:
        task = max((at for at, each in enumerate(self.entries) if each is self._task), default=0)
        gone = set[int]()
        for at, entry in self._old():
            if at >= task or (self.tokens <= target and isinstance(entry, Asked)):
                break
            self._forget(at, gone)
        self.entries = [entry for at, entry in enumerate(self.entries) if at not in gone]

    def _forget(self, at: int, gone: set[int]) -> None:
        instructions = _instructions_in(entry := self.entries[at])
        if not instructions or instructions in map(_instructions_in, self.entries[at + 1 :]):
            gone.add(at)
            self.tokens -= _cost(entry)
            self._dropped.add(_kind_of(entry))

    def _clip_latest(self, budget: float) -> None:
        """Cut the latest reply's calls: their results alike, and if need be what they wrote."""
        latest = {at: e for at, e in enumerate(self.entries) if isinstance(e, Used)}
        results = sum(tokens_in(used.output) for used in latest.values())
        share = 1 - (self.tokens - budget) / max(1, results)
        for at, used in latest.items():
            self._put(at, clipped(used, max(_SHORTEST_RESULT_BYTES, int(len(used.output) * share))))
        for at, used in latest.items():
            is_written = len(used.arguments) > len(used.output) and not _is_plan(used)
            if self.tokens > budget and is_written:
                self._put(at, _without_payload(self.entries[at]))

    def _clip_instructions(self, budget: float) -> None:
        """Cut instructions too large for the window, since any output can pose as some."""
        holding = {
            at: e
            for at, e in enumerate(self.entries)
            if isinstance(e, Used) and _instructions_in(e)
        }
        for at, used in holding.items():
            limit = max(_SHORTEST_RESULT_BYTES, int(budget) // len(holding))
            self._put(at, replace(used, output=clip(used.output, limit)))


def _opens(entry: Entry) -> bool:
    """Whether an entry is a person's message, so that the reply before it is a turn's answer."""
    return _kind_of(entry) == _MESSAGES
