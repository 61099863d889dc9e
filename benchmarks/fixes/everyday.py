"""Ten small chores in a small project. sayso gets no check, and a program judges each one."""

import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from .jail import passes
from .task import Task, fresh_copy

PROJECT = Path(__file__).with_name("projects") / "tally"
_MAY_GROW = ("README.md", "tests/test_tally.py")
"""Any change to the code may come with a line of docs or a test."""


class Question(NamedTuple):
    prompt: str
    pattern: str
    answer: str
    """What the pattern first finds in the reply, so that listing every candidate does not do."""

    def judge(self, folder, reply):
        return re.findall(self.pattern, reply)[:1] == [self.answer] and not _changed(folder)


class Change(NamedTuple):
    prompt: str
    edits: tuple[str, ...]
    """The existing files that may be rewritten."""
    proof: str
    """A Python program that passes in the project once the change is made."""

    def judge(self, folder, _reply):
        others = _changed(folder).difference(self.edits)
        if not all(file in _MAY_GROW and _only_grew(folder, file) for file in others):
            return False
        with fresh_copy(folder) as copy:
            shutil.copytree(PROJECT / "tests", copy / "tests", dirs_exist_ok=True)
            return passes(f"python -c {shlex.quote(self.proof)} && python -m pytest -q", copy)


_FILE = r"\w+\.(?:py|js)\b"
_README = (PROJECT / "README.md").read_text()

CHORES = {
    "where-python": Question("Where is parse_amount defined?", _FILE, "money.py"),
    "where-javascript": Question("which file defines barWidth?", _FILE, "scale.js"),
    "value": Question("What is the monthly budget for travel set to?", r"\d{3,}", "275"),
    "rename": Change(
        "Rename the function fmt to format_cents, and update its callers.",
        ("tally/money.py", "tally/report.py", "tally/cli.py"),
        r"""
import pathlib, re
from tally.money import format_cents
assert format_cents(123456) == "$1,234.56"
assert not any(re.search(r"\bfmt\b", p.read_text()) for p in pathlib.Path("tally").glob("*.py"))
""",
    ),
    "flag": Change(
        "Add a --count flag to tally/cli.py that prints just the number of expenses.",
        ("tally/cli.py",),
        r"""
import pathlib, re, subprocess
def count(*more):
    said = subprocess.check_output(["python", "-m", "tally", "--count", *more], text=True)
    return re.findall(r"\d+", said)
pathlib.Path("one.csv").write_text("date,category,amount,note\n2025-01-01,food,2,Tea\n")
assert count() == ["7"] and count("--file", "one.csv") == ["1"]
""",
    ),
    "new-module": Change(
        "Create tally/dates.py with a function is_weekend(day) that takes a datetime.date and"
        " returns True for Saturday and Sunday.",
        (),
        """
from datetime import date
from tally.dates import is_weekend
assert [day for day in range(1, 10) if is_weekend(date(2025, 3, day))] == [1, 2, 8, 9]
""",
    ),
    "new-gitignore": Change(
        "add a .gitignore that ignores __pycache__ and .log files",
        (),
        """
import subprocess
subprocess.run(["git", "init", "--quiet"], check=True)
junk = ["tally/__pycache__/cli.pyc", "debug.log"]
check = ["git", "check-ignore", *junk, "tally/cli.py", "README.md"]
assert subprocess.check_output(check, text=True).split() == junk
""",
    ),
    "add-function": Change(
        "In tally/ledger.py, add a function largest(expenses) that returns the most expensive"
        " expense, or None if the list is empty.",
        ("tally/ledger.py",),
        """
from tally.ledger import largest, load
assert largest(load("expenses.csv")).note == "Train to Leeds"
assert largest([]) is None
""",
    ),
    "constant": Change(
        "Notes get cut off at 24 characters in the listing. Make it 40.",
        ("tally/report.py",),
        """
from datetime import date
from tally.ledger import Expense
from tally.report import listing
def shown(size):
    return listing([Expense(date(2025, 1, 1), "food", 100, "x" * size)]).count("x")
assert (shown(40), shown(41)) == (40, 40)
""",
    ),
    "typo": Change(
        "Fix the typo in the README: seperate should be separate.",
        ("README.md",),
        f"assert open('README.md').read().strip() == {_README.strip()!r}"
        ".replace('seperate', 'separate')",
    ),
}


def tasks():
    return [Task(name, PROJECT, chore.prompt, chore.judge) for name, chore in CHORES.items()]


def _changed(folder):
    """The project's files that were edited or lost."""
    paths = (path for path in PROJECT.rglob("*") if "__pycache__" not in path.parts)
    files = (path.relative_to(PROJECT).as_posix() for path in paths if path.is_file())
    return {file for file in files if _lines(folder / file) != _lines(PROJECT / file)}


def _only_grew(folder, file):
    remaining = iter(_lines(folder / file) or ())
    return all(line in remaining for line in _lines(PROJECT / file))


def _lines(path):
    return path.read_bytes().splitlines() if path.is_file() else None
