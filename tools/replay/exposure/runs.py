"""Telling which file each line of a sent text is from.

A line alone proves little, as many files have `return None`. So lines are matched in runs. The
line that the fewest files hold goes first, and its run grows both ways while the file agrees. The
common and blank lines in it are thereby taken, and cannot count for another file.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Final, Literal, NamedTuple, TypeAlias

from ....core.text import SHORTENED
from ....patterns import regex
from .files import KEY_CHARS, MAX_HOLDERS, FileLines, TextFiles
from .margins import Fit, LineReading, fit_of, guesses_at, lines_in, readings_of, start_before_hole
from .passages import SentPassage

Finding: TypeAlias = Literal["whole", "part", "uncertain"]

_ENOUGH_IF_NAMED: Final = 8
_ENOUGH: Final = 16
"""The letters and digits that a run needs, if nothing names its file."""
_FEW_FILES: Final = 3
_MAX_PLACES: Final = 20
_NEAR_LINES: Final = 100
_MAX_HEADING: Final = 500
_BEST_FIRST: Final[tuple[Fit, ...]] = ("whole", "part", "changed")
_SUMMARY_END: Final = f' {SHORTENED}"""'
_NOT_WORD: Final = regex(r"[\W_]+")


class _MatchedLine(NamedTuple):
    at: int
    """The line's index in the passage."""
    place: int
    """Its index in the file."""
    fit: Literal["whole", "part"]


class _LineRun(NamedTuple):
    file: FileLines
    steps: list[_MatchedLine]
    is_named: bool
    is_located: bool
    """Whether a margin gives the file's path, or the right number in a file that is named."""
    distance: int
    """How far the run is from where a margin's number or a diff's hunk puts it."""

    @property
    def lines(self) -> list[str]:
        return [self.file.lines[step.place] for step in self.steps]

    @property
    def is_whole_file(self) -> bool:
        return len(self.steps) == len(self.file.lines)

    @property
    def is_enough(self) -> bool:
        if self.is_located or (self.is_named and self.is_whole_file):
            return True
        letters = len(_NOT_WORD.sub("", "".join(self.lines)).encode(errors="replace"))
        return letters >= (_ENOUGH_IF_NAMED if self.is_named or self.is_whole_file else _ENOUGH)


def keys_in(passage: SentPassage, files: TextFiles) -> set[str]:
    """What to look up in the files, for a passage to be matched."""
    lines = set(lines_in(passage.text))
    read = (each.text for line in lines for each in readings_of(line, files.called))
    return {text[:KEY_CHARS] for text in chain(read, *map(guesses_at, lines)) if text}


class PassageMatcher:
    def __init__(
        self, passage: SentPassage, files: TextFiles, holders: Mapping[str, Sequence[str]]
    ) -> None:
        self._files, self._holders = files, holders
        self._readings = list(map(self._read, lines_in(passage.text)))
        self._rarity = list(map(self._fewest_holders, self._readings))
        self._called = files.named_in(passage.call)
        self._headings = list(self._headings_by_line())
        self._mentioned = self._called.union(*self._headings)
        self._hunks = list(self._hunks_by_line())
        self._owners: dict[int, tuple[str, int]] = {}
        """The file and the index there of each line that a run has taken."""
        self._taken: set[tuple[str, int]] = set()
        self._copies: set[str] = set()
        self._doubted: set[int] = set()

    def findings(self) -> Iterator[tuple[str, int, Finding]]:
        """Each path and line number that the passage holds."""

        def order(at: int) -> tuple[int, bool]:
            keys = (each.text[:KEY_CHARS] for each in self._readings[at])
            holders = (path for key in keys for path in self._holders.get(key, ()))
            return self._rarity[at] or MAX_HOLDERS, self._named(at).isdisjoint(holders)

        for at in sorted(range(len(self._readings)), key=order):
            if at not in self._owners and at not in self._doubted:
                yield from self._settle(at)

    def _read(self, line: str) -> list[LineReading]:
        readings = readings_of(line, self._files.called)
        guesses = () if self._fewest_holders(readings) else guesses_at(line)
        held = (text for text in guesses if text[:KEY_CHARS] in self._holders)
        return [*readings, *map(LineReading, islice(held, 1))]

    def _fewest_holders(self, readings: list[LineReading]) -> int:
        counts = (len(self._holders.get(each.text[:KEY_CHARS], ())) for each in readings)
        return min(filter(None, counts), default=0)

    def _headings_by_line(self) -> Iterator[set[str]]:
        """The files that were last named above each line, as in a diff or a traceback."""
        names = set[str]()
        for readings, is_known in zip(self._readings, self._rarity, strict=True):
            if not is_known:
                names = self._files.named_in(readings[0].text[:_MAX_HEADING]) or names
            yield names

    def _hunks_by_line(self) -> Iterator[int | None]:
        """The line number at which the hunk of a diff starts, for each line in one."""
        start = None
        for whole, *others in self._readings:
            if others and whole.text.startswith("@@"):
                start = others[0].number
            yield start

    def _named(self, at: int) -> set[str]:
        return self._called | self._headings[at]

    def _rank(self, at: int, run: _LineRun) -> tuple[int, ...]:
        path = run.file.path
        naming = path in self._headings[at], path in self._called, run.is_named
        is_new = (path, run.steps[0].place) not in self._taken
        return run.is_located, sum(map(bool, run.lines)), *naming, -run.distance, is_new

    def _settle(self, at: int) -> Iterator[tuple[str, int, Finding]]:
        """Give a line to the best run through it, or say that its file is uncertain."""
        runs = [run for run in self._runs_through(at) if run.is_enough]
        for run in [run for run in runs if not run.is_named]:
            if (own := self._beside_named_file(at, run)) is not None:
                runs.remove(run)
                self._copies.update([run.file.path] if run.is_whole_file else [])
                yield from _uncertain(run, run.steps if run.is_whole_file else own)
        if not runs:
            return
        rank = max(self._rank(at, run) for run in runs)
        best, *rivals = (run for run in runs if self._rank(at, run) == rank)
        tied = {run.file.path: run for run in reversed([best, *rivals])}.values()
        is_common = min(self._rarity[step.at] or MAX_HOLDERS for step in best.steps) == MAX_HOLDERS
        if best.is_named or not (len(tied) > 1 or is_common or self._is_inside_another(best)):
            for step in best.steps:
                self._owners[step.at] = best.file.path, step.place
                self._taken.add(self._owners[step.at])
                yield best.file.path, step.place + 1, step.fit
            return
        self._doubted.update(step.at for step in best.steps)
        for run in tied:
            if run.is_whole_file or (len(tied) <= _FEW_FILES and not is_common):
                yield from _uncertain(run, run.steps)

    def _beside_named_file(self, at: int, run: _LineRun) -> list[_MatchedLine] | None:
        """If a named file has most of a run, as a backup's original does: the steps it lacks."""
        written = [step for step in run.steps if run.file.lines[step.place]]
        for path in sorted(self._named(at)):
            places = self._files.opened(path).places
            own = [step for step in written if run.file.lines[step.place][:KEY_CHARS] not in places]
            if 3 * len(own) <= len(written):
                return own
        return None

    def _is_inside_another(self, run: _LineRun) -> bool:
        """Whether a run lies amid one other file's lines, so that file most likely once had it."""
        before, after = self._neighbour(run.steps[0].at, -1), self._neighbour(run.steps[-1].at, 1)
        is_inside = bool(before and after and before[0] == after[0] and before[1] < after[1])
        return is_inside and run.file.path not in self._mentioned

    def _neighbour(self, at: int, way: int) -> tuple[str, int] | None:
        nearby = range(at + way, at + way * _NEAR_LINES, way)
        return next(filter(None, map(self._owners.get, nearby)), None)

    def _runs_through(self, at: int) -> Iterator[_LineRun]:
        named = self._named(at)
        if self._rarity[at]:
            named = named | {near[0] for way in (-1, 1) if (near := self._neighbour(at, way))}
        for reading in self._readings[at]:
            holders = self._holders.get(reading.text[:KEY_CHARS], ())
            start = "" if holders else start_before_hole(reading.text)
            if not (holders or start):
                continue
            near = reading.number or self._hunks[at]
            if len(holders) == MAX_HOLDERS and len(reading.text) < _ENOUGH:
                holders = ()
            for path in reading.paths or sorted({*named, *holders} - self._copies):
                file, is_named = self._files.opened(path), path in named or bool(reading.paths)
                for place in self._places(file, reading, start, near):
                    if (fit := fit_of(reading.text, file.lines[place])) in ("whole", "part"):
                        yield self._run(
                            file, _MatchedLine(at, place, fit), reading, is_named=is_named
                        )

    def _places(
        self, file: FileLines, reading: LineReading, start: str, near: int | None
    ) -> list[int]:
        """The likeliest places of a line in a file. `start` is its start, if it has a hole."""
        key = reading.text[:KEY_CHARS]
        places = file.starting_with(start) if start else file.places.get(key, [])
        if near is not None:
            first = max(0, bisect_left(places, near - 1) - _MAX_PLACES // 2)
            return places[first : first + _MAX_PLACES]
        free = (place for place in places if (file.path, place) not in self._taken)
        return list(islice(free, _MAX_PLACES)) or places[:1]

    def _run(
        self, file: FileLines, first: _MatchedLine, reading: LineReading, *, is_named: bool
    ) -> _LineRun:
        shift = None if reading.number is None else reading.number - first.place - 1
        back, on = (list(self._grown(file, first, way, shift, is_named)) for way in (-1, 1))
        if not is_named and len(back) + len(on) + 1 < len(file.lines):
            for side in (back, on):
                while side and self._readings[side[-1].at][0].text == "":
                    side.pop()
        is_located = bool(reading.paths) or (is_named and shift == 0)
        steps = [*reversed(back), first, *on]
        if shift is None and (hunk := self._hunks[first.at]):
            shift = hunk - steps[0].place - 1
        return _LineRun(file, steps, is_named, is_located, abs(shift or 0))

    def _grown(
        self, file: FileLines, first: _MatchedLine, way: int, shift: int | None, is_named: bool
    ) -> Iterator[_MatchedLine]:
        """The lines on one side of `first` that go on as the file does."""
        at, place, skipped = first.at, first.place + way, 0
        while 0 <= (at := at + way) < len(self._readings) and 0 <= place < len(file.lines):
            if way > 0 and (text := self._readings[at][0].text).endswith(_SUMMARY_END):
                yield from _summarised(text, at, file, place)
                return
            fit = self._fit(at, file, place, shift)
            is_signed = self._readings[at][0].text.startswith(("+", "-", "\\ No newline"))
            if fit == "whole" or fit == "part":
                yield _MatchedLine(at, place, fit)
                place, skipped = place + way, 0
            elif is_signed and is_named and skipped < _NEAR_LINES:
                skipped += 1  # The side of a diff that the file does not have.
            elif fit == "changed":
                place += way
            else:
                return

    def _fit(self, at: int, file: FileLines, place: int, shift: int | None) -> Fit | None:
        line, readings = file.lines[place], self._readings[at]
        if len(readings) == 1 and _is_joined(readings[0].text, file, place):
            return "whole"
        if at in self._owners:
            return None
        texts = [
            each.text
            for each in readings
            if (not each.paths or file.path in each.paths)
            and each.number == (None if shift is None else place + 1 + shift)
        ]
        if line in texts:
            return "whole"
        fits = {fit_of(text, line) for text in texts}
        return next((fit for fit in _BEST_FIRST if fit in fits), None)


def _is_joined(text: str, file: FileLines, place: int) -> bool:
    """Whether a text is a file's first or last line and more, as `cat` joins files."""
    line, is_last = file.lines[place], place == len(file.lines) - 1
    if not _ENOUGH_IF_NAMED <= len(line) < len(text):
        return False
    return (is_last and text.startswith(line)) or (place == 0 and text.endswith(line))


def _summarised(summary: str, at: int, file: FileLines, start: int) -> Iterator[_MatchedLine]:
    """The lines of a docstring that sayso joined into one, for an excerpt."""
    rest = summary.removesuffix(_SUMMARY_END).removeprefix('"""')
    for place, line in enumerate(islice(file.lines, start, None), start):
        words = " ".join((line.lstrip("r").lstrip("\"'") if place == start else line).split())
        if not rest.startswith(words) or not rest:
            if rest and words.startswith(rest):
                yield _MatchedLine(at, place, "part")
            return
        yield _MatchedLine(at, place, "whole")
        rest = rest.removeprefix(words).lstrip()


def _uncertain(run: _LineRun, steps: list[_MatchedLine]) -> Iterator[tuple[str, int, Finding]]:
    return ((run.file.path, step.place + 1, "uncertain") for step in steps)
