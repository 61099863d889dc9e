"""Choosing the lines to show when the failing tests have been traced.

The bytes go to suspect lines, each with enough around it to patch, and to the constants that they
use. A share is kept for the functions that the failure itself points to, since a score can mislead.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Final

from msgspec.structs import replace

from ...core.check.suspects import SuspectLine, Suspects
from ...core.handoff.brief import Excerpt, excerpt_text
from ...patterns import regex
from ...workspace.files.outline import Definition, functions
from . import clues
from .project import Project

_AROUND: Final = 2
_SHORT_FUNCTION: Final = 8
"""A function of this many lines is shown whole, so that it can be rewritten."""
_BY_SCORE: Final = 0.75
_FAINT: Final = 0.1
_TOP_LINES: Final = 8
_DESCRIBED: Final = 3
_VALUES_BYTES: Final = 300
_CONSTANT_LINES: Final = 6
_MAX_MISFITS: Final = 20
_ASSIGNMENT: Final = r"(?m)^( *)(?:(?:export|const|var|let) )*{}(?:: .*)? = .*(?:\n\1[ )\]}}].*)*"
_NO_CODE: Final = regex(r"\s*(#|//|/?\*|$)")


def suspect_code(
    project: Project,
    suspects: Suspects,
    given: Sequence[Excerpt],
    pointed_to: Sequence[Excerpt],
    budget: int,
) -> tuple[Excerpt, ...]:
    """The likeliest first, after the excerpts that are `given`, which are shown in any case."""
    own = {each.path for each in suspects.lines}.intersection(project.paths)
    counts = {path: len(_lines_in(project.text(path))) for path in own}
    known = [each for each in suspects.lines if 0 <= each.line < counts.get(each.path, 0)]
    lines = [each for each in known if each.score >= known[0].score * _FAINT]
    choice = _LineChoice(project, given, _values(project, suspects, lines))
    choice.add_each(map(choice.setting, lines[:_TOP_LINES]), budget * _BY_SCORE)
    choice.add_each(_constants(project, lines[:_TOP_LINES]), budget * _BY_SCORE)
    choice.add_each(map(choice.setting, lines), budget * _BY_SCORE)
    inside = (each for at in pointed_to for each in known if _holds(at, each.path, each.line))
    choice.add_each(map(choice.setting, inside), budget)
    choice.add_each(map(choice.setting, lines), budget)
    return choice.excerpts()


class _LineChoice:
    def __init__(
        self, project: Project, given: Sequence[Excerpt], values: dict[SuspectLine, str]
    ) -> None:
        self._project, self._given, self._values = project, given, values
        self._chosen: dict[tuple[str, int], int] = {}
        """Each line, with how many had been chosen before it."""

    def setting(self, suspect: SuspectLine) -> tuple[str, list[int]]:
        """A line with those around it, within its function, less comments and the docstring."""
        path, line = suspect.path, suspect.line
        around = enumerate(
            _lines_in(self._project.text(path))[max(0, line - _AROUND) : line + _AROUND + 1],
            max(0, line - _AROUND),
        )
        near = [n for n, text in around if not _NO_CODE.match(text)]
        if not (own := _function_at(self._project, path, line)):
            return path, near
        body = [n for n in range(own.header, own.end) if n not in own.doc or len(own.doc) == 1]
        return path, body if len(body) <= _SHORT_FUNCTION else [n for n in near if n in body]

    def add_each(self, settings: Iterable[tuple[str, list[int]]], limit: float) -> None:
        misfits = 0
        for path, numbers in settings:
            before = dict(self._chosen)
            for n in numbers:
                if not any(_holds(each, path, n) for each in self._given):
                    self._chosen.setdefault((path, n), len(before))
            if len(self._chosen) > len(before) and self._size() > limit:
                self._chosen, misfits = before, misfits + 1
            if misfits == _MAX_MISFITS:
                return

    def excerpts(self) -> tuple[Excerpt, ...]:
        runs = [(path, [*run]) for path, run in self._runs()]
        runs.sort(
            key=lambda run: min(self._chosen.get((run[0], n), len(self._chosen)) for n in run[1])
        )
        return tuple(map(self._with_values, (*self._given, *(self._excerpt(*run) for run in runs))))

    def _runs(self) -> Iterator[tuple[str, range]]:
        """A gap of a line or two is filled, as that costs less than a heading."""
        for path, places in groupby(sorted(self._chosen), lambda place: place[0]):
            first, *rest = (n for _, n in places)
            last = first
            for n in rest:
                if n - last > 3:
                    yield path, range(first, last + 1)
                    first = n
                last = n
            yield path, range(first, last + 1)

    def _excerpt(self, path: str, run: Sequence[int]) -> Excerpt:
        text = "\n".join(_lines_in(self._project.text(path))[run[0] : run[-1] + 1])
        own = _function_at(self._project, path, run[0])
        note = f"That is part of {own.name}." if own and own.header < run[0] else ""
        return Excerpt(path, text, run[0] + 1, run[-1] + 1, note=note)

    def _with_values(self, excerpt: Excerpt) -> Excerpt:
        seen = [text for at, text in self._values.items() if _holds(excerpt, at.path, at.line)]
        return (
            replace(excerpt, note=f"The failing test saw: {'; '.join(seen)}") if seen else excerpt
        )

    def _size(self) -> int:
        return sum(len(excerpt_text(each).encode()) + 2 for each in self.excerpts())


def _values(
    project: Project, suspects: Suspects, lines: Sequence[SuspectLine]
) -> dict[SuspectLine, str]:
    """What the likeliest functions saw, each by its likeliest line."""
    found: dict[str, SuspectLine] = {}
    for each in lines[: _TOP_LINES * 2]:
        own = _function_at(project, each.path, each.line)
        starts = range(own.start + 1, own.header + 2) if own else ()
        seen = (v.text for v in suspects.values if v.path == each.path and v.first in starts)
        if text := next((text for text in seen if len(text.encode()) <= _VALUES_BYTES), ""):
            found.setdefault(text, each)
    return {at: text for text, at in [*found.items()][:_DESCRIBED]}


def _constants(project: Project, lines: Sequence[SuspectLine]) -> Iterator[tuple[str, list[int]]]:
    """The assignments outside any function that these lines use. No test is seen to run them."""
    for each in lines:
        text = project.text(each.path)
        for name in clues.uses(text.split("\n")[each.line]):
            form = _ASSIGNMENT.format(re.escape(name))
            for found in (
                re.finditer(form, text) if f"{name} =" in text or f"{name}:" in text else ()
            ):
                first = text.count("\n", 0, found.start())
                if not _function_at(project, each.path, first):
                    count = min(found[0].count("\n") + 1, _CONSTANT_LINES)
                    yield each.path, [*range(first, first + count)]
                    break


def _function_at(project: Project, path: str, line: int) -> Definition | None:
    around = (each for each in functions(path, project.text(path)) if each.start <= line < each.end)
    return min(around, key=lambda each: each.end - each.start, default=None)


def _holds(excerpt: Excerpt, path: str, line: int) -> bool:
    return excerpt.path == path and excerpt.first <= line + 1 <= excerpt.last


@lru_cache(64)
def _lines_in(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []
