"""Finding a tree's private files, protected names and links, unfollowed, and what has changed.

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
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from msgspec import Struct

from .. import inotify
from ..tree import REMADE, VERSION_CONTROL, Kind, Stamp, listing, name_in, parent_of, walk
from .protected import PROTECTED_NAME

FEW_FOLDERS: Final = 100
"""Up to this many folders, stamps cost less than inotify, which is scarce and slow to close."""

_NAMES: Final = inotify.CREATE | inotify.DELETE | inotify.MOVED_FROM | inotify.MOVED_TO
_ASKED: Final = _NAMES | inotify.ATTRIB | inotify.ONLYDIR
_WRITES: Final = inotify.MODIFY | inotify.CLOSE_WRITE | inotify.ATTRIB
_MOUNTS: Final = Path("/proc/self/mounts")
_MOST_WATCHES: Final = Path("/proc/sys/fs/inotify/max_user_watches")
_LOCAL: Final = frozenset(b"bcachefs btrfs ext2 ext3 ext4 f2fs overlay tmpfs xfs zfs".split())
"""File systems that no other machine or program writes to behind the kernel's back."""
# By name alone. A command could leave a marker such as pyvenv.cfg beside a private file.
_PASSED_OVER: Final = VERSION_CONTROL | REMADE


class Monitor:
    """Tells which folders have changed. They are relative to `top` and end in a slash."""

    def __init__(self, top: Path, *, with_writes: bool = False, is_eager: bool = False) -> None:
        """If `with_writes`, a write to a file counts as a change of its watched folder.

        One that `is_eager` asks the kernel however few the folders are.
        """
        self._few_folders = 0 if is_eager else FEW_FOLDERS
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
        if len(self._stamps) >= self._few_folders and not self._is_large:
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

    def reports_writes(self, folder: str, entries: Mapping[str, os.stat_result]) -> bool:
        """A write by way of a file's other name is reported in that name's folder, if at all."""
        has_twins = any(each.st_nlink > 1 and path[-1] != "/" for path, each in entries.items())
        return self.watches(folder) and not has_twins

    @property
    def descriptors(self) -> list[int]:
        """What becomes readable when the kernel has changes to report."""
        return [self._inotify.fileno()] if self._inotify else []

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()

    def forget(self, folder: str) -> None:
        self._stamps.pop(folder, None)
        if watch := self._watches.pop(folder, None):
            self._folders[watch].remove(folder)
            if not self._folders[watch]:
                del self._folders[watch]

    def changes(self, files: set[str] | None = None) -> tuple[set[str], set[str]]:
        """The folders whose names may have changed, and those that may be other folders by now.

        Nothing that was known of the second kind holds any longer, at any depth. The files that
        the kernel has named are added to `files`.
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
                elif files is not None and name and not mask & inotify.ISDIR:
                    files.update(folder + name for folder in folders)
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


class Survey(Struct, frozen=True):
    private: list[Path] = []
    """The private paths, with sockets, pipes and the folders that could not be listed."""
    protected: list[Path] = []
    """The paths whose last part is a protected name. A look adds those that git is set to run."""
    links: list[str] = []
    """The symlinks, by relative path."""
    around: list[Path] = []
    """The protected paths in the rest of the workspace's repository."""


class Criteria(NamedTuple):
    """What a survey takes for private. Paths are relative, and a folder's ends in a slash."""

    is_private: Callable[[str], bool]
    may_hold_private: Callable[[str, Collection[str]], bool] = lambda _folder, _paths: True
    """A quick test of all that a folder holds, which says no only if none of it is private."""
    version: object = None
    """A token that stays equal for as long as the criteria give the same answers."""
    is_named: Callable[[str], bool] = lambda _path: False
    """The test of what is private inside a folder that a tool makes, such as `node_modules`."""
    may_name_inside: Callable[[str], bool] = lambda _folder: False
    """Whether a folder that a tool makes, or a folder in it, may hold a private path."""
    is_remade: bool = False
    """Whether the top of the survey is itself a folder that a tool makes."""


def _never(*_: object) -> bool:
    return False


NOTHING_PRIVATE: Final = Criteria(_never, may_hold_private=_never)


def survey(top: Path, is_private: Callable[[str], bool]) -> Survey:
    """Survey a tree once. Unlike a `Surveyor`, this watches and remembers nothing."""
    criteria, found = Criteria(is_private), dict[str, Survey]()

    def inner_folders(folder: str) -> dict[str, None]:
        found[folder], inner = _examine(top, folder, _listing(top, folder), criteria)
        return inner

    return _joined(found[folder] for folder, _ in walk(inner_folders))


def is_worth_entering(folder: str, may_name_inside: Callable[[str], bool]) -> bool:
    name = name_in(folder)
    return may_name_inside(folder) if name in REMADE else name not in VERSION_CONTROL


def files_in(top: Path) -> Iterator[Path]:
    """The files and links at any depth, outside version control's and tools' folders."""
    for _, entries in walk(lambda folder: _listing(top, folder) or {}):
        for path in [*entries]:
            if path[-1] != "/":
                yield top / path
            elif name_in(path) in _PASSED_OVER:
                del entries[path]


class Surveyor:
    """Surveys one tree again and again, and lists only the folders that have changed."""

    def __init__(self, top: Path) -> None:
        self._top, self._monitor = top, Monitor(top)
        self._listings: dict[str, dict[str, Kind]] = {}
        self._unlisted: set[str] = set()
        self._inner: dict[str, dict[str, None]] = {}
        """For each folder that was entered, those in it that were entered too."""
        self._found: dict[str, Survey] = {}
        """The findings by folder. Folders with none are left out, so that the sum is quick."""
        self._version: object = None
        self._is_whole = False

    def survey(self, criteria: Criteria) -> Survey:
        changed, replaced = self._monitor.changes()
        if not self._is_whole:
            replaced.add("")
        self._is_whole = False  # Should this survey break off, the changes are not told again.
        for folder in replaced:
            self._forget(folder)
        for folder in changed:
            self._listings.pop(folder, None)
        # A folder that could not be listed is tried each time, as the cause may lie outside it.
        due = {*changed, *replaced, *self._unlisted}
        if criteria.version != self._version:
            due.update(self._inner)
        for start in filter(self._is_reached, sorted(due)):
            for _ in walk(partial(self._update, criteria), start):
                pass
        self._version, self._is_whole = criteria.version, True
        return _joined(self._found[folder] for folder in sorted(self._found))

    def _is_reached(self, folder: str) -> bool:
        return not folder or folder in self._inner.get(parent_of(folder), ())

    def _update(self, criteria: Criteria, folder: str) -> dict[str, None]:
        """Examine one folder again. Returns the folders in it that are not known yet."""
        self._unlisted.discard(folder)
        if (entries := self._listings.get(folder)) is None:
            self._monitor.follow(folder)
            if (entries := _listing(self._top, folder)) is None:
                self._unlisted.add(folder)
            else:
                self._listings[folder] = entries
        found, inner = _examine(self._top, folder, entries, criteria)
        for lost in self._inner.get(folder, {}).keys() - inner.keys():
            self._forget(lost)
        self._inner[folder] = inner
        if found.private or found.protected or found.links:
            self._found[folder] = found
        else:
            self._found.pop(folder, None)
        return {path: None for path in inner if path not in self._inner}

    def _forget(self, start: str) -> None:
        for folder, _ in walk(lambda folder: self._inner.pop(folder, {}), start):
            self._monitor.forget(folder)
            self._listings.pop(folder, None)
            self._unlisted.discard(folder)
            self._found.pop(folder, None)


def _listing(top: Path, folder: str) -> dict[str, Kind] | None:
    try:
        return listing(top, folder)
    except OSError:
        return None


def _examine(
    top: Path, folder: str, entries: dict[str, Kind] | None, criteria: Criteria
) -> tuple[Survey, dict[str, None]]:
    """What is found in one folder, and the folders in it that are to be entered."""
    if entries is None:
        return Survey(private=[top / folder]), {}
    if criteria.is_remade or not REMADE.isdisjoint(folder.split("/")):
        return _examine_remade(top, folder, entries, criteria)
    found, inner, is_private = Survey(), dict[str, None](), criteria.is_private
    is_suspect = criteria.may_hold_private(folder, entries)
    for path, kind in entries.items():
        if PROTECTED_NAME.fullmatch(path[len(folder) :].removesuffix("/")):
            found.protected.append(top / path)
        if kind == "link":
            found.links.append(path)
        # A link to a folder is private if whatever lay behind it would be.
        is_way_in = kind == "link" and is_private(f"{path}/_")
        if kind == "other" or is_way_in or (is_suspect and is_private(path)):
            found.private.append(top / path)
        elif kind == "folder" and is_worth_entering(path, criteria.may_name_inside):
            inner[path] = None
    return found, inner


def _examine_remade(
    top: Path, folder: str, entries: dict[str, Kind], criteria: Criteria
) -> tuple[Survey, dict[str, None]]:
    """Examine a folder that a tool makes: only what a list names, as its links are many."""
    found, inner, is_named = Survey(), dict[str, None](), criteria.is_named
    is_suspect = criteria.may_hold_private(folder, entries)
    for path, kind in entries.items():
        if kind == "link" and (is_named(path) or is_named(f"{path}/")):
            found.links.append(path)
            found.private.append(top / path)
        elif is_suspect and is_named(path):
            found.private.append(top / path)
        elif kind == "folder" and criteria.may_name_inside(path):
            inner[path] = None
    return found, inner


def _joined(surveys: Iterable[Survey]) -> Survey:
    whole = Survey()
    for each in surveys:
        whole.private.extend(each.private)
        whole.protected.extend(each.protected)
        whole.links.extend(each.links)
    return whole
