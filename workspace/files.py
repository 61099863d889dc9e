"""Reading, searching and changing files on a model's behalf.

Paths arrive resolved and permitted. A refusal is a `SaysoError` written for the model, and trouble
with the disk is an `OSError`.
"""

import io
import json
import os
import re
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import Final, TextIO

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct

from ..core.text import size_text
from ..events import SaysoError
from .blobs import draft_for
from .ignore import walk
from .matching import replace_once
from .text import open_text, regular

MAX_FILE_BYTES: Final = 20_000_000
"""A larger file can be read in parts, but is neither searched nor edited."""
MAX_MATCHES: Final = 100
PAGE_NOTE: Final = re.compile(r"(?m)^\[.* Read on with offset=\d+\.\]\Z")
"""Ends a page that stops short of the end of its file."""

_GREP: Final = Path(__file__).with_name("grep.py")


class Excerpt(Struct, frozen=True):
    text: str
    files: tuple[str, ...] = ()
    """The files that the text quotes."""


async def read(
    path: Path, name: str, *, offset: int = 1, limit: int | None = None, budget: int = 50_000
) -> Excerpt:
    """Whole lines from line `offset` on, in about `budget` bytes. A folder has a line per entry."""
    return await run_sync(_read, path, name, offset, limit, budget, abandon_on_cancel=True)


async def search(
    root: Path,
    pattern: str,
    timeout_s: float = 20,
    *,
    skip: Callable[[str], bool] = lambda _: False,
) -> Excerpt:
    """The lines that match a regular expression, in the files not ignored or skipped."""
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise SaysoError(f"Not a valid regular expression: {error}. Escape it with \\.") from None
    paths = await run_sync(_searchable, root, skip, abandon_on_cancel=True)
    job = json.dumps([pattern, paths, MAX_MATCHES + 1, timeout_s]).encode()
    ran = await anyio.run_process(
        [sys.executable, "-I", "-S", _GREP], input=job, cwd=root, check=False
    )
    found: list[tuple[str, int, str]] = [json.loads(line) for line in ran.stdout.split(b"\n")[:-1]]
    shown = [(_legible(path), number, line) for path, number, line in found[:MAX_MATCHES]]
    lines = [f"{path}:{number}:{line}" for path, number, line in shown]
    if ran.returncode:
        stopped = "The search did not finish in time. Use a simpler pattern."
        if not lines:
            raise SaysoError(stopped)
        lines.append(f"[{stopped}]")
    elif len(found) > MAX_MATCHES:
        lines.append("[There are more matches. Use a narrower pattern.]")
    return Excerpt("\n".join(lines) or "No matches.", tuple(sorted({path for path, *_ in shown})))


async def edit(path: Path, old: str, new: str) -> None:
    """Replace the one occurrence of `old`, whatever line ends and spacing the file uses."""
    await run_sync(_edit, path, old.encode(), new.encode())


async def write(path: Path, content: str) -> None:
    await run_sync(_write, path, content.encode())


def _read(path: Path, name: str, offset: int, limit: int | None, budget: int) -> Excerpt:
    if path.is_dir():
        with os.scandir(path) as entries:
            names = sorted(
                _legible(e.name) + "/" * e.is_dir(follow_symlinks=False) for e in entries
            )
        listing = io.StringIO("".join(f"{entry}\n" for entry in names))
        return Excerpt(_page(listing, offset, limit, budget) or "The folder is empty.")
    with open_text(path) as file:
        return Excerpt(_page(file, offset, limit, budget) or "The file is empty.", (name,))


def _page(file: TextIO, offset: int, limit: int | None, budget: int) -> str:
    number = 1
    while number < offset and (piece := file.readline(budget)):
        number += piece.endswith("\n")
    lines: list[str] = []
    room = budget
    while line := file.readline(budget + 1):
        room -= len(line.encode())
        if room < 0 and not lines:
            start = line.encode()[:budget].decode(errors="ignore")
            return f"{start}\n[This long line is cut. Read on with offset={offset + 1}.]"
        if room < 0 or len(lines) == limit:
            return f"{''.join(lines)}[There is more. Read on with offset={offset + len(lines)}.]"
        lines.append(line)
    if offset > 1 and not lines:
        raise SaysoError(f"There is no line {offset}. Use a smaller offset.")
    return "".join(lines)


def _searchable(root: Path, skip: Callable[[str], bool]) -> list[str]:
    paths: list[str] = []
    for path, entry in walk(root, ignored_files=False):
        with suppress(OSError):
            if entry.is_file(follow_symlinks=False) and entry.stat().st_size <= MAX_FILE_BYTES:
                paths.append(path)
    return sorted(filterfalse(skip, paths))


def _edit(path: Path, old: bytes, new: bytes) -> None:
    if not old:
        raise SaysoError("`old` is empty. Give the text to replace, or use write_file.")
    if old == new:
        raise SaysoError("`old` and `new` are the same, so nothing would change.")
    if regular(path).st_size > MAX_FILE_BYTES:
        raise SaysoError(f"A file over {size_text(MAX_FILE_BYTES)} cannot be edited.")
    _write(path, replace_once(path.read_bytes(), old, new))


def _write(path: Path, data: bytes) -> None:
    mode = stat.S_IMODE(regular(path).st_mode) if path.exists() else None
    # A rename would replace a read-only file without complaint.
    if mode is not None and not os.access(path, os.W_OK):
        raise SaysoError("The file is read-only.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_for(path)
    try:
        with draft.open("xb") as file:
            if mode is not None:
                draft.chmod(mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _legible(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
