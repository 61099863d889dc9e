"""Knowing which folders of a tree have changed since they were listed.

A folder's stamp changes when a name in it comes or goes, but each stamp costs system calls at each
look. So in a tree of more than a few folders the kernel is asked to report changes instead,
wherever it sees them all. A folder that it cannot watch, for any reason, keeps to its stamp.

Only a watch on its parent tells at once that a folder was replaced: one that is some program's
working folder outlives its removal. So nothing is watched below an unwatched folder, and the top,
whose parent is not watched, keeps its stamp too.
"""

import os
import sys
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Final

from .. import inotify
from ..tree import Stamp, parent_of

FEW_FOLDERS: Final = 100
"""Up to this many folders, stamps cost less than inotify, which is scarce and slow to close."""

_NAMES: Final = inotify.CREATE | inotify.DELETE | inotify.MOVED_FROM | inotify.MOVED_TO
_ASKED: Final = _NAMES | inotify.ATTRIB | inotify.ONLYDIR
_WRITES: Final = inotify.MODIFY | inotify.CLOSE_WRITE | inotify.ATTRIB
_MOUNTS: Final = Path("/proc/self/mounts")
_MOST_WATCHES: Final = Path("/proc/sys/fs/inotify/max_user_watches")
_LOCAL: Final = frozenset(b"bcachefs btrfs ext2 ext3 ext4 f2fs overlay tmpfs xfs zfs".split())
"""File systems that no other machine or program writes to behind the kernel's back."""


class Monitor:
    """Tells which folders have changed. They are relative to `top` and end in a slash."""

    def __init__(self, top: Path, *, with_writes: bool = False) -> None:
        """If `with_writes`, a write to a file counts as a change of its watched folder."""
        self._writes = _WRITES if with_writes else 0
        self._top = str(top).rstrip("/")
        self._stamps: dict[str, tuple[Stamp | None, bool]] = {}
        """Each folder's stamp, and whether a further change is sure to show in that."""
        self._is_large = False
        self._inotify: inotify.Inotify | None = None
        self._watches: dict[str, int] = {}
        self._folders: dict[int, set[str]] = {}
        self._mounts: bytes | None = None
        self._unwatchable: tuple[str, ...] = ()
        self._most_watches = 0

    def follow(self, folder: str) -> None:
        """Start to notice a folder's changes. Call this before listing it, so none is missed."""
        if len(self._stamps) >= FEW_FOLDERS and not self._is_large:
            self._is_large = True
            self._start_watching()
        if self._watch(folder) and folder:
            return
        now, stamp = time.time_ns(), _stamp(f"{self._top}/{folder}")
        last, _ = self._stamps.get(folder, (stamp, False))
        if stamp and last and stamp.inode == last.inode:
            self._stamps[folder] = stamp, stamp.is_settled(now)
        else:
            self._stamps[folder] = None, False

    def watches(self, folder: str) -> bool:
        return folder in self._watches

    def forget(self, folder: str) -> None:
        self._stamps.pop(folder, None)
        if watch := self._watches.pop(folder, None):
            self._folders[watch].remove(folder)
            if not self._folders[watch]:
                del self._folders[watch]

    def changes(self) -> tuple[set[str], set[str]]:
        """The folders whose names may have changed, and those that may be other folders by now.

        Nothing that was known of the second kind holds any longer, at any depth.
        """
        changed, replaced = set[str](), set[str]()
        for folder, (stamp, is_settled) in [*self._stamps.items()]:
            now = _stamp(f"{self._top}/{folder}")
            if not (stamp and now and now.inode == stamp.inode):
                replaced.add(folder)
            elif now != stamp or not is_settled:
                changed.add(folder)
            if folder and folder in self._watches:  # Its stamp was for the time before the watch.
                del self._stamps[folder]
        if self._inotify:
            if self._read_mounts():  # No event tells that a folder was mounted over.
                replaced.add("")
            for watch, mask, name in self._inotify.read():
                folders = self._folders.get(watch, ())
                if mask & inotify.Q_OVERFLOW:
                    replaced.add("")
                elif mask & inotify.IGNORED:
                    replaced.update(folders)
                elif mask & (_NAMES | self._writes) or not name:
                    changed.update(folders)
                if mask & _NAMES and mask & inotify.ISDIR:
                    replaced.update(f"{folder}{name}/" for folder in folders)
        return changed, replaced

    def _start_watching(self) -> None:
        if sys.platform == "linux":
            with suppress(OSError):
                # The person's editor and servers draw on the same allowance.
                self._most_watches = int(_MOST_WATCHES.read_text()) // (8 if self._writes else 2)
                self._read_mounts()
                self._inotify = inotify.Inotify()
                weakref.finalize(self, self._inotify.close)
        for folder in sorted(self._stamps):
            self._watch(folder)

    def _watch(self, folder: str) -> bool:
        """Try to have inotify watch a folder. Returns whether it is watched."""
        path = f"{self._top}/{folder}"
        if (
            self._inotify
            and folder not in self._watches
            and (not folder or parent_of(folder) in self._watches)
            and len(self._watches) < self._most_watches
            and not path.startswith(self._unwatchable)
        ):
            with suppress(OSError):
                watch = self._watches[folder] = self._inotify.add(path, _ASKED | self._writes)
                self._folders.setdefault(watch, set()).add(folder)
        return folder in self._watches

    def _read_mounts(self) -> bool:
        """Learn which mounts cannot be watched. Returns whether the mounts have changed."""
        if (mounts := _MOUNTS.read_bytes()) == self._mounts:
            return False
        rows = (line.split(b" ") for line in mounts.splitlines())
        points = (point for _, point, kind, *_ in rows if kind not in _LOCAL)
        unescaped = (point.decode("unicode_escape").encode("latin-1") for point in points)
        self._unwatchable = tuple(f"{os.fsdecode(point).rstrip('/')}/" for point in unescaped)
        self._mounts = mounts
        return True


def _stamp(folder: str) -> Stamp | None:
    """A folder's stamp. Only opening it makes a network file system ask its server again."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            return Stamp.of(os.fstat(descriptor))
        finally:
            os.close(descriptor)
    except OSError:
        return None
