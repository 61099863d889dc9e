"""Taking changes back without losing anyone else's.

Each file's changes are undone one by one, in memory, since a person may have edited it between two
of them. Only if all come off cleanly is the file written, once. Removals go first, which clears the
way where a file and a folder swapped places.
"""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..events import FileChange, FileState, Value
from .blobs import Blobs, write_atomically
from .changes import by_path, net, path_of
from .diff import merge
from .snapshots import content_of, is_inside, stamp_of


class Reverted(Value, frozen=True):
    restored: tuple[str, ...]
    kept: tuple[str, ...]
    """Left as they are: someone else changed them since, or they were too large to save."""


class _File(NamedTuple):
    data: bytes
    mode: int


class _ConflictError(Exception):
    """The file cannot be taken back without risk to what it holds now."""


def folders_of(path: str) -> list[str]:
    """The folders that lead to a path, innermost first."""
    return [str(folder) for folder in PurePosixPath(path).parents[:-1]]


def revert(root: Path, blobs: Blobs, changes: Sequence[FileChange]) -> Reverted:
    restored: list[str] = []
    kept: list[str] = []
    for history in sorted(by_path(changes).values(), key=lambda h: h[0].before is not None):
        name = history[0].path
        try:
            if _revert_file(root, blobs, path_of(name), history):
                restored.append(name)
        except _ConflictError:
            if net(history):
                kept.append(name)
    return Reverted(tuple(sorted(restored)), tuple(sorted(kept)))


def _revert_file(root: Path, blobs: Blobs, path: str, history: Sequence[FileChange]) -> bool:
    if not is_inside(root, path):
        raise _ConflictError
    stamp = stamp_of(root / path)
    found = _file(content_of(root / path, stamp), stamp.mode) if stamp else None
    wanted = found
    if found != _load(history[0].before, blobs):
        for change in reversed(history):
            wanted = _undo(change, wanted, blobs)
    if stamp_of(root / path) != stamp:
        raise _ConflictError

    if wanted is None:
        if found:
            (root / path).unlink()
        for folder in folders_of(path):
            _remove_if_made(root, blobs, folder)
    elif wanted != found:
        _make_way(root, blobs, path)
        write_atomically(root / path, wanted.data, wanted.mode)
    return wanted != found


def _file(data: bytes | None, mode: int) -> _File:
    if data is None:
        raise _ConflictError
    return _File(data, mode)


def _load(state: FileState | None, blobs: Blobs) -> _File | None:
    return _file(blobs.load(state.blob), state.mode) if state else None


def _undo(change: FileChange, now: _File | None, blobs: Blobs) -> _File | None:
    before, after = _load(change.before, blobs), _load(change.after, blobs)
    if now in (before, after):
        return before
    if not (before and after and now) or any(stat.S_ISLNK(f.mode) for f in (before, after, now)):
        raise _ConflictError
    mode = before.mode if now.mode == after.mode else now.mode
    return _file(merge(after.data, now.data, before.data), mode)


def _make_way(root: Path, blobs: Blobs, path: str) -> None:
    for folder in reversed(folders_of(path)):
        if not (root / folder).is_dir():
            if os.path.lexists(root / folder):
                raise _ConflictError
            (root / folder).mkdir()
            blobs.note_folder(folder)
    _remove_if_made(root, blobs, path)
    if os.path.lexists(root / path) and stamp_of(root / path) is None:
        raise _ConflictError


def _remove_if_made(root: Path, blobs: Blobs, folder: str) -> None:
    """Remove a folder that an engine or a revert made, unless it holds something."""
    if not blobs.is_noted(folder) or (root / folder).is_symlink():
        return
    with suppress(OSError), os.scandir(root / folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                return
            _remove_if_made(root, blobs, f"{folder}/{entry.name}")
        (root / folder).rmdir()
        blobs.drop_note(folder)
