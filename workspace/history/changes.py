"""Sequences of changes to files: their net effect, their opposite, and how they read."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Final
from urllib.parse import quote, unquote_to_bytes

from ...core.text import printable
from ...events import FileChange, FileState
from ...textfile import has_lines
from ...tree import Stamp, stamp_of
from ..diff import hunks
from ..paths import real
from ..process import Output
from .store import Store

MAX_TEXT_BYTES: Final = 20_000_000
"""A file over this size is saved and put back, but neither compared nor merged line by line."""

_WORD: Final = re.compile(rb"[\w\x80-\xff]+")
_QUOTED: Final = "./"
"""Starts a percent-encoded name. No other name of a change starts like this."""


def name_of(path: str) -> str:
    """A path as an event can hold it, even when its bytes are not UTF-8."""
    raw = os.fsencode(path)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return _QUOTED + quote(raw)


def path_of(name: str) -> str:
    quoted = name.startswith(_QUOTED)
    return os.fsdecode(unquote_to_bytes(name.removeprefix(_QUOTED)) if quoted else name.encode())


def folders_of(path: str) -> list[str]:
    """The folders that lead to a path, innermost first."""
    return [f"{folder}/" for folder in PurePosixPath(path).parents[:-1]]


def is_inside(root: Path, path: str) -> bool:
    """Whether a relative path stays in the workspace, and passes through no symlink on its way."""
    full = root / path
    return root in full.parents and full.name != ".." and real(full.parent) == full.parent


def stamp_at(root: Path, path: str) -> Stamp | None:
    """The stamp at a path, or None. A folder counts only if the path ends in a slash."""
    stamp = stamp_of(f"{root}/{path.rstrip('/')}")
    return stamp if stamp and stat.S_ISDIR(stamp.mode) == path.endswith("/") else None


def state_of(stamp: Stamp, blob: str | None) -> FileState:
    return FileState(blob, stamp.mode, stamp.owner, stamp.inode, stamp.size, stamp.mtime_ns)


def identity(state: FileState | Stamp) -> tuple[int, int, int]:
    """The parts of a file's status that a move keeps, and a write does not."""
    if stat.S_ISDIR(state.mode):
        return state.inode, 0, 0
    return state.inode, state.size, state.mtime_ns


def has_same_bytes(a: FileState | None, b: FileState | None) -> bool:
    if not (a and b) or stat.S_IFMT(a.mode) != stat.S_IFMT(b.mode):
        return False
    if a.blob is not None and b.blob is not None:
        return a.blob == b.blob
    return identity(a) == identity(b) != (0, 0, 0)


def is_same(a: FileState | None, b: FileState | None) -> bool:
    if not (a and b):
        return a is b
    is_given_away = a.owner and b.owner and a.owner != b.owner
    return has_same_bytes(a, b) and a.mode == b.mode and not is_given_away


def by_path(changes: Sequence[FileChange]) -> dict[str, list[FileChange]]:
    histories: dict[str, list[FileChange]] = {}
    for change in sorted(changes, key=lambda change: change.path):
        histories.setdefault(change.path, []).append(change)
    return histories


def net(changes: Sequence[FileChange]) -> tuple[FileChange, ...]:
    """One change for each file that does not end as it began."""
    whole = (FileChange(path, h[0].before, h[-1].after) for path, h in by_path(changes).items())
    return tuple(c for c in whole if not (c.is_folder or is_same(c.before, c.after)))


def text_of(state: FileState | None, store: Store) -> bytes | None:
    """A file's saved bytes. None if they were not saved, or are too many to compare."""
    is_at_hand = state and state.size <= MAX_TEXT_BYTES and store.holds(state)
    return store.read(state.blob) if state and state.blob and is_at_hand else None


def with_new_words(changes: Sequence[FileChange], store: Store) -> list[str]:
    """The files that may have gained a word. A formatter only moves those that a file has."""

    def has_gained(change: FileChange) -> bool:
        if (old := text_of(change.before, store)) is None:
            return True
        new = text_of(change.after, store)
        return new is None or not {*_WORD.findall(new)} <= {*_WORD.findall(old)}

    files = (change for change in net(changes) if change.after and not change.is_folder)
    return [path_of(change.path) for change in files if has_gained(change)]


def unified_diff(
    changes: Sequence[FileChange], store: Store, is_ignored: Callable[[str], bool] | None
) -> str:
    """A diff of the changes' net effect, less the files that are ignored, such as build output."""
    output = Output()
    for change in net(changes):
        if not (is_ignored and is_ignored(path_of(change.path))):
            for text in _describe(change, store):
                output.add(text.encode())
    return output.text


def text_diff(name: str, old: str, new: str) -> str:
    body = b"".join(hunks(old.encode(), new.encode())).decode()
    return f"--- a/{name}\n+++ b/{name}\n{body}".removesuffix("\n")


def _describe(change: FileChange, store: Store) -> Iterator[str]:
    before, after = change.before, change.after
    name = printable(change.path).replace("\n", "\\n").replace("\t", "\\t")
    a, b = f"a/{name}" if before else "/dev/null", f"b/{name}" if after else "/dev/null"
    if before and after and before.mode != after.mode:
        yield f"{name} changed from {_kind(before)} to {_kind(after)}\n"
    elif any(state and stat.S_ISLNK(state.mode) for state in (before, after)):
        yield f"{name} is a symlink\n"
    if has_same_bytes(before, after):
        return

    old, new = (text_of(state, store) if state else b"" for state in (before, after))
    if old is None or new is None:
        yield f"Files {a} and {b} differ (too large to compare, or not saved)\n"
    elif old == new:
        if not (before and after):
            yield f"Empty file {name} {'created' if after else 'deleted'}\n"
    elif not (has_lines(old) and has_lines(new)):
        yield f"Binary files {a} and {b} differ\n"
    else:
        yield f"--- {a}\n+++ {b}\n"
        yield from (hunk.decode(errors="replace") for hunk in hunks(old, new))


def _kind(state: FileState) -> str:
    return "a symlink" if stat.S_ISLNK(state.mode) else f"mode {stat.S_IMODE(state.mode):o}"
