"""Reading a check's output: the part about the failure, and how many tests ran and failed.

A local model reads some twenty tokens a second, and a test runner spends most of its words on
progress, warnings and frames that repeat.

The counts from before and after an attempt are compared, so a right fix must never look like
fewer tests. Failures that are not tests of their own (subtests, hooks, files that do not load)
are therefore kept apart from those that are.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Final, NamedTuple

from ...events import Value
from ...patterns import regex
from ..text import clip

_WIDTH: Final = 200
_ASIDES: Final = regex(
    r"^=+ (?:warnings summary|slowest .*|tests coverage) =+\n(?:(?!=).*\n)*"
    r"|^=+ test session starts =+\n(?:(?![=_!]).*\n)*",
    re.MULTILINE,
)
_NOISE: Final = regex(
    r"""[\sE]*[\^~|?+_ -]*                       # blank, or marks under a line
      | (\S+\ )?[.FEsxX]+\s*(\[\s*\d+%\])?       # a row of progress
      | \s*(ok|PASS(ED)?|--- PASS:|=== RUN|[✓✔√])\s.* | .*\s(PASSED\s.*|\.\.\.\ ok)
      | (={3,}|!{3,})\s.*\s(={3,}|!{3,})
      | \d+\ failed.*\ in\ [\d.]+s.*
      | .*\(node:internal/.* | \s*at\ node:.*""",
    re.VERBOSE,
)
_RULED: Final = regex(r"^_{3,} (.*) _{3,}$")
_SUMMARY_WIDTH: Final = 300
"""Lines of output are cut to this width, which bounds the cost of every pattern."""
_COLOUR: Final = regex(r"\x1b\[[0-9;?]*+[A-Za-z]")
_COUNT_FIRST: Final = regex(r"\b(?P<count>\d{1,9}) (?P<label>[a-z]+)")
_LABEL_FIRST: Final = regex(r"(?P<label>[A-Za-z][a-z ]*+)[:=] *+(?P<count>\d{1,9})")
_QUOTES: Final = (
    (regex(r"---- .* stdout ----$"), regex(r"(failures|successes):$")),
    (regex(r" +Starting \d+ tests? across "), regex(r" +Summary \[")),
    (regex(r"Test project "), regex(r"\d+% tests passed|\t *\d+ - ")),
)
"""The lines between which cargo, nextest and ctest show what the tests themselves printed."""
_PYTEST_SUMMARY: Final = regex(
    r"(?:=+ )?(?:no tests ran|\d+ (?:subtests )?(?:passed|failed|skipped|deselected|xpassed"
    r"|xfailed|warnings?|errors?)(?:, \d+ [a-z ]+)*) in [\d.]+(?:s| seconds)(?: \(.*\))?(?: =+)?$"
)
_PYTEST_CAPTURE: Final = regex(r"-+ Captured \w+ \w+ -+$")
_PYTEST_HEADING: Final = regex(r"=+ (short test summary info|warnings summary) =+$|_+ .+ _+$")


class TestCounts(Value, frozen=True):
    ran: int
    """The tests that passed or failed. Errors outside the tests add at most one."""
    failed: int


class _RunnerSummary(NamedTuple):
    ran: int = 0
    failed: int = 0
    errors: int = 0
    """Failures to collect or set up an unknown number of tests, which neither count holds."""


def gist(output: str, limit: int) -> str:
    """The lines of a check's output that tell of the failure, each once, in about `limit` bytes."""
    lines = (line[:_WIDTH].rstrip() for line in _ASIDES.sub("", output).splitlines())
    telling = (_RULED.sub(r"\1", line) for line in lines if not _NOISE.fullmatch(line))
    return clip("\n".join(dict.fromkeys(telling)) or output.strip(), limit)


def counts_in(output: str) -> TestCounts | None:
    """The sum of the summaries in a check's output, or None if it has none."""
    if not (summaries := [*_summaries(output, only_traceable=False)]):
        return None
    ran, failed, errors = map(sum, zip(*summaries, strict=True))
    return TestCounts(ran=ran + min(errors, 1), failed=failed + errors)


def has_traceable_failure(output: str) -> bool:
    """Whether a test has failed under a runner that sayso's probes can follow."""
    return any(summary.failed for summary in _summaries(output, only_traceable=True))


def _summaries(output: str, *, only_traceable: bool) -> Iterator[_RunnerSummary]:
    lines = (line[:_SUMMARY_WIDTH].rstrip() for line in _COLOUR.sub("", output).splitlines())
    text = "\n".join(_outside_captures(_outside_quotes(filter(None, lines)))) + "\n"
    others = () if only_traceable else (_go, _ctest, _one_liners)
    for read in (_pytest, _unittest, _node_or_tap, _jest_and_vitest, _mocha, *others):
        yield from read(text)


def _outside_quotes(lines: Iterator[str]) -> Iterator[str]:
    end = None
    for line in lines:
        if end is None or end.match(line):
            yield line
            end = next((end for start, end in _QUOTES if start.match(line)), None)


def _outside_captures(lines: Iterator[str]) -> Iterator[str]:
    """Leave out pytest's captured output, which has no end mark and may hold whole sessions."""
    for line in lines:
        yield line
        if not _PYTEST_CAPTURE.match(line):
            continue
        depth, last = 0, ""
        for captured in lines:
            is_summary = _PYTEST_SUMMARY.match(captured)
            if "= test session starts =" in captured:
                depth += 1
            elif is_summary and depth:
                depth, last = depth - 1, captured
            elif is_summary:
                last = captured
            elif not depth and _PYTEST_HEADING.match(captured):
                last = captured
                break
        yield last


def _find(pattern: str, text: str) -> list[re.Match[str]]:
    """The matches of a pattern that start a line."""
    return list(re.finditer(f"^(?:{pattern})", text, re.MULTILINE))


def _reports(pattern: str, text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Each of a runner's summaries, paired with the text that leads up to it."""
    start = 0
    for summary in _find(pattern, text):
        yield text[start : summary.start()], summary
        start = summary.end()


def _counts(text: str, form: re.Pattern[str] = _COUNT_FIRST) -> Counter[str]:
    return Counter({found["label"].lower(): int(found["count"]) for found in form.finditer(text)})


def _pytest(text: str) -> Iterator[_RunnerSummary]:
    rest = 0
    for report, summary in _reports(_PYTEST_SUMMARY.pattern, text):
        yield _pytest_summary(report, _counts(summary[0]))
        rest = summary.end()
    # With -qq there is no summary, only the rows of progress.
    report = text[rest:]
    rows = _find(r"(?:\S+ )?([.FEsxXuy,-]++) *\[ *\d+%\]$", report)
    broken = _find(r"!+ Interrupted: (\d{1,9}) errors? during collection", report)
    if rows or broken:
        marks = Counter("".join(row[1] for row in rows))
        errors = marks["E"] + sum(int(found[1]) for found in broken)
        failed = marks["F"] + len(_find("SUBFAILED", report))
        yield _pytest_summary(report, Counter(passed=marks["."], failed=failed, errors=errors))


def _pytest_summary(report: str, counts: Counter[str]) -> _RunnerSummary:
    errors = counts["error"] + counts["errors"]
    subtests = min(len(_find("SUBFAILED", report)), counts["failed"])
    teardowns = min(len(_find("_+ ERROR at teardown of ", report)), errors)
    ran = counts["passed"] + counts["failed"] - subtests
    return _RunnerSummary(ran, counts["failed"] + teardowns, errors - teardowns)


def _unittest(text: str) -> Iterator[_RunnerSummary]:
    pattern = r"Ran (\d{1,9}) tests? in [\d.]+s\n((?:OK|FAILED|NO TESTS RAN).*)"
    for report, summary in _reports(pattern, text):
        counts = _counts(summary[2], _LABEL_FIRST)
        unloaded = len(_find(r"ERROR: \S+ \(unittest\.loader\._FailedTest", report))
        ran = int(summary[1]) - counts["skipped"] - counts["expected failures"] - unloaded
        failed = counts["failures"] + counts["errors"] + counts["unexpected successes"] - unloaded
        yield _RunnerSummary(max(ran, 0), max(failed, 0), unloaded)


def _node_or_tap(text: str) -> Iterator[_RunnerSummary]:
    mark = "[#\N{INFORMATION SOURCE}]"
    pattern = rf"{mark} pass (\d{{1,9}})\n{mark} fail (\d{{1,9}})\n{mark} cancelled (\d{{1,9}})$"
    for summary in (summaries := _find(pattern, text)):
        passed, failed, cancelled = map(int, summary.groups())
        yield _RunnerSummary(passed + failed + cancelled, failed + cancelled)
    if not summaries and _find(r"1\.\.\d+( #.*)?$", text):
        results = _find(r"(not )?ok(?: \d| -|$)(?!.*# *(?i:skip|todo))", text)
        yield _RunnerSummary(len(results), sum(1 for result in results if result[1]))


def _jest_and_vitest(text: str) -> Iterator[_RunnerSummary]:
    pattern = r"Tests: +(?:\d+ \w+, )*\d+ total$| +Tests  (?:no tests|\d.* \(\d+\))$"
    for report, summary in _reports(pattern, text):
        counts = _counts(summary[0])
        unloaded = _find(r" +● Test suite failed to run| FAIL .* \[ .* \]$", report)
        # Jest repeats its failures at the end of a long run.
        errors = len(unloaded) // (2 if "\nSummary of all failing tests\n" in report else 1)
        yield _RunnerSummary(counts["passed"] + counts["failed"], counts["failed"], errors)


def _mocha(text: str) -> Iterator[_RunnerSummary]:
    summaries = _find(r"  \d+ passing \(\w+\)(?:\n  \d+ (?:pending|failing)$){0,2}", text)
    hooks = len(_find(r' +"(?:before|after) (?:all|each)" hook.*:$', text))
    for summary in summaries:
        counts = _counts(summary[0])
        hooks -= (own := min(hooks, counts["failing"]))
        yield _RunnerSummary(counts["passing"] + counts["failing"] - own, counts["failing"])


def _go(text: str) -> Iterator[_RunnerSummary]:
    """Read `go test`. Without -v it names only failing tests, so a package counts as one test."""
    for report, package in _reports(r"(ok  |FAIL)\t\S+[\t ](.*)", text):
        failed = len(_find("--- FAIL: ", report))
        if package[1] == "FAIL" and not failed:
            yield _RunnerSummary(len(_find("--- PASS: ", report)), errors=1)
        elif _find("=== RUN ", report):
            yield _RunnerSummary(len(_find("--- PASS: ", report)) + failed, failed)
        else:
            yield _RunnerSummary(0 if "[no tests to run]" in package[2] else 1, min(failed, 1))


def _ctest(text: str) -> Iterator[_RunnerSummary]:
    skipped = len(_find(r"\t *\d+ - .* \(Skipped\)$", text))
    for summary in _find(r"\d+% tests passed(?:, (\d{1,9}) tests? failed)? out of (\d{1,9})", text):
        skipped -= (own := min(skipped, int(summary[2])))
        yield _RunnerSummary(int(summary[2]) - own, int(summary[1] or 0))


def _one_liners(text: str) -> Iterator[_RunnerSummary]:
    for cargo in _find(r"test result: (?:ok|FAILED)\. .*| +Summary \[.*\] .* tests? run: .*", text):
        counts = _counts(cargo[0])
        failed = counts["failed"] + counts["timed"] + counts["exec"]
        yield _RunnerSummary(counts["passed"] + failed, failed)
    for rspec in _find(r"\d+ examples?, \d+ failures?.*", text):
        counts = _counts(rspec[0].replace("s,", ",").removesuffix("s"))
        errors = counts["error"] + counts["errors"]
        yield _RunnerSummary(counts["example"] - counts["pending"], counts["failure"], errors)
    for dotnet in _find(r"(?:Passed|Failed|Skipped)! +- (Failed: .*)", text):
        counts = _counts(dotnet[1], _LABEL_FIRST)
        yield _RunnerSummary(counts["passed"] + counts["failed"], counts["failed"])
    for phpunit in _find(r"OK \((\d{1,9}) tests?, \d+ assertions?\)", text):
        yield _RunnerSummary(int(phpunit[1]))
    surefire = r"(?:\[\w+\] )?Tests run: \d+(?:, \w+: \d+)+$"
    for junit_style in _find(rf"{surefire}|Tests: \d+, Assertions: .*", text):
        counts = _counts(junit_style[0], _LABEL_FIRST)
        ran = counts["tests run"] + counts["tests"] - counts["skipped"] - counts["incomplete"]
        yield _RunnerSummary(ran, counts["failures"] + counts["errors"])
