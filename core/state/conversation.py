"""The conversation as engines are told it, whichever engines took part."""

from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Final, NamedTuple, TypeAlias, assert_never

from msgspec.structs import replace

from ...events import Asked, Changed, Entry, Said, Tried, Used, Value
from .as_sent import added_chars

MAX_KEPT_CHARS: Final = 6_000_000
"""A conversation's size in memory, above any context window. Older turns stay in the log."""
_ENTRY_CHARS: Final = 300
"""What an entry takes in memory besides its text."""

_AsSent: TypeAlias = tuple[str, tuple[Entry, ...]] | None
"""An agent, and a turn in the form that it alone was sent."""


def size_of(entry: Entry) -> int:
    match entry:
        case Asked() | Said():
            return len(entry.text)
        case Used():
            return len(entry.arguments) + len(entry.output)
        case Tried():
            return sum(map(len, (entry.reply, entry.diff, entry.check_output, entry.failure)))
        case Changed():
            return len(entry.diff)
        case _:
            assert_never(entry)


def _condensed(turn: tuple[Entry, ...], private: Collection[str]) -> Iterator[Entry]:
    for entry, following in zip(turn, (*turn[1:], None), strict=False):
        match entry:
            case Used(files=files) if not any(file in private for file in files):
                pass
            case Said() if isinstance(following, Used):
                pass
            case Tried():
                yield replace(entry, steps=(), diff="", check_output="", failure="")
            case Changed():
                yield replace(entry, diff="")
            case _:
                yield entry


class Thread(Value, frozen=True):
    """An engine's own record of the conversation."""

    id: str
    basis: str
    seen: int
    """How many of the conversation's entries the engine knows."""
    turn: int
    """The latest turn that the engine worked on."""


class _Passage(NamedTuple):
    """One turn's entries, or a note of what the person did between two turns."""

    entries: tuple[Entry, ...]
    as_sent: _AsSent
    turn: int
    """The turn with which a rewind takes the passage back. With 0, none does."""

    @property
    def weight(self) -> int:
        added = sum(map(added_chars, self.as_sent[1])) if self.as_sent else 0
        return sum(map(size_of, self.entries)) + added + _ENTRY_CHARS * len(self.entries)


class Conversation:
    """The entries of finished turns, oldest first."""

    def __init__(self) -> None:
        self._passages: deque[_Passage] = deque()
        self._size = 0
        self.count = 0
        """The entries added and not rewound, also those that have left memory."""
        self.threads: dict[str, Thread] = {}

    def add_turn(self, entries: tuple[Entry, ...], as_sent: _AsSent = None, turn: int = 0) -> None:
        self._passages.append(passage := _Passage(entries, as_sent, turn))
        self.count += len(entries)
        self._size += passage.weight
        if self._size > MAX_KEPT_CHARS:
            # Many at once, since each new start makes a model's server read its prompt again.
            while self._size > MAX_KEPT_CHARS * 0.75 and len(self._passages) > 1:
                self._size -= self._passages.popleft().weight

    def rewind(self, first: int) -> None:
        """Drop the turns from `first` on, and every engine's thread that was told of one."""
        gone = [each for each in self._passages if each.turn >= first]
        self._passages = deque(each for each in self._passages if each.turn < first)
        self.count -= sum(len(each.entries) for each in gone)
        self._size -= sum(each.weight for each in gone)
        self.threads = {agent: each for agent, each in self.threads.items() if each.turn < first}

    def tells_of(self, turn: int) -> bool:
        return any(each.turn == turn for each in self._passages)

    def condensed(self, private: Collection[str]) -> "Conversation":
        """The conversation less tool results and diffs. Nothing is cut, which could hide a secret.

        Reads of the `private` files stay, as they are how a quote of one is known.
        """
        short = Conversation()
        for each in self._passages:
            short.add_turn(tuple(_condensed(each.entries, private)), turn=each.turn)
        return short

    @property
    def tokens(self) -> int:
        return sum(map(size_of, self)) // 4

    def as_sent_to(self, agent: str) -> tuple[Entry, ...]:
        """The conversation, with a local agent's own turns as it was sent them."""
        turns = (sent[1] if sent and sent[0] == agent else turn for turn, sent, _ in self._passages)
        return tuple(entry for turn in turns for entry in turn)

    def missed_by(self, thread: Thread) -> tuple[Entry, ...]:
        newest_first = (entry for each in reversed(self._passages) for entry in each.entries[::-1])
        return tuple(islice(newest_first, self.count - thread.seen))[::-1]

    @property
    def turns(self) -> tuple[tuple[Entry, ...], ...]:
        return tuple(each.entries for each in self._passages)

    def __iter__(self) -> Iterator[Entry]:
        return (entry for each in self._passages for entry in each.entries)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Conversation) and self.turns == other.turns
