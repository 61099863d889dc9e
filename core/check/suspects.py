"""Ranking lines by how likely they are at fault, from the lines that each test ran.

The score is Ochiai's: a line is suspect if the failing tests run it and few passing ones do. The
assertions that held earlier in a failing test count as one more passing test, though what they ran
may also have set the failure up.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from ...events import CheckFinished, Value
from .verdict import is_test_file

_MAX_LINES: Final = 2_000
_EARLIER: Final = 0.5
"""How much a failing test counts for a line that it ran only before its last assertion."""


class SeenValues(Value, frozen=True):
    """What a failing test's last call of a function was given, and what it made of that."""

    path: str
    first: int
    """The function's first line."""
    text: str


class TracedTest(Value, frozen=True):
    """What a probe reports of one test. The project's code runs beside the probe, and may lie."""

    test: str
    failed: bool
    lines: dict[str, list[int]]
    earlier: dict[str, list[int]] = {}
    """The lines that were run up to the last assertion that held. `lines` are those after it."""
    values: tuple[SeenValues, ...] = ()
    sources: tuple[str, ...] = ()
    """The files that its process had read, from which the values may come. "/" for all else."""


class SuspectLine(Value, frozen=True):
    path: str
    line: int
    """From 0."""
    score: float


class Suspects(Value, frozen=True):
    lines: tuple[SuspectLine, ...] = ()
    """The likeliest first."""
    values: tuple[SeenValues, ...] = ()
    sources: frozenset[str] = frozenset()


def tracing_time(failed: CheckFinished) -> float:
    """The seconds that a traced run may take: with the ranking, twice the check's, or 2 s."""
    return 0.75 * max(2, 2 * failed.took_ms / 1000)


def rank(tests: Sequence[TracedTest], failure: str) -> Suspects:
    """The suspects. A test that `failure` does not name may have failed only by being traced."""
    failing = [each for each in tests if each.failed]
    failing = [each for each in failing if each.test in failure] or failing
    in_failing: dict[tuple[str, int], float] = {}
    in_passing: Counter[tuple[str, int]] = Counter()
    for test in failing:
        weights = dict.fromkeys(_places(test.earlier), _EARLIER)
        in_passing.update(weights.keys())
        for place, weight in (weights | dict.fromkeys(_places(test.lines), 1)).items():
            in_failing[place] = in_failing.get(place, 0) + weight
    for test in (each for each in tests if not each.failed):
        in_passing.update(in_failing.keys() & {*_places(test.lines), *_places(test.earlier)})
    lines = (
        SuspectLine(*place, count / math.sqrt(len(failing) * (count + in_passing[place])))
        for place, count in in_failing.items()
    )
    likeliest = heapq.nlargest(_MAX_LINES, lines, key=lambda each: each.score)
    values = tuple(each for test in failing for each in test.values)
    return Suspects(tuple(likeliest), values, frozenset(p for t in failing for p in t.sources))


def _places(lines: Mapping[str, Sequence[int]]) -> Iterator[tuple[str, int]]:
    for path, numbers in lines.items():
        yield from () if is_test_file(path) else ((path, number - 1) for number in numbers)
