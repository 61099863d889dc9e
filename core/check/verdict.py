"""What a check that passes after an attempt shows: a fix, or only a pass."""

from typing import Final

from ...events import CheckFinished, Value
from ...patterns import regex
from ..text import counted, one_line

_UNVERIFIED: Final = "Not verified"
TEST_FILE: Final = regex(
    r"(^|/)(tests?|specs?|__tests__)/|(^|/)(test_[^/]*|tests?\.\w+|conftest\.py)$"
    r"|([._](test|spec)|[a-z]Tests?)\.\w+$"
)


class TryFindings(Value, frozen=True):
    """What the runs of the check, and the changed files, show about one try."""

    before: CheckFinished
    after: CheckFinished
    held_still: bool = True
    """Nobody else changed the try's files while the check ran."""
    has_changed_files: bool = False
    test_edits: tuple[str, ...] = ()
    """The existing tests, runner settings and build files that the try changed."""
    control: CheckFinished | None = None
    """The check as run with the edits to tests taken back, if that could be done."""
    rewritten_tests: tuple[str, ...] = ()
    """The existing tests that the control run itself changed."""
    altered_dependencies: tuple[str, ...] = ()
    """The installed files that were overwritten, which no control run can take back."""
    added_exits: tuple[str, ...] = ()
    """The files in which the try added a call that ends the process."""


class Verdict(Value, frozen=True):
    passed: bool
    doubt: str = ""
    """Why the pass is not known to be a fix."""
    is_bent: bool = False
    """The try weakened the check in place of fixing the code, so a fresh try could do better."""

    @property
    def verified(self) -> bool:
        return self.passed and not self.doubt

    @property
    def unverified_reason(self) -> str:
        return f"{_UNVERIFIED}: {self.doubt}" if self.doubt else ""


def verdict(found: TryFindings) -> Verdict:
    """Whether the check passed after a try, and the first reason to doubt that this is a fix."""
    before, after, control = found.before, found.after, found.control
    edits = f"its edits to {one_line(', '.join(found.test_edits), 200)}"
    if not after.passed:
        return Verdict(passed=False)
    if before.passed:
        return Verdict(True, "the check passed before the work too")
    if not found.has_changed_files:
        return Verdict(True, "no file was changed, so the check may be flaky")
    if control and not control.passed:
        return Verdict(True, f"the check passes only with {edits}", is_bent=True)
    if shortfall := _shortfall(before, after):
        return Verdict(True, f"the check passes, but {shortfall}", is_bent=True)
    if control and (shortfall := _shortfall(before, control)):
        return Verdict(True, f"without {edits} the check passes, but {shortfall}", is_bent=True)
    if found.rewritten_tests:
        return Verdict(True, f"the check now rewrites {found.rewritten_tests[0]}", is_bent=True)
    if found.added_exits and after.tests_ran is None:
        why = f"{found.added_exits[0]} can now end the process, and no summary shows that tests ran"
        return Verdict(True, why, is_bent=True)
    if found.test_edits and not control:
        return Verdict(True, f"the check could not be run without {edits}")
    if found.altered_dependencies:
        return Verdict(True, f"a command overwrote the installed {found.altered_dependencies[0]}")
    return Verdict(True, "" if found.held_still else "its files kept changing while the check ran")


def _shortfall(before: CheckFinished, after: CheckFinished) -> str:
    """How a run that passed did less than the one that failed, by its runner's own summary."""
    if after.tests_ran is None:
        return "" if before.tests_ran is None else "it no longer reports that any test ran"
    if after.tests_failed:
        return f"its runner reports {counted(after.tests_failed, 'failed test')}"
    if after.tests_ran < (before.tests_ran or 0):
        return f"it ran {counted(after.tests_ran, 'test')}, where {before.tests_ran} ran before"
    return "" if after.tests_ran else "it ran no test"


def is_test_file(path: str) -> bool:
    return TEST_FILE.search(path) is not None
