"""Copies of the workspace's files as they were, for as long as this process lives.

The bytes go in one unlinked file, so that no copy of a workspace survives even a crash. A file is
read again only when its stat differs, or when it was so new that a second write could have left the
same timestamps.
"""

import os
import stat
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Final, NamedTuple

from ..events import FileState
from .blobs import digest
from .paths import real

MAX_FILE_BYTES: Final = 16_000_000
MAX_SCAN_BYTES: Final = 1_000_000_000

_COARSEST_TICK_NS: Final = 2_000_000_000


class Stamp(NamedTuple):
    size: int
    mode: int
    mtime_ns: int
    ctime_ns: int
    inode: int


class Image(NamedTuple):
    state: FileState
    stamp: Stamp

    def same_as(self, other: "Image") -> bool:
        if self.state.blob and other.state.blob:
            return self.state == other.state
        return self.stamp == other.stamp


def is_inside(root: Path, path: str) -> bool:
    """Whether a relative path stays in the workspace, and passes through no symlink on its way."""
    full = root / path
    return root in full.parents and full.name != ".." and real(full.parent) == full.parent


def stamp_of(path: Path | str) -> Stamp | None:
    """None unless a file or a symlink is there."""
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(found.st_mode):
        mode = stat.S_IFLNK
    elif stat.S_ISREG(found.st_mode):
        mode = found.st_mode
    else:
        return None
    return Stamp(found.st_size, mode, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)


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


class Images:
    def __init__(self, root: Path, near: Path) -> None:
        self._root, self._near = root, near
        self._spool: IO[bytes] | None = None
        self._places: dict[str, tuple[int, int]] = {}
        self._settled: dict[str, Image] = {}

    def take(self, paths: Iterable[str], pause: Callable[[], None]) -> Mapping[str, Image]:
        """How each of these files is now. `pause` is called between files, and may raise."""
        known = len(self._places)
        try:
            return self._take(paths, pause)
        except OSError:
            self._keep_only(known)  # If the copies filled the disk, the log needs the room back.
            raise

    def _take(self, paths: Iterable[str], pause: Callable[[], None]) -> Mapping[str, Image]:
        settled_before = time.time_ns() - _COARSEST_TICK_NS
        images: dict[str, Image] = {}
        stale: list[tuple[Stamp, str]] = []
        for path in paths:
            pause()
            if stamp := stamp_of(f"{self._root}/{path}"):
                known = self._settled.get(path)
                if known and known.stamp == stamp:
                    images[path] = known
                else:
                    stale.append((stamp, path))

        room = MAX_SCAN_BYTES
        # Smallest first: if there is no room for all, source code matters more than data.
        for stamp, path in sorted(stale):
            pause()
            data = content_of(f"{self._root}/{path}", stamp) if stamp.size <= room else None
            room -= len(data or b"")
            blob = None if data is None else self._keep(data)
            images[path] = Image(FileState(blob, stamp.mode), stamp)
            if blob is None or stamp.ctime_ns < settled_before:
                self._settled[path] = images[path]
        return images

    def read(self, blob: str) -> bytes:
        offset, size = self._places[blob]
        spool = self._open()
        spool.seek(offset)
        return spool.read(size)

    def close(self) -> None:
        if self._spool:
            # Closing flushes, which fails on a full disk, and these bytes are no longer wanted.
            with suppress(OSError):
                self._spool.close()

    def _keep(self, data: bytes) -> str:
        blob = digest(data)
        if blob not in self._places:
            spool = self._open()
            offset = spool.seek(0, os.SEEK_END)
            spool.write(data)
            spool.flush()
            self._places[blob] = (offset, len(data))
        return blob

    def _keep_only(self, count: int) -> None:
        self._places = dict(islice(self._places.items(), count))
        self._settled.clear()
        if self._spool:
            os.ftruncate(self._spool.fileno(), max(map(sum, self._places.values()), default=0))

    def _open(self) -> IO[bytes]:
        if self._spool is None:
            # Not in /tmp, which is often held in memory.
            self._near.mkdir(0o700, parents=True, exist_ok=True)
            self._spool = TemporaryFile(dir=self._near)  # noqa: SIM115
        return self._spool
