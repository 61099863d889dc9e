"""Folders in a revert: opened before any file is written, and put as they were afterwards."""

import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..events import FileChange, FileState
from .blobs import dress
from .snapshots import is_inside, stamp_in


class Folders:
    def __init__(self, root: Path, folders: Mapping[str, Sequence[FileChange]]) -> None:
        self._root, self._folders = root, folders
        self._wanted: dict[str, FileState | None] = {}

    def open(self) -> list[str]:
        """Those that are gone for good."""
        self._wanted = {path: self._open(path) for path in self._folders}
        gone = [path for path in self._folders if not self._move_back(path)]
        self._wanted |= dict.fromkeys(gone)
        return gone

    def close(self) -> list[str]:
        """Those that were put back or removed."""
        return [path for path in reversed(self._wanted) if self._close(path, self._wanted[path])]

    def _open(self, path: str) -> FileState | None:
        """Let files be put in a folder, and return how it is to end up."""
        before, after = self._folders[path][0].before, self._folders[path][-1].after
        if stamp := stamp_in(self._root, path):
            dress(self._root / path, FileState("", stamp.mode | stat.S_IRWXU))
            is_untouched = after and (stamp.mode, stamp.owner) == (after.mode, after.owner)
            return before if is_untouched else stamp.state("")
        return None if after else before

    def _move_back(self, path: str) -> bool:
        """A folder that no snapshot entered can only come back whole. False if it is gone."""
        before = self._folders[path][0].before
        if not before or before.blob is not None or stamp_in(self._root, path):
            return True
        for other in self._folders:
            if (stamp := stamp_in(self._root, other)) and stamp.is_of(before):
                with suppress(OSError):
                    if is_inside(self._root, path):
                        (self._root / path).parent.mkdir(parents=True, exist_ok=True)
                        (self._root / other).rename(self._root / path)
        return stamp_in(self._root, path) is not None

    def _close(self, path: str, wanted: FileState | None) -> bool:
        full, after = self._root / path, self._folders[path][-1].after
        with suppress(OSError):
            if wanted and is_inside(self._root, path) and not full.is_symlink():
                full.mkdir(parents=True, exist_ok=True)
                dress(full, wanted)
                return True
            if stamp_in(self._root, path):
                if last := after or self._folders[path][0].before:
                    dress(full, last)
                full.rmdir()
                return True
        return False
