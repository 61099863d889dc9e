"""Which commits have the shape of a small fix with a test. Their messages are never read."""

import re
from posixpath import basename
from typing import Final, Literal, TypeAlias

from ...core.check.edits_to_tests import is_code
from ...core.check.verdict import is_test_file
from ...events import Value
from ...patterns import regex
from .history import CommitChanges, ProjectHistory, changed_lines

MAX_FILES: Final = 2
MAX_LINES: Final = 20
"""Added and removed lines of source, together."""

Misfit: TypeAlias = Literal["no_test", "large", "feature"]

_NOT_SOURCE: Final = regex(r"^(docs?|examples?|bench(marks?)?)/|^(setup|noxfile)\.py$")
_DEFINITION: Final = regex(
    r"""\b(?:def|class|function\*?|fn|func)\ +(\w+)
      | ^(?:export\ +)?(?:const|let|var)\ +(\w+)
      | \.(\w+)\ =\ (?:async\ )?function\b
      | ^\ +(?:static\ |async\ )*(\w+)\(.*\)\ \{$""",
    re.VERBOSE | re.MULTILINE,
)


class Fix(Value, frozen=True):
    commit: str
    sources: tuple[str, ...]
    """The source files that it modified."""
    tests: tuple[str, ...]
    """The files of the tests that it added, modified or removed, with their data."""


def fix_in(history: ProjectHistory, changes: CommitChanges) -> Fix | Misfit:
    commit, statuses = changes
    tests = tuple(filter(is_test_file, statuses))
    sources = tuple(
        path
        for path in statuses
        if is_code(path) and not (path in tests or _NOT_SOURCE.match(path))
    )
    if not (sources and any(statuses[path] != "D" for path in tests)):
        return "no_test"
    if len(sources) > MAX_FILES or any(statuses[path] != "M" for path in sources):
        return "large"
    patch = history.patch(commit, sources)
    added = changed_lines(patch, "+")
    if len(added) + len(changed_lines(patch, "-")) > MAX_LINES:
        return "large"
    fix = Fix(commit, sources, tests)
    return "feature" if _tests_a_new_name(history, fix, added) else fix


def is_test_module(path: str) -> bool:
    """Whether a runner can be given this file of the tests, which is then no helper or data."""
    name = basename(path)
    if name.endswith(".py"):
        return name.startswith("test") or name.endswith(("_test.py", "_spec.py"))
    is_helper = re.search(r"(^|/)_*(support|fixtures?|helpers?|utils|mocks)_*/", path)
    return bool(re.search(r"\.[cm]?[jt]sx?$", name)) and not (is_helper or "-d." in name)


def _tests_a_new_name(history: ProjectHistory, fix: Fix, added: list[str]) -> bool:
    defined = {match[match.lastindex or 0] for match in _DEFINITION.finditer("\n".join(added))}
    if not defined:
        return False
    before = "\n".join(history.text_before(fix.commit, path) for path in fix.sources)
    tested = "\n".join(changed_lines(history.patch(fix.commit, fix.tests), "+"))
    return bool(defined.intersection(re.findall(r"\w+", tested)) - {*re.findall(r"\w+", before)})
