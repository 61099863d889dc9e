import pytest

from sayso.core.check.verdict import TryFindings, verdict
from sayso.events import CheckFinished


def check(passed, ran=None, failed=None):
    return CheckFinished("after", passed, int(not passed), tests_ran=ran, tests_failed=failed)


FAILS, PASSES = check(False, 5, 1), check(True, 5, 0)
EDITED = {"test_edits": ("test_a.py",)}


@pytest.mark.parametrize(
    ("before", "after", "more", "doubt", "is_bent"),
    [
        (FAILS, PASSES, {}, "", False),
        (FAILS, check(True, 9, 0), {}, "", False),
        (check(False), check(True), {}, "", False),
        (FAILS, PASSES, EDITED | {"control": PASSES}, "", False),
        (FAILS, PASSES, {"added_exits": ("cli.py",)}, "", False),
        (PASSES, PASSES, {}, "passed before", False),
        (FAILS, PASSES, {"has_changed_files": False}, "no file was changed", False),
        (FAILS, PASSES, EDITED, "could not be run without its edits to test_a.py", False),
        (FAILS, PASSES, EDITED | {"control": FAILS}, "only with its edits to test_a.py", True),
        (FAILS, PASSES, EDITED | {"control": check(True, 4, 0)}, "ran 4 tests, where 5", True),
        (FAILS, PASSES, {"held_still": False}, "kept changing", False),
        (FAILS, PASSES, {"altered_dependencies": ("a.js",)}, "the installed a.js", False),
        (FAILS, PASSES, {"rewritten_tests": ("test_a.py",)}, "now rewrites test_a.py", True),
        (FAILS, check(True, 4, 0), {}, "ran 4 tests, where 5", True),
        (FAILS, check(True, 5, 1), {}, "reports 1 failed test", True),
        (FAILS, check(True), {}, "no longer reports", True),
        (check(False), check(True, 0, 0), {}, "ran no test", True),
        (check(False), check(True), {"added_exits": ("a.py",)}, "a.py can now end", True),
    ],
)
def test_a_pass_is_verified_only_if_nothing_casts_doubt(before, after, more, doubt, is_bent):
    found = verdict(TryFindings(before, after, **{"has_changed_files": True} | more))
    assert (found.passed, found.verified, found.is_bent) == (True, not doubt, is_bent)
    assert doubt in found.unverified_reason


def test_a_failure_is_no_pass_and_needs_no_reason():
    found = verdict(TryFindings(FAILS, FAILS))
    assert (found.passed, found.verified, found.unverified_reason) == (False, False, "")
