"""The log's unified diffs as ACP's: the old and the new text of each hunk, with its context."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from ...core.text import printable
from ...wire.content import Diff, ToolContent
from .markdown import output

_LINE: Final = re.compile(r"(.*)\n(\\ .*\n)?")
_HUNK: Final = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_CUT: Final = re.compile(r"^\[\.\.\. .* cut \.\.\.\]$", re.MULTILINE)
_NO_FILE: Final = "/dev/null"


def diff_content(diff: str, root: Path) -> tuple[ToolContent, ...]:
    if _CUT.search(diff):  # Past the cut, there is no telling which file a line belongs to.
        return (output(diff, "diff"),)
    return tuple(_parts(diff, root))


def _parts(diff: str, root: Path) -> Iterator[ToolContent]:
    lines = (found[1] if found[2] else f"{found[1]}\n" for found in _LINE.finditer(diff))
    before = after = ""
    for line in lines:
        if line.startswith("--- "):
            before = line[4:-1]
        elif line.startswith("+++ "):
            after = line[4:-1]
        elif hunk := _HUNK.match(line):
            old, new = _sides(lines, int(hunk[1] or 1), int(hunk[2] or 1))
            name = (before if after == _NO_FILE else after).partition("/")[2]
            yield Diff(str(root / name), new, None if before == _NO_FILE else old)
        else:
            yield output(line)  # A remark on a binary file, a mode or a symlink.


def _sides(lines: Iterator[str], old_size: int, new_size: int) -> tuple[str, str]:
    """Read by the header's counts, since a changed line can itself look like a header."""
    old: list[str] = []
    new: list[str] = []
    for line in lines:
        if not line.startswith("+"):
            old.append(line[1:])
        if not line.startswith("-"):
            new.append(line[1:])
        if len(old) >= old_size and len(new) >= new_size:
            break
    return printable("".join(old)), printable("".join(new))
