"""Changing a file of the copy while an engine is at work there, without losing what it writes.

A write lease makes every other program wait to open the file, so the file can be compared and
rewritten in one step. Where there is no lease to be had, the file is first taken out of the
engine's reach, compared there, and put back if it is not as expected.
"""

import os
import shutil
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final

from ...tree import Stamp
from ..history.writes import take_lease
from .tree import Tree

DRAFT: Final = "draft"
_TAKEN: Final = "taken"


class Placer:
    def __init__(self, tree: Tree, home: Path) -> None:
        """`home` is on the same disk as the copy's `tree`, and no engine can see it."""
        self._tree, self._home = tree, home
        self.aside = Tree(home, is_ours=True)
        """Where the `DRAFT` of the next file is to be made."""

    def add(self, path: str) -> None:
        """Give the draft a name that is free. Raises FileExistsError if it is not."""
        self._tree.take_in(self._home / DRAFT, path)

    def replace(self, path: str, is_expected: Callable[[Tree, str], bool]) -> bool:
        """Put the draft in a file's place, unless that is no longer as expected."""
        seen, draft = self._tree.status(path), self.aside.status(DRAFT)
        if not is_expected(self._tree, path):
            return False
        if stat.S_ISREG(seen.st_mode) and stat.S_ISREG(draft.st_mode) and seen.st_nlink == 1:
            with suppress(PermissionError), self._tree.open(path, for_writing=True) as file:
                if take_lease(file.fileno(), is_exclusive=True):
                    if Stamp.of(os.fstat(file.fileno())) != Stamp.of(seen):
                        return False
                    _make_room(file.fileno(), seen.st_size, draft.st_size)
                    with self.aside.open(DRAFT) as content:
                        shutil.copyfileobj(content, file)
                    file.truncate()
                    os.fchmod(file.fileno(), stat.S_IMODE(draft.st_mode))
                    # A lease does not keep another file from being renamed over this one.
                    return self._tree.status(path).st_ino == seen.st_ino
        if is_removed := self.remove(path, is_expected):
            self.add(path)
        return is_removed

    def remove(self, path: str, is_expected: Callable[[Tree, str], bool]) -> bool:
        if not is_expected(self._tree, path):
            return False
        self._tree.take_out(path, self._home / _TAKEN)
        is_unwanted = False
        try:
            is_unwanted = is_expected(self.aside, _TAKEN)
        finally:
            if not is_unwanted:
                self._tree.take_in(self._home / _TAKEN, path)
        self.aside.remove(_TAKEN)
        return is_unwanted


def _make_room(descriptor: int, old_size: int, size: int) -> None:
    """Grow a file first. What a full disk left half written would pass for the engine's edit."""
    try:
        if sys.platform == "linux" and size > old_size:
            os.posix_fallocate(descriptor, 0, size)
    except OSError:
        os.ftruncate(descriptor, old_size)
        raise
