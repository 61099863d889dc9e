"""Finding, in a program's output, the text of files that a narrowed view leaves out.

That can be most of a large repository, so each file is kept only as the hashes of its lines and
string literals. A line of output is looked up with each margin that a runner may have put on it,
whatever its spacing, and also by its start, since runners expand tabs and cut long lines short.
"""

import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from typing import Final

from ..patterns import regex
from ..tree import Stamp, stamp_of
from .ignore import walk
from .secrets import start_of
from .view import View

_FILE_BYTES: Final = 5_000_000
_SHORTEST_LINE: Final = 4
_START_CHARS: Final = 40
_MAX_MARGINS: Final = 12
_MARGIN_END: Final = regex(r"^.|[\s:|│]+")
_LITERAL: Final = regex(r"""["'`]([^"'`\n]{8,})(?=["'`])""")
_ODD_WORD: Final = regex(r"""(?=\S*[\d_-])[^\s"'`,;()]{8,}""")


class HiddenText:
    def __init__(self, view: View) -> None:
        self._view = view
        self._files: dict[str, tuple[Stamp, array[int]]] = {}
        self.is_stale = True
        """Whether files may have changed since they were read."""

    def find(self, text: str) -> dict[str, str]:
        """The pieces of a text that only a hidden file holds, each with that file."""
        if self._view.only is None or not (sought := {p: _keys(p) for p in _quotable(text)}):
            return {}
        if self.is_stale:
            self._read()
        hidden, seen, wanted = dict[int, str](), set[int](), {*chain(*sought.values())}
        for path, (_, hashes) in self._files.items():
            if (held := wanted.intersection(hashes)) and self._view.holds(path):
                seen |= held
            else:
                hidden |= dict.fromkeys(held, path)
        known = seen | hidden.keys()
        best = {p: next(filter(known.__contains__, keys), None) for p, keys in sought.items()}
        return {p: hidden[key] for p, key in best.items() if key in hidden and key not in seen}

    def _read(self) -> None:
        root, files = self._view.root, dict[str, tuple[Stamp, "array[int]"]]()
        for path, kind in walk(root):
            if kind == "file" and (stamp := stamp_of(root / path)):
                known = self._files.get(path)
                if not (known and known[0] == stamp):
                    text = start_of(root / path, _FILE_BYTES)
                    pieces = (*text.splitlines(), *_LITERAL.findall(text))
                    known = stamp, array("q", chain.from_iterable(map(_keys, pieces)))
                files[path] = known
        self._files, self.is_stale = files, False


def _keys(piece: str) -> tuple[int, ...]:
    """The hash of a piece, and then that of its start if it is long."""
    text = " ".join(piece.split())
    return (hash(text), hash(text[:_START_CHARS])) if len(text) > _START_CHARS else (hash(text),)


def _quotable(text: str) -> Iterator[str]:
    """Each piece of a text that could be a file's line or literal."""
    for line in re.split(r"[\r\n]|\\n", text):
        starts = (0, *(at.end() for at in islice(_MARGIN_END.finditer(line), _MAX_MARGINS)))
        ends = (line[start:].strip() for start in starts)
        yield from (end for end in ends if len(end) >= _SHORTEST_LINE and re.search(r"\w", end))
        yield from (*_LITERAL.findall(line), *_ODD_WORD.findall(line))
