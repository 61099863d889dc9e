"""The workspace's files as they were, for as long as this process lives.

A file is copied, or else held by a hard link, which costs no room and outlasts a delete, though not
a write in place. The copies go in one unlinked file, so that none survives even a crash. A file is
read again only when its stat differs, or when it was so new that a second write could have left the
same timestamps. Of a file that only grew, only the new end is copied.
"""

import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Final, NamedTuple

from ..events import FileState
from ..tree import MARKERS, VERSION_CONTROL, is_remade, name_in
from .blobs import Blobs, digest, is_copy
from .changes import identity
from .ignore import ignored_in
from .paths import real

MAX_FILE_BYTES: Final = 20_000_000
MAX_SCAN_BYTES: Final = 1_000_000_000
SMALL_BYTES: Final = 1_000_000
SMALL_COUNT: Final = 1_000
"""Of the ignored files that a call does not name, only so many small ones are copied."""
TICK_NS: Final = 2_000_000_000
"""The coarsest tick of any disk's clock."""


class Stamp(NamedTuple):
    size: int
    mode: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    owner: tuple[int, int]

    def state(self, blob: str | None) -> FileState:
        return FileState(blob, self.mode, self.owner, self.inode, self.size, self.mtime_ns)

    def is_of(self, state: FileState) -> bool:
        """Whether it is that very file, not written since."""
        return identity(self.state(None)) == identity(state)


class Snapshot(NamedTuple):
    state: FileState
    stamp: Stamp
    is_ignored: bool
    is_settled: bool


def is_inside(root: Path, path: str) -> bool:
    """Whether a relative path stays in the workspace, and passes through no symlink on its way."""
    full = root / path
    return root in full.parents and full.name != ".." and real(full.parent) == full.parent


def holds_dependencies(folder: str, entries: Iterable[os.DirEntry[str]]) -> bool:
    has_marker = any(entry.name + "/" * entry.is_dir() in MARKERS for entry in entries)
    return has_marker or is_remade(folder) or name_in(folder) in VERSION_CONTROL


def scan(root: Path, folder: str = "", skip: Collection[str] = ()) -> Iterator[tuple[str, bool]]:
    """Each path in a folder, and whether it is known in full. A folder's ends in a slash."""
    try:
        with os.scandir(f"{root}/{folder}") as found:
            entries = [] if folder in skip or holds_dependencies(folder, ()) else list(found)
    except OSError:
        skip, entries = [folder], []
    if folder:
        is_closed = folder in skip or holds_dependencies(folder, entries)
        yield folder, not is_closed
        if is_closed:
            return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from scan(root, f"{folder}{entry.name}/", skip)
        else:
            yield folder + entry.name, True


def stamp_of(path: Path | str) -> Stamp | None:
    """None unless a file, a symlink or a folder is there."""
    try:
        found = os.lstat(path)
    except OSError:
        return None
    mode = stat.S_IFLNK if stat.S_ISLNK(found.st_mode) else found.st_mode
    if stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
        return None
    times, owner = (found.st_mtime_ns, found.st_ctime_ns), (found.st_uid, found.st_gid)
    return Stamp(found.st_size, mode, *times, found.st_ino, owner)


def stamp_in(root: Path, path: str) -> Stamp | None:
    """None unless it is inside, and is a folder just if its path ends in a slash."""
    stamp = stamp_of(root / path) if is_inside(root, path) else None
    return stamp if stamp and stat.S_ISDIR(stamp.mode) == path.endswith("/") else None


def content_of(path: Path | str, stamp: Stamp) -> bytes | None:
    """A file's bytes or a symlink's target. None if it is too large, or cannot be read."""
    if stamp.size <= MAX_FILE_BYTES:
        with suppress(OSError):
            if stat.S_ISLNK(stamp.mode):
                return os.readlink(os.fsencode(path))  # noqa: PTH115 (Path would tidy it)
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with os.fdopen(descriptor, "rb") as file:
                return file.read()
    return None


class Snapshots:
    def __init__(self, root: Path, blobs: Blobs, near: Path) -> None:
        self._root, self._blobs, self._near = root, blobs, near
        self._spool: IO[bytes] | None = None
        self._places: dict[str, tuple[tuple[int, int], ...]] = {}
        """For each copy, the offset and the size of its parts in the spool."""
        self._latest: dict[str, Snapshot] = {}

    def take(self, paths: Iterable[str], names: Callable[[str], bool]) -> Mapping[str, Snapshot]:
        """How each of these files is now, for a call that `names` some."""
        known = len(self._places)
        try:
            return self._take(paths, names)
        except OSError:
            self._keep_only(known)  # If the copies filled the disk, the log needs the room back.
            raise

    def _take(self, paths: Iterable[str], names: Callable[[str], bool]) -> Mapping[str, Snapshot]:
        settled_before = time.time_ns() - TICK_NS
        taken: dict[str, Snapshot] = {}
        stale: list[tuple[Stamp, str]] = []
        for path in paths:
            if (stamp := stamp_of(f"{self._root}/{path}")) and not stat.S_ISDIR(stamp.mode):
                last = self._latest.get(path)
                is_known = last and last.is_settled and last.stamp == stamp
                if last and is_known and (is_copy(last.state) or not names(path)):
                    taken[path] = last
                else:
                    stale.append((stamp, path))

        room, spare, ignored = MAX_SCAN_BYTES, SMALL_COUNT, ignored_in(self._root)
        # Smallest first: if there is no room for all, source code matters more than data.
        for stamp, path in sorted(stale):
            full, is_ignored = f"{self._root}/{path}", ignored(path)
            is_aside = is_ignored and not names(path)
            spare -= is_aside
            fits = (stamp.size <= SMALL_BYTES and spare >= 0) if is_aside else stamp.size <= room
            data = content_of(full, stamp) if fits else None
            if data is None:
                blob = self._blobs.hold(full, stamp.inode)
                stamp = stamp._replace(ctime_ns=(stamp_of(full) or stamp).ctime_ns)
                is_settled = True
            else:
                blob, room = self._keep(data, self._latest.get(path)), room - len(data)
                is_settled = stamp.ctime_ns < settled_before
            snapshot = Snapshot(stamp.state(blob), stamp, is_ignored, is_settled)
            taken[path] = self._latest[path] = snapshot
        return taken

    def has_only_grown(self, before: FileState, after: FileState) -> bool:
        old, new = (self._places.get(state.blob or "", ()) for state in (before, after))
        return 0 < len(old) < len(new) and new[: len(old)] == old

    def save(self, state: FileState) -> None:
        """Keep a snapshot's bytes for good."""
        if state.blob in self._places:
            spool, parts = self._open().fileno(), self._places[state.blob]
            self._blobs.save(b"".join(os.pread(spool, size, offset) for offset, size in parts))
        elif state.blob:
            self._blobs.keep(state.blob)

    def close(self) -> None:
        self._blobs.let_go()
        if self._spool:
            # Closing flushes, which fails on a full disk, and these bytes are no longer wanted.
            with suppress(OSError):
                self._spool.close()

    def _keep(self, data: bytes, last: Snapshot | None) -> str:
        blob = digest(data)
        if blob not in self._places:
            parts, start = (), 0
            if last and last.state.blob == (head := digest(data[: last.state.size])):
                parts, start = self._places[head], last.state.size
            spool = self._open()
            offset = spool.seek(0, os.SEEK_END)
            spool.write(data[start:])
            spool.flush()
            self._places[blob] = (*parts, (offset, len(data) - start))
        return blob

    def _keep_only(self, count: int) -> None:
        self._places = dict(islice(self._places.items(), count))
        self._latest.clear()
        if self._spool:
            ends = (sum(parts[-1]) for parts in self._places.values())
            os.ftruncate(self._spool.fileno(), max(ends, default=0))

    def _open(self) -> IO[bytes]:
        if self._spool is None:
            # Not in /tmp, which is often held in memory.
            self._near.mkdir(0o700, parents=True, exist_ok=True)
            self._spool = TemporaryFile(dir=self._near)  # noqa: SIM115
        return self._spool
