"""The files in `runner_outputs` are what the real runners printed, with neutral paths."""

from pathlib import Path

import pytest

from sayso.core.check.output import counts_in

OUTPUTS = Path(__file__).with_name("runner_outputs")


def printed_by(runner):
    return (OUTPUTS / f"{runner}.txt").read_text(encoding="utf-8")


def ran_and_failed(output):
    return (counts := counts_in(output)) and (counts.ran, counts.failed)


@pytest.mark.parametrize(
    "runner",
    [
        *("pytest-q", "pytest-qq", "pytest-colour", "pytest-xdist", "unittest"),
        *("node-tap", "node-spec", "jest", "vitest", "mocha", "mocha-tap"),
        *("cargo", "nextest", "go-v", "ctest"),
    ],
)
def test_two_passes_and_a_failure_count_but_skips_and_quoted_summaries_do_not(runner):
    output = printed_by(runner)
    assert ran_and_failed(output) == (3, 1)
    assert ran_and_failed(output.replace("\n", "\r\n")) == (3, 1)
    assert ran_and_failed(output + output) == (6, 2)


@pytest.mark.parametrize(
    ("runner", "expected"),
    [
        ("pytest-errors", (1, 2)),
        ("pytest-qq-errors", (1, 2)),
        ("pytest-teardown", (1, 1)),
        ("pytest-sub", (1, 3)),
        ("pytest-inner", (1, 1)),
        ("jest-broken", (1, 1)),
        ("vitest-broken", (1, 1)),
        ("mocha-hook", (1, 1)),
        ("go", (1, 1)),
        ("go-ok", (1, 0)),
        ("go-none", (0, 0)),
    ],
)
def test_a_failing_run_never_counts_more_tests_than_its_fix_will(runner, expected):
    assert ran_and_failed(printed_by(runner)) == expected


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("no tests ran in 0.01s", (0, 0)),
        ("3 deselected in 0.01s", (0, 0)),
        ("== 2 passed, 1 warning in 62.10s (0:01:02) ==", (2, 0)),
        ("1 passed, 3 subtests passed in 0.1s", (1, 0)),
        ("2 passed, 5 errors in 0.1s", (3, 5)),
        (".F [100%]\n--- Captured stdout call ---\nhi\n1 failed, 1 passed in 0.1s", (2, 1)),
        ("Ran 0 tests in 0.000s\n\nNO TESTS RAN", (0, 0)),
        ("Ran 1 test in 0.000s\n\nFAILED (failures=4)", (1, 4)),
        ("FAIL\tcalc [build failed]\nFAIL\tcalc/b [build failed]", (1, 2)),
        ("1..3\nok 1 - a\nnot ok 2 - b\nnot ok 3 - c # TODO later", (2, 1)),
        ("4 examples, 1 failure, 1 pending", (3, 1)),
        ("0 examples, 0 failures, 2 errors occurred outside of examples", (1, 2)),
        ("OK (3 tests, 5 assertions)", (3, 0)),
        ("Tests: 4, Assertions: 3, Failures: 1, Skipped: 1.", (3, 1)),
        ("Failed!  - Failed:     1, Passed:     2, Skipped:     1, Total:     4", (3, 1)),
        (
            "[ERROR] Tests run: 4, Failures: 1, Errors: 0, Skipped: 1, Time elapsed: 0.1 s\n"
            "[ERROR] Tests run: 4, Failures: 1, Errors: 0, Skipped: 1",
            (3, 1),
        ),
        ("", None),
        ("ok\nAll 3 passed", None),
        ("..", None),
        ("E   assert '3 passed in 0.1s' == ''", None),
    ],
)
def test_other_summaries(output, expected):
    assert ran_and_failed(output) == expected


def test_the_summaries_of_different_runners_add_up():
    assert ran_and_failed("".join(map(printed_by, ("pytest-q", "cargo", "jest")))) == (9, 3)


@pytest.mark.parametrize("unit", [".", " ", "1", "_ ", "= ", "1 passed, ", "\x1b[", "\n"])
def test_a_megabyte_of_near_misses_is_got_through(unit):
    noise = unit * (500_000 // len(unit))
    lines = f"{unit * 100}\n" * (5000 // len(unit))
    assert ran_and_failed(f"{noise}\n{lines}1 passed in 0.1s") == (1, 0)
