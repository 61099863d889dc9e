"""Comparing and merging files line by line.

difflib alone takes minutes on a large file. So lines that occur once on each side are paired first,
as in patience diff, and difflib sees only the small gaps between them. A gap that it cannot afford
counts as replaced whole, which is coarse but still correct.

The libraries for this, patiencediff and merge3, would put sayso under the GPL.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from io import BytesIO
from typing import Final, TypeAlias

from ..textfile import has_lines

_Lines: TypeAlias = Sequence[bytes]

# Both count pairs of lines that difflib may have to compare.
_GAP_BUDGET: Final = 100_000
_FILE_BUDGET: Final = 2_000_000


def hunks(old: bytes, new: bytes) -> Iterator[bytes]:
    """The body of a unified diff."""
    a, b = _split(old), _split(new)
    for group in _Matcher(a, b).get_grouped_opcodes():
        (_, a_start, _, b_start, _), (_, _, a_end, _, b_end) = group[0], group[-1]
        yield b"@@ -%s +%s @@\n" % (_span(a_start, a_end), _span(b_start, b_end))
        for tag, i1, i2, j1, j2 in group:
            if tag == "equal":
                yield _signed(b" ", a[i1:i2])
            else:
                yield _signed(b"-", a[i1:i2]) + _signed(b"+", b[j1:j2])


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """A three-way merge: `base` with both sides' edits. None if they overlap or are not lines."""
    if base in (ours, theirs) or ours == theirs:
        return theirs if ours == base else ours
    if not all(map(has_lines, (base, ours, theirs))):
        return None
    lines = _split(base)
    merged: list[bytes] = []
    done, previous = 0, None
    for start, end, new in sorted({*_edits(lines, _split(ours)), *_edits(lines, _split(theirs))}):
        if start < done or (start, end) == previous:
            return None
        merged += [*lines[done:start], *new]
        done, previous = end, (start, end)
    merged += lines[done:]
    # One side may have added lines after a last line that the other left without its newline.
    return b"".join(merged) if all(line.endswith(b"\n") for line in merged[:-1]) else None


def _split(data: bytes) -> _Lines:
    return BytesIO(data).readlines()


def _span(start: int, end: int) -> bytes:
    size = end - start
    return b"%d" % end if size == 1 else b"%d,%d" % (start + 1 if size else start, size)


def _signed(sign: bytes, lines: _Lines) -> bytes:
    text = b"".join(sign + line for line in lines)
    return text if not text or text.endswith(b"\n") else text + b"\n\\ No newline at end of file\n"


def _edits(a: _Lines, b: _Lines) -> Iterator[tuple[int, int, tuple[bytes, ...]]]:
    for tag, i1, i2, j1, j2 in _Matcher(a, b).get_opcodes():
        if tag != "equal":
            yield i1, i2, tuple(b[j1:j2])


class _Matcher(SequenceMatcher[bytes]):
    def __init__(self, a: _Lines, b: _Lines) -> None:
        super().__init__(None, (), ())
        self._blocks: list[Match] = []
        self._budget = _FILE_BUDGET
        i = j = 0
        for next_i, next_j in _anchors(a, b):
            if (i, j) != (next_i, next_j):
                self._match_gap(a[i:next_i], b[j:next_j], i, j)
            self._add(next_i, next_j, 1)
            i, j = next_i + 1, next_j + 1
        self._match_gap(a[i:], b[j:], i, j)
        self._blocks.append(Match(len(a), len(b), 0))

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks

    def _match_gap(self, a: _Lines, b: _Lines, i: int, j: int) -> None:
        head = shared_start(a, b)
        tail = shared_start(a[head:][::-1], b[head:][::-1])
        self._add(i, j, head)
        a, b, i, j = a[head : len(a) - tail], b[head : len(b) - tail], i + head, j + head
        if 0 < len(a) * len(b) <= min(_GAP_BUDGET, self._budget):
            self._budget -= len(a) * len(b)
            for block in SequenceMatcher(None, a, b).get_matching_blocks():
                self._add(i + block.a, j + block.b, block.size)
        self._add(i + len(a), j + len(b), tail)

    def _add(self, i: int, j: int, size: int) -> None:
        if self._blocks and (last := self._blocks[-1])[:2] == (i - last.size, j - last.size):
            self._blocks[-1] = Match(last.a, last.b, last.size + size)
        elif size:
            self._blocks.append(Match(i, j, size))


def shared_start(a: Sequence[object], b: Sequence[object]) -> int:
    differences = (n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))


def _anchors(a: _Lines, b: _Lines) -> list[tuple[int, int]]:
    """The positions of the most lines that occur once on each side, and in the same order."""
    in_a, in_b = Counter(a), Counter(b)
    places = {line: j for j, line in enumerate(b) if in_b[line] == 1 == in_a[line]}
    piles: list[int] = []
    links: dict[int, tuple[int, int | None]] = {}
    for i, line in enumerate(a):
        if (j := places.get(line)) is not None:
            pile = bisect_left(piles, j)
            links[j] = (i, piles[pile - 1] if pile else None)
            piles[pile : pile + 1] = [j]
    anchors: list[tuple[int, int]] = []
    j = piles[-1] if piles else None
    while j is not None:
        i, earlier = links[j]
        anchors.append((i, j))
        j = earlier
    return anchors[::-1]
