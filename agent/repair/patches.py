"""Patches in a model's reply, and where they fit in a file. No I/O.

Unified diffs, `*** Begin Patch` and search-and-replace pairs are read, fenced or not. Models get
line numbers and context wrong, so each run of changed lines is placed by itself: where its removed
lines stand, and the most of its context agrees. Between two equal places, nothing is changed, nor
where none of the context is.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, takewhile
from typing import Final, NamedTuple

from msgspec import Struct

from ...patterns import regex
from . import clues
from .splice import Splice, SpliceTarget, indented

_PAIR: Final = regex(r"<{5,9} SEARCH *\n(.*?)\n?={5,9} *\n(.*?)\n?>{5,9} REPLACE", re.DOTALL)
_FILE: Final = regex(r"(?:\+\+\+ (?:b/)?|\*\*\* (?:Update|Add) File: )([^\t]+).*")
_HEADER: Final = regex(r"diff --git |index \w+\.\.|\\ No newline|(new|deleted) file mode ")
_RANGE: Final = regex(r"@@(?: -(\d{1,9})(?:,(\d{1,9}))? [^@]*)?(?: *@@)?(.*)")
_DELETION: Final = regex(
    r"^ *(?:--- (?:a/)?([^\t\r\n]+).*\n *\+\+\+ /dev/null|\*\*\* Delete File: (.+))", re.MULTILINE
)
_NO_FILE: Final = "/dev/null"
_BULLET: Final = regex(r"- (?!\*(?: |/|$))\S")
_SLACK: Final = 2
"""How many lines a model may have left out of a change's context."""
_FENCE: Final = regex(r"( {0,8})(`{3,}) *(\w*).*")
_STARTS: Final = regex(r"^(@@ |\*\*\* Begin Patch|<{5,9} SEARCH)", re.MULTILINE)


class Replacement(NamedTuple):
    """One run of changed lines, with the old lines on each side."""

    path: str
    """As the reply names it. Empty if it names none."""
    before: Sequence[str]
    removed: Sequence[str]
    added: Sequence[str]
    after: Sequence[str]
    near: int | None = None
    """The line, from 0, at which the reply says that it is."""
    heading: str = ""
    """The line, such as a function's header, below which the reply says that it is."""
    is_named: bool = False
    """Whether `path` is given as the patch's file, and not just found in the prose above it."""

    @property
    def is_new_file(self) -> bool:
        return not (self.before or self.removed or self.after or self.near)


class Fit(NamedTuple):
    quality: tuple[int, ...]
    """Compare it with that of a fit in another file."""
    splice: Splice


class _Hunk(Struct):
    path: str
    is_named: bool
    start: int | None = None
    length: int = 0
    heading: str = ""
    lines: list[str] = []
    """Each with its mark: a space, `-` or `+`."""

    @property
    def is_full(self) -> bool:
        return 0 < self.length <= sum(not line.startswith("+") for line in self.lines)

    @property
    def may_be_over(self) -> bool:
        """Whether a removed line would be out of place next."""
        return self.is_full or any(line == " " or line[0] == "+" for line in self.lines[-1:])


def is_patch(language: str, code: str) -> bool:
    return language in ("diff", "patch") or _STARTS.search(code) is not None


def replacements(reply: str) -> list[Replacement]:
    hunks = (*_diff_hunks(reply), *_pair_hunks(reply))
    return [each for hunk in hunks if hunk.path != _NO_FILE for each in _runs(hunk)]


def deletions(reply: str) -> list[str]:
    """The files that a reply's patches would delete."""
    return [(found[1] or found[2]).strip() for found in _DELETION.finditer(reply)]


def fit(change: Replacement, target: SpliceTarget, *, anywhere: bool) -> Fit | None:
    """The best place for a change. Unless `anywhere`, only among the lines that were shown."""
    file, shown = target.lines, set(target.shown)
    bare, removed = [line.strip() for line in file], [line.strip() for line in change.removed]
    starts = [
        n for n in range(len(file) - len(removed) + 1) if bare[n : n + len(removed)] == removed
    ]
    headings = [n for n, line in enumerate(bare) if change.heading and change.heading in line]
    context = {line.strip() for line in (*change.before, *change.after) if re.search(r"\w", line)}
    needs_context = len(context) > (1 if change.path and len(starts) == 1 else 0)
    fits: list[Fit] = []
    for start in starts:
        end = start + len(removed)
        is_shown = not shown.isdisjoint(range(start - (not removed), max(end, start + 1)))
        around = bare[
            max(0, start - len(change.before) - _SLACK) : end + len(change.after) + _SLACK
        ]
        if not (anywhere or is_shown) or (needs_context and context.isdisjoint(around)):
            continue
        above = _agreeing(
            change.before[::-1], bare[max(0, start - len(change.before)) : start][::-1]
        )
        below = _agreeing(change.after, bare[end : end + len(change.after)])
        pairs = zip(
            [*above[::-1], *change.removed, *below], file[start - len(above) :], strict=False
        )
        anchors = [(given, real) for given, real in pairs if re.search(r"\w", real)]
        if anchors or (start == change.near and not (change.before or change.after)):
            is_exact = all(given.rstrip() == real.rstrip() for given, real in anchors)
            distance = 0 if change.near is None else abs(start - change.near)
            added = change.added if is_exact else indented(change.added, *anchors[0])
            gap = min((start - n for n in headings if n <= start), default=len(file))
            is_below = gap < len(file)
            agreeing, nearness = len(above) + len(below), -gap if is_below else 0
            quality = agreeing, is_exact, is_below, is_shown, -distance, nearness
            fits.append(Fit(quality, Splice(start, end, added)))
    return best(fits)


def best(fits: Sequence[Fit]) -> Fit | None:
    """The one fit that is better than all the others."""
    top = max((each.quality for each in fits), default=None)
    winners = [each for each in fits if each.quality == top]
    return winners[0] if len(winners) == 1 else None


def _agreeing(given: Sequence[str], bare: Sequence[str]) -> list[str]:
    pairs = takewhile(lambda pair: pair[0].strip() == pair[1], zip(given, bare, strict=False))
    return [line for line, _ in pairs]


def _diff_hunks(reply: str) -> list[_Hunk]:
    path, fence, hunk, hunks = "", None, None, list[_Hunk]()
    is_named = False
    lines = reply.replace("\r\n", "\n").split("\n")
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        mark = _FENCE.fullmatch(line)
        if mark and (not fence or (mark[1] == fence[1] and len(mark[2]) >= len(fence[2]))):
            fence = None if fence else mark
            hunk = _Hunk(path, is_named) if fence and is_patch(fence[3].lower(), "") else None
        elif _HEADER.match(line := line.removeprefix(fence[1] if fence else "")) or (
            line.startswith("--- ") and following.lstrip().startswith("+++ ")
        ):
            continue
        elif named := _FILE.fullmatch(line):
            hunk = _Hunk(path := named[1].strip(), is_named := True)
        elif place := _RANGE.fullmatch(line):
            length = int(place[2] or 1) if place[1] else 0
            start = int(place[1]) - (length > 0) if place[1] else None
            hunk = _Hunk(path, is_named, start, length, place[3].strip(" @"))
        elif hunk and not fence and hunk.may_be_over and _BULLET.match(line):
            hunk = None
        elif hunk and line.startswith((" ", "+", "-")):
            hunk.lines.append(line)
        elif hunk and not line.startswith("*** ") and (fence or not (line or hunk.is_full)):
            hunk.lines.append(f" {line}")
        else:
            hunk = None
            path, is_named = (None if fence else _last_path(line)) or (path, is_named)
        if hunk and not (hunks and hunks[-1] is hunk):
            hunks.append(hunk)
    return hunks


def _pair_hunks(reply: str) -> Iterator[_Hunk]:
    file, read = ("", False), 0
    for pair in _PAIR.finditer(reply):
        file, read = _last_path(reply[read : pair.start()]) or file, pair.end()
        old, new = (side.split("\n") if side else [] for side in pair.groups())
        hunk = _Hunk(*file)
        for kind, i, j, k, m in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            hunk.lines += (f"{' ' if kind == 'equal' else '-'}{line}" for line in old[i:j])
            hunk.lines += (f"+{line}" for line in new[k:m] if kind != "equal")
        yield hunk


def _last_path(prose: str) -> tuple[str, bool] | None:
    """The last path in some prose, and whether it stands on a line of its own."""
    prose = prose[-1_000:]
    path = next(reversed(clues.paths(prose)), "")
    return (path, path in (line.strip(" *`#:") for line in prose.split("\n"))) if path else None


def _runs(hunk: _Hunk) -> Iterator[Replacement]:
    old, at = [line[1:] for line in hunk.lines if not line.startswith("+")], 0
    while old and not old[-1] and hunk.lines[-1] == " ":
        del old[-1], hunk.lines[-1]
    for is_context, group in groupby(hunk.lines, lambda line: line.startswith(" ")):
        lines = [*group]
        added = [line[1:] for line in lines if line.startswith("+")]
        end = at + len(lines) - len(added)
        if not is_context:
            near = None if hunk.start is None else hunk.start + at
            sides = old[:at], old[at:end], added, old[end:]
            yield Replacement(hunk.path, *sides, near, hunk.heading, hunk.is_named)
        at = end
