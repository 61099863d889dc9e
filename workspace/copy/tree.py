"""A folder in which no link is followed, even one that is swapped in while sayso is at work.

Paths are relative, and a folder's ends in a slash. Each is opened one part at a time.
"""

import errno
import os
import stat
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Final, TypeAlias

from ...privacy.scan import Monitor
from ...tree import walk
from ..history.writes import take_lease

Entries: TypeAlias = dict[str, os.stat_result]

MAX_FILE_BYTES: Final = 20_000_000
"""A file over this size is never held in memory, and stays out of the copy's repository."""
_READ: Final = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_OF_THE_MACHINE: Final = frozenset(
    {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.EMFILE, errno.ENFILE, errno.ENOMEM}
)


@contextmanager
def unless_raced() -> Generator[None]:
    """Give up on one path if a running program has changed it meanwhile. A full disk raises."""
    try:
        yield
    except OSError as error:
        if error.errno in _OF_THE_MACHINE:
            raise


class Tree:
    def __init__(self, top: Path, *, is_ours: bool = False) -> None:
        """The tree under `top`. If it `is_ours`, locked entries are unlocked as they are met."""
        self._top, self._is_ours = top, is_ours
        self._held: dict[str, int] | None = None

    def entries(self, folder: str) -> Entries:
        found: Entries = {}
        with self._at(folder) as (parent, _), os.scandir(parent) as scan:
            for entry in scan:
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                status = self._unlocked(entry.name, parent, status)
                found[folder + entry.name + ("/" if stat.S_ISDIR(status.st_mode) else "")] = status
        return found

    def find(self, path: str) -> os.stat_result | None:
        """The status of one entry, as `entries` would give it. None if there is no such entry."""
        with suppress(FileNotFoundError, NotADirectoryError):
            with self._at(path.rstrip("/")) as (parent, name):
                status = self._unlocked(name, parent, os.lstat(name, dir_fd=parent))
            return status if stat.S_ISDIR(status.st_mode) == path.endswith("/") else None
        return None

    def has_writer(self, path: str) -> bool:
        """Whether a file is known to be open for writing, and so may be half written."""
        if not ((status := self.find(path)) and stat.S_ISREG(status.st_mode)):
            return False
        with self.open(path) as file:
            return take_lease(file.fileno()) is False

    def walk(self, start: str = "") -> Iterator[tuple[str, Entries]]:
        """Each folder with its entries. An unlistable one raises, as it may hide anything."""
        return walk(self.entries, start, strict=True)

    def open(self, path: str, *, for_writing: bool = False) -> BinaryIO:
        with self._at(path) as (parent, name):
            descriptor = os.open(name, _READ | (os.O_RDWR if for_writing else 0), dir_fd=parent)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise FileNotFoundError(f"{path} is no longer a file")
        return os.fdopen(descriptor, "r+b" if for_writing else "rb")

    def read(self, path: str, status: os.stat_result) -> bytes | None:
        """A file's bytes or a symlink's target. None if it is neither, or too large, or gone."""
        with suppress(OSError):
            if stat.S_ISLNK(status.st_mode):
                with self._at(path) as (parent, name):
                    return os.readlink(os.fsencode(name), dir_fd=parent)
            if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES:
                with self.open(path) as file:
                    return file.read()
        return None

    @contextmanager
    def create(self, path: str, like: os.stat_result | None = None) -> Generator[BinaryIO]:
        with self._at(path) as (parent, name):
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent)
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            if like:
                os.fchmod(descriptor, like.st_mode & 0o777 | stat.S_IRUSR)
                os.utime(descriptor, ns=(like.st_atime_ns, like.st_mtime_ns))

    def write(self, path: str, data: bytes, like: os.stat_result | None = None) -> None:
        with self.create(path, like) as file:
            file.write(data)

    def link(self, path: str, target: bytes) -> None:
        with self._at(path) as (parent, name):
            os.symlink(target, name, dir_fd=parent)

    def make_folder(self, path: str) -> None:
        with self._at(path[:-1]) as (parent, name):
            os.mkdir(name, dir_fd=parent)

    def take_in(self, source: Path, path: str) -> None:
        """Move a file, a link or a folder here. No file is replaced."""
        with self._at(path) as (parent, name):
            if stat.S_ISDIR(source.lstat().st_mode):
                os.rename(source, name, dst_dir_fd=parent)
            else:
                os.link(source, name, dst_dir_fd=parent, follow_symlinks=False)
                source.unlink()

    def take_out(self, path: str, to: Path) -> None:
        with self._at(path) as (parent, name):
            os.rename(name, to, src_dir_fd=parent)

    def status(self, path: str) -> os.stat_result:
        with self._at(path) as (parent, name):
            return os.lstat(name, dir_fd=parent)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError), self._at(path.rstrip("/")) as (parent, name):
            (os.rmdir if path.endswith("/") else os.unlink)(name, dir_fd=parent)

    @contextmanager
    def holding(self) -> Generator[None]:
        """Keep the last folder open, for work on one file after another."""
        self._held = held = dict[str, int]()
        try:
            yield
        finally:
            self._held = None
            for descriptor in held.values():
                os.close(descriptor)

    @contextmanager
    def _at(self, path: str) -> Generator[tuple[int, str]]:
        folder, _, name = path.rpartition("/")
        held = {} if self._held is None else self._held
        if folder not in held:
            while held:
                os.close(held.popitem()[1])
            held[folder] = self._opened(folder)
        try:
            yield held[folder], name
        finally:
            if held is not self._held:
                os.close(held[folder])

    def _unlocked(self, name: str, parent: int, status: os.stat_result) -> os.stat_result:
        needed = stat.S_IRWXU if stat.S_ISDIR(status.st_mode) else stat.S_IRUSR
        if self._is_ours and status.st_mode & needed != needed:
            return _unlock(name, parent, stat.S_IMODE(status.st_mode) | needed)
        return status

    def _opened(self, folder: str) -> int:
        parent = os.open(self._top, _READ | os.O_DIRECTORY)
        for name in filter(None, folder.split("/")):
            try:
                inner = os.open(name, _READ | os.O_DIRECTORY, dir_fd=parent)
            finally:
                os.close(parent)
            parent = inner
        return parent


def _unlock(name: str, parent: int, mode: int) -> os.stat_result:
    try:
        os.chmod(name, mode, dir_fd=parent, follow_symlinks=False)
    except (NotImplementedError, ValueError):  # It has become a link, or the C library is old.
        if not stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
            os.chmod(name, mode, dir_fd=parent)
    return os.lstat(name, dir_fd=parent)


class Listings:
    """Cached listings of folders. An unchanged one gives the same object, for a quick test."""

    def __init__(self, top: Path, tree: Tree) -> None:
        self._tree, self._monitor = tree, Monitor(top, with_writes=True)
        self._known: dict[str, Entries] = {}
        self._followed: set[str] = set()

    def catch_up(self) -> None:
        changed, replaced = self._monitor.changes()
        starts = tuple(replaced)
        for folder in [each for each in self._followed if each.startswith(starts)]:
            self._monitor.forget(folder)
            self._followed.remove(folder)
            changed.add(folder)
        for folder in changed:
            self._known.pop(folder, None)

    def entries(self, folder: str) -> Entries:
        """A folder's entries as of the last `catch_up`, or later. Do not change them."""
        if folder in self._known:
            return self._known[folder]
        self._followed.add(folder)
        self._monitor.follow(folder)
        found = self._tree.entries(folder)
        if self._monitor.reports_writes(folder, found):
            self._known[folder] = found
        return found
