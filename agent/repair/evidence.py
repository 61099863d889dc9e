"""Choosing the code that a first request shows, so that a model need not go and look for it.

The prompt and the failing check give the first suspects: named files and names, the functions in
the trace, and those that the failing test calls. Suspicion then passes, weaker at each step, to
what a suspect calls. The strongest are shown, for as long as the budget lasts.
"""

import heapq
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from textwrap import shorten
from typing import Final, NamedTuple

from msgspec.structs import replace

from ...core.check.output import gist
from ...core.check.verdict import is_test_file
from ...core.handoff.brief import Brief, Excerpt
from ...core.handoff.consult import failure_in
from ...core.text import SHORTENED
from ...workspace.files.outline import Definition, language_of, outline
from . import clues
from .project import Project

BUDGET: Final = 3_000
"""The bytes of code that any first request may show. Two cores read this much in a minute."""
_MAX_BUDGET: Final = 24_000
_UNTIMED_BUDGET: Final = 6_000
_READING_S: Final = 15

_CLUE_BYTES: Final = 20_000
_MAX_CLUES: Final = 12
_MAX_FOLLOWED: Final = 12
_MAX_LINES: Final = 60
_AROUND: Final = 12
_MAX_DOC_LINES: Final = 4
_MAX_EXCERPTS: Final = 6
_NAMED: Final = 3
"""The score of a file that the prompt names, which no excerpt of that file can outrank."""
_FAINT: Final = 0.12
_MAKERS: Final = ("__init__", "__new__", "__call__", "constructor", "initialize", "new")
_COMMON_WORDS: Final = frozenset(
    re.findall(
        r"\w+",
        """the and for that this with what where which how why does are not get make add fix file
        should from into has have can you please when set use its just all function code""",
    )
)


class _Spot(NamedTuple):
    path: str
    start: int
    end: int
    definition: Definition | None = None

    def overlaps(self, other: "_Spot") -> bool:
        return self.path == other.path and self.start < other.end and other.start < self.end


def budget_for(window: int | None, tokens_per_s: float | None) -> int:
    """The bytes of code for a local model: an eighth of its window, if it reads that soon."""
    in_time = 4 * _READING_S * tokens_per_s if tokens_per_s else _UNTIMED_BUDGET
    fitting = min((window or 0) // 2, in_time, _MAX_BUDGET)
    return max(BUDGET, int(fitting // BUDGET * BUDGET))  # In steps, to keep a cached prompt.


def with_evidence(
    project: Project,
    brief: Brief,
    budget: int,
    *,
    by_words: bool = False,
    recent: Sequence[str] = (),
) -> Brief:
    """The brief, with the code that its prompt, advice and failure point to."""
    prompt = f"{brief.request}\n{brief.advice.text}" if brief.advice else brief.request
    found = gather(
        project, prompt, failure_in(brief), budget=budget, by_words=by_words, recent=recent
    )
    if brief.suspects.lines:
        from .suspect_code import suspect_code

        named = gather(project, prompt, budget=budget)
        test = next((each for each in found if is_test_file(each.path)), None)
        is_needed = (
            test and not is_quoted_test(test, failure_in(brief)) and len(test.text) < budget / 5
        )
        given = [each for each in named if each.is_whole or len(each.text) < budget / 3][:2]
        given += [test] if test and is_needed and test not in given else []
        found = suspect_code(project, brief.suspects, given, found, budget) or found
    attached = {file.path for file in brief.attached}
    return replace(brief, evidence=tuple(each for each in found if each.path not in attached))


def is_quoted_test(excerpt: Excerpt, failure: str) -> bool:
    """Whether the failure says as much as the test would."""
    return is_test_file(excerpt.path) and excerpt.text.strip().split("\n")[-1].strip() in failure


def gather(
    project: Project,
    prompt: str,
    failure: str = "",
    *,
    budget: int = BUDGET,
    by_words: bool = False,
    recent: Sequence[str] = (),
) -> tuple[Excerpt, ...]:
    """The excerpts of code that a prompt and a failure point to, the likeliest first.

    `by_words` falls back on the prompt's plain words and on `recent` files, for a model that would
    not search for itself.
    """
    search = _EvidenceSearch(project, budget)
    search.from_prompt(prompt[:_CLUE_BYTES], wants_uses=not failure)
    search.from_failure(gist(failure, _CLUE_BYTES))
    if by_words and not (
        search.scores or any(map(project.lacks, clues.paths(prompt[:_CLUE_BYTES])))
    ):
        search.from_words(prompt[:_CLUE_BYTES])
        for path in recent:
            search.suspect_file(path, max(search.scores.values(), default=1))
    if failure:
        search.follow_calls()

    found = {spot: _excerpt(spot, project.text(spot.path)) for spot in search.scores}
    # A long text costs more to read, and is likelier to have been reached by chance.
    worth = {s: search.scores[s] / (len(found[s].text) + 500) ** 0.25 for s in found}
    least = max(worth.values(), default=0) * _FAINT
    chosen, most = list[_Spot](), max(_MAX_EXCERPTS, budget // 1_000)
    for spot in sorted(found, key=worth.__getitem__, reverse=True):
        size = len(found[spot].text.encode())
        if worth[spot] >= least and size <= budget and not any(map(spot.overlaps, chosen)):
            chosen.append(spot)
            budget -= size
    return tuple(found[spot] for spot in chosen[:most])


class _EvidenceSearch:
    def __init__(self, project: Project, budget: int) -> None:
        self.scores: dict[_Spot, float] = {}
        self._project = project
        self._budget = budget
        self._named: list[str] = []
        self._near = ""
        self._compares_objects = False
        self._defined: dict[str, list[tuple[str, Definition]]] = {}

    def from_prompt(self, prompt: str, *, wants_uses: bool) -> None:
        for name in clues.file_names(prompt)[:_MAX_CLUES]:
            self._named += self._project.named(name)[:2]
        for path in self._named:
            self.suspect_file(path, 0.5 if is_test_file(path) and not wants_uses else _NAMED)
        for frame in clues.frames(prompt)[:_MAX_CLUES]:
            for path in self._project.named(frame.path)[:1]:
                self._suspect(self._around(path, frame.line), 1.5)
        for name in clues.code_words(prompt)[:_MAX_CLUES]:
            self._suspect_name(name, 1.5)
            if wants_uses:
                for spot in islice(self._mentions(name), _MAX_CLUES):
                    self._suspect(spot, 0.3 if is_test_file(spot.path) else 0.6)
        if not self.scores:  # The named files are too long to show.
            self.from_words(prompt, self._named)

    def from_failure(self, failure: str) -> None:
        found = ((self._project.named(path), line) for path, line in clues.frames(failure))
        frames = list(islice(((paths[0], line) for paths, line in found if paths), _MAX_CLUES))
        self._compares_objects = clues.compares_objects(failure)
        self._near = frames[0][0] if frames else ""
        inner = [frame for frame in frames if not is_test_file(frame[0])]
        for depth, (path, line) in enumerate(inner):
            self._suspect(self._around(path, line), 1.2 * 0.7**depth)

        tests = [frame for frame in frames if frame not in inner][:2]
        for path, line in tests:
            self._suspect_test(self._around(path, line), 0.6 if inner else 1, line)
        if not frames:
            self._from_names(failure)

    def from_words(self, prompt: str, among: Sequence[str] | None = None) -> None:
        """Suspect the lines that have the most of the prompt's rarer words, or their stems."""
        words = {w.removesuffix("s") for w in _words(prompt) - _COMMON_WORDS if len(w) > 1}
        project = self._project
        texts = project.texts() if among is None else ((p, project.text(p)) for p in among)
        hits = [
            (path, number, found)
            for path, text in texts
            if any(map(text.lower().__contains__, words))
            for number, line in enumerate(text.split("\n"))
            if (found := words & {w.removesuffix("s") for w in _words(line[:300])})
        ]
        counts = Counter(word for *_, found in hits for word in found)
        lines = {(path, number): found for path, number, found in hits}

        def rarity(found: Iterable[str]) -> float:
            return sum(math.log(1 + len(hits) / counts[word]) for word in found)

        def weight(place: tuple[str, int]) -> float:
            path, line = place
            nearby = {w for n in range(line - 4, line + 5) for w in lines.get((path, n), ())}
            return (rarity(lines[place]) + rarity(nearby)) / (1 + is_test_file(path))

        best = {path: (path, line) for path, line in sorted(lines, key=weight)}
        for place in heapq.nlargest(3, best.values(), weight):
            self._suspect(self._setting(*place), weight(place) ** 3)

    def follow_calls(self) -> None:
        followed: set[_Spot] = set()
        for _ in range(_MAX_FOLLOWED):
            waiting = (spot for spot in self.scores if spot not in followed)
            spot = max(waiting, key=self.scores.__getitem__, default=None)
            if spot is None:
                return
            followed.add(spot)
            if not is_test_file(spot.path):
                self._suspect_used(self._code(spot), min(self.scores[spot], 1) * 0.7, spot)

    def _from_names(self, failure: str) -> None:
        """Suspect the tests and files that a failure names, for a runner that gives no lines."""
        for name in clues.code_words(failure)[:_MAX_CLUES]:
            for path, found in self._definitions(name):
                spot = _Spot(path, found.start, found.end, found)
                (self._suspect_test if is_test_file(path) else self._suspect)(spot, 1)
        for name in clues.file_names(failure)[:_MAX_CLUES]:
            for path in self._project.named(name)[:1]:
                if is_test_file(path):
                    self._suspect_used(self._project.text(path), 0.5, _Spot(path, 0, 0))
                else:
                    self.suspect_file(path, 0.8)

    def _suspect_test(self, test: _Spot, score: float, line: int | None = None) -> None:
        self._suspect(test, 0.3)
        code = self._code(test)
        self._suspect_used(code, score * 0.6, test)
        if line is not None:
            failing = "".join(self._project.text(test.path).split("\n")[line : line + 1])
            self._suspect_used(failing, score, test)
            for name in clues.operators(failing) if test.path.endswith(".py") else ():
                is_faint = name == "__eq__" and not self._compares_objects
                self._suspect_name(name, score * (0.3 if is_faint else 0.9))

    def _suspect_used(self, code: str, score: float, user: _Spot) -> None:
        weights = clues.uses(code)
        if user.definition and is_test_file(user.path):  # A test is named for what it tests.
            subject = _words(user.definition.name)
            weights |= {n: w * 1.4 for n, w in weights.items() if _words(n) <= subject}
        for name in heapq.nlargest(_MAX_CLUES * 2, weights, weights.__getitem__):
            if score * weights[name] >= _FAINT:
                self._suspect_name(name, score * weights[name], user)

    def _suspect_name(self, name: str, score: float, user: _Spot | None = None) -> None:
        found = [
            (path, each)
            for path, each in self._definitions(name)
            if not is_test_file(path) and not (user and user.overlaps(_spot(path, each)))
        ]
        if not found and user:  # A language with no grammar here, or a constant.
            for spot in islice(self._declarations(name, user), 2):
                self._suspect(spot, score * (0.3 if language_of(spot.path) else 1))
        for path, each in found:
            share = score / math.sqrt(len(found))
            share *= 1.3 if path in self._named else 1
            if each.is_type and each.end - each.start > _MAX_LINES // 2:
                for member in outline(path, self._project.text(path)):
                    if each.holds(member) and member.name in (*_MAKERS, name):
                        self._suspect(_spot(path, member), share * 0.5)
            else:
                self._suspect(_spot(path, each), share)

    def suspect_file(self, path: str, score: float) -> None:
        text = self._project.text(path)
        if 0 < len(text.encode()) <= self._budget:
            self._suspect(_whole(path, text), score)

    def _suspect(self, spot: _Spot, score: float) -> None:
        if spot.end > spot.start and score > self.scores.get(spot, 0):
            self.scores[spot] = score

    def _definitions(self, name: str) -> list[tuple[str, Definition]]:
        if name not in self._defined:
            self._defined[name] = self._project.definitions(name, filter(language_of, self._paths))
        return self._defined[name]

    def _declarations(self, name: str, user: _Spot) -> Iterator[_Spot]:
        """The lines that start with a name or declare it, in files of the kind that uses it."""
        suffix = user.path[user.path.rfind(".") :]
        word = re.escape(name)
        form = rf"{word} *[=:]" if language_of(user.path) else rf"(?: *[a-z]+ )*{word}\b *[^\s.]"
        starts = re.compile(f"^{form}", re.MULTILINE)
        for path in self._paths:
            text = self._project.text(path)
            is_candidate = path.endswith(suffix) and name in text and not is_test_file(path)
            may_declare = is_candidate and starts.search(self._project.uses(name, path))
            if may_declare and (found := starts.search(text)):
                line = text.count("\n", 0, found.start())
                yield _Spot(path, line, line + 1) if language_of(path) else self._around(path, line)

    def _mentions(self, name: str) -> Iterator[_Spot]:
        word = re.compile(rf"(?<![\w$]){re.escape(name)}(?![\w$])")
        for path in self._paths:
            if name in (text := self._project.text(path)):
                for found in word.finditer(text):
                    yield self._setting(path, text.count("\n", 0, found.start()))

    @cached_property
    def _paths(self) -> list[str]:
        near = self._near or next(iter(self._named), "")
        return list(dict.fromkeys([*self._named, *(path for path, _ in self._project.texts(near))]))

    def _setting(self, path: str, line: int) -> _Spot:
        """A line with what it needs to be understood: a short file is shown whole."""
        text = self._project.text(path)
        is_short = len(text) <= self._budget // 3
        return _whole(path, text) if is_short else self._around(path, line, 4)

    def _around(self, path: str, line: int, margin: int = _AROUND) -> _Spot:
        """The function that holds a line, or else the lines near it."""
        text = self._project.text(path)
        for each in outline(path, text):
            is_short = each.end - each.start - len(each.doc) <= _MAX_LINES
            if each.start <= line < each.end and is_short and not each.is_type:
                return _spot(path, each)
        return _Spot(path, max(0, line - margin), min(line + margin + 1, _whole(path, text).end))

    def _code(self, spot: _Spot) -> str:
        lines = self._project.text(spot.path).split("\n")
        found = spot.definition
        start, doc = (found.header, found.doc) if found else (spot.start, ())
        wrappers = (line.partition("(")[0] for line in lines[spot.start : start])
        return "\n".join([*wrappers, *(lines[n] for n in range(start, spot.end) if n not in doc)])


def _spot(path: str, definition: Definition) -> _Spot:
    return _Spot(path, definition.start, definition.end, definition)


def _whole(path: str, text: str) -> _Spot:
    return _Spot(path, 0, len(text.removesuffix("\n").split("\n")) if text else 0)


def _words(text: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", text)}


def _excerpt(spot: _Spot, text: str) -> Excerpt:
    lines = text.split("\n")
    shown: Iterable[str] = lines[spot.start : spot.end]
    if spot.definition and len(doc := spot.definition.doc) > _MAX_DOC_LINES:
        shown = [
            *lines[spot.start : doc.start],
            _summary(lines[doc.start : doc.stop]),
            *lines[doc.stop : spot.end],
        ]
    elif spot[:3] == _whole(spot.path, text)[:3]:
        return Excerpt(spot.path, text, 1, spot.end, is_whole=True)
    return Excerpt(spot.path, "\n".join(shown), spot.start + 1, spot.end)


def _summary(doc: Sequence[str]) -> str:
    """A long docstring as one line. No word is cut, or a secret in it would go unrecognised."""
    indent = doc[0].removesuffix(doc[0].lstrip())
    words = "\n".join(line.strip() for line in doc).lstrip("r").strip("\"'\n")
    first = shorten(
        words.partition("\n\n")[0],
        200,
        placeholder="",
        break_on_hyphens=False,
        break_long_words=False,
    )
    return f'{indent}"""{first} {SHORTENED}"""'
