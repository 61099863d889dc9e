"""Carrying out a plan. Each file is replaced whole, if it is still as the plan found it."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

from ...events import FileChange, FileState
from ...privacy.ignore import ignored_in
from ...textfile import is_text
from ...tree import Stamp
from ..whole import set_mode_and_owner, write_whole
from .changes import folders_of, has_same_bytes, identity, is_inside, path_of, stamp_at
from .plan import renames
from .store import Store

_IN_THE_WAY: Final = (PermissionError, FileExistsError, FileNotFoundError, NotADirectoryError)


class Steps:
    def __init__(self, root: Path, store: Store, steps: Sequence[FileChange]) -> None:
        self._root, self._store, self._steps = root, store, steps
        self._sources = renames(steps, store)
        self._is_ignored = ignored_in(root)
        self._vacated: set[str] = set()
        self._written: set[int] = set()

    def carry_out(self) -> list[str]:
        """Take every step. Returns the files that were left, as something was in their way."""
        for step in (step for step in self._steps if step.is_folder and step.before):
            if stamp := self._stamp(step.path):
                set_mode_and_owner(self._root / path_of(step.path), stamp.mode | stat.S_IRWXU)
        wanted = {step.path for step in self._steps if step.after}
        removals = [step for step in reversed(self._steps) if not step.after]
        blocking = {s.path for s in removals if _blocks(s.path, wanted)} - {*self._sources.values()}
        arrivals = sorted(
            (step for step in self._steps if step.after), key=lambda s: s.path not in self._sources
        )

        left = self._each([step for step in removals if step.path in blocking])
        missing = self._each(arrivals)
        done = blocking | self._vacated
        rest = [step for step in removals if step.path not in done]
        # A file that could not come back may live on in one of the rest.
        left += self._each(rest) if all(step.before for step in missing) else rest
        for step in reversed(self._steps):
            if step.is_folder and (state := step.after or step.before) and self._stamp(step.path):
                set_mode_and_owner(self._root / path_of(step.path), state.mode, state.owner)
        return sorted(step.path for step in (*left, *missing) if not step.is_folder)

    def _each(self, steps: Sequence[FileChange]) -> list[FileChange]:
        left: list[FileChange] = []
        for step in steps:
            try:
                self._take(step)
            except _IN_THE_WAY:
                left.append(step)
        return left

    def _take(self, step: FileChange) -> None:
        path, found, wanted = path_of(step.path), step.before, step.after
        full = self._root / path
        if wanted and not found:
            for folder in reversed(folders_of(path)):
                if not is_inside(self._root, folder):
                    raise NotADirectoryError
                (self._root / folder).mkdir(exist_ok=True)
        if not is_inside(self._root, path):
            raise NotADirectoryError
        if step.path in self._sources:
            self._confirm(step, is_replaced=True)
            self._rename(self._sources[step.path], full, wanted)
        elif step.is_folder and wanted:
            full.mkdir(0o700, exist_ok=True)
        elif step.is_folder:
            with suppress(OSError):  # Someone else's files may be in it by now.
                full.rmdir()
        elif wanted and has_same_bytes(found, wanted):
            self._confirm(step, is_replaced=False)
            set_mode_and_owner(full, wanted.mode, wanted.owner)
        elif wanted:
            self._write(step, full, wanted)
        else:
            self._confirm(step, is_replaced=True)
            full.unlink()

    def _rename(self, source: str, to: Path, wanted: FileState | None) -> None:
        if not (wanted and (stamp := self._stamp(source)) and identity(stamp) == identity(wanted)):
            raise FileNotFoundError
        (self._root / path_of(source)).rename(to)
        set_mode_and_owner(to, wanted.mode, wanted.owner)
        self._vacated.add(source)

    def _write(self, step: FileChange, full: Path, wanted: FileState) -> None:
        if wanted.blob is None:  # It was to be moved here, from a place that it has left.
            raise FileNotFoundError
        with self._store.open(wanted.blob) as content:
            is_built = not is_text(content.read(1_000)) or self._is_ignored(path_of(step.path))
            content.seek(0)
            confirm = partial(self._confirm, step, is_replaced=True)
            write_whole(full, content, wanted.mode, wanted.owner, confirm)
        self._written.add((status := full.lstat()).st_ino)
        # A build tool must see a source that is put back as new, and its own old output as old.
        if is_built and wanted.mtime_ns:
            with suppress(PermissionError):
                os.utime(full, ns=(status.st_atime_ns, wanted.mtime_ns), follow_symlinks=False)

    def _confirm(self, step: FileChange, *, is_replaced: bool) -> None:
        """Raise unless the file is as the plan found it, and may be replaced."""
        found = None if step.path in self._vacated else step.before
        stamp = self._stamp(step.path)
        if not (found and stamp):
            if found or os.path.lexists(self._root / path_of(step.path)):
                raise FileExistsError
            return
        # It may have been written just now, under another of its names.
        is_as_found = (
            identity(stamp) == identity(found) or found.inode == stamp.inode in self._written
        )
        if not is_as_found or (is_replaced and not self._store.holds(found)):
            raise FileExistsError

    def _stamp(self, name: str) -> Stamp | None:
        path = path_of(name)
        return stamp_at(self._root, path) if is_inside(self._root, path) else None


def _blocks(name: str, wanted: set[str]) -> bool:
    """Whether a path has to go first, as a file and a folder swap places there."""
    folders = (name, *folders_of(name)) if name.endswith("/") else folders_of(name)
    return f"{name}/" in wanted or any(folder[:-1] in wanted for folder in folders)
