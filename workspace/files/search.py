"""Searching files on a model's behalf: which to look in, and how the matches read."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Final

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct

from ...events import SaysoError
from ...patterns import regex
from ...privacy.ignore import walk
from ...textfile import encoding_of
from .operations import MAX_FILE_BYTES, ShownText, legible

MAX_MATCHES: Final = 100

_GREP: Final = Path(__file__).with_name("grep.py")
_BRACES: Final = regex(r"\{([^{}]*)\}")
_MAX_GLOBS: Final = 100


class SearchQuery(Struct, frozen=True):
    pattern: str
    glob: str | None = None
    """As a line of .gitignore, with `{a,b}` for either. A leading `!` turns it round."""
    ignore_case: bool = False
    literal: bool = False
    limit: int = MAX_MATCHES


async def search(
    root: Path,
    query: SearchQuery,
    start: Path | None = None,
    timeout_s: float = 20,
    *,
    skip: Callable[[str], bool] = lambda _: False,
) -> ShownText:
    """The matching lines of the file `start`, or of that folder's files, less the ignored ones."""
    files = await run_sync(_searchable, root, start or root, query, skip, abandon_on_cancel=True)
    flags = re.IGNORECASE if query.ignore_case else 0
    job = json.dumps([_patterns(query), flags, files, query.limit + 1, timeout_s]).encode()
    ran = await anyio.run_process(
        [sys.executable, "-I", "-S", _GREP], input=job, cwd=root, check=False
    )
    found: list[tuple[str, int, str]] = [json.loads(line) for line in ran.stdout.split(b"\n")[:-1]]
    shown = [(legible(path), number, line) for path, number, line in found[: query.limit]]
    lines = [f"{path}:{number}:{line}" for path, number, line in shown]
    if ran.returncode:
        stopped = "The search did not finish in time. Use a simpler pattern."
        if not lines:
            raise SaysoError(stopped)
        lines.append(f"[{stopped}]")
    elif len(found) > query.limit:
        lines.append("[There are more matches. Use a narrower pattern.]")
    return ShownText("\n".join(lines) or "No matches.", tuple(sorted({path for path, *_ in shown})))


def _patterns(query: SearchQuery) -> list[str]:
    """The patterns to try. A model seldom says if `price(item)` is code or a regex, so both."""
    text = re.escape(query.pattern)
    if not query.literal and text != query.pattern:
        with suppress(re.error, OverflowError, RecursionError):
            return [text, re.compile(query.pattern).pattern]
    return [text]


def _searchable(
    root: Path, start: Path, query: SearchQuery, skip: Callable[[str], bool]
) -> list[tuple[str, str]]:
    """The name and the codec of each text file that a search is to read."""
    name = str(start).removeprefix(f"{root}/")
    if not start.is_dir():
        if start.stat().st_size > MAX_FILE_BYTES:
            raise SaysoError("This file is too large to search. Use grep in the shell.")
        return [(name, encoding_of(start).reader)]
    prefix = "" if start == root else f"{name.rstrip('/')}/"
    is_wanted = glob_filter(query.glob)
    files: list[tuple[str, str]] = []
    for path, kind in walk(start, workspace=root):
        if kind == "file" and is_wanted(path, prefix + path) and not skip(prefix + path):
            with suppress(OSError, SaysoError):
                if (file := start / path).stat().st_size <= MAX_FILE_BYTES:
                    files.append((prefix + path, encoding_of(file).reader))
    return sorted(files)


def glob_filter(glob: str | None) -> Callable[[str, str], bool]:
    """A test of paths against a glob, which may start at the searched folder or the workspace."""
    if not glob:
        return lambda _inner, _whole: True
    from pathspec import GitIgnoreSpec

    globs = islice(_expanded(glob.removeprefix("!").removeprefix("./")), _MAX_GLOBS)
    spec = GitIgnoreSpec.from_lines(globs)
    return lambda inner, whole: any(map(spec.match_file, (inner, whole))) != glob.startswith("!")


def _expanded(glob: str) -> Iterator[str]:
    if braces := _BRACES.search(glob):
        for choice in braces[1].split(","):
            yield from _expanded(glob[: braces.start()] + choice + glob[braces.end() :])
    else:
        yield from map(str.strip, glob.split(","))
