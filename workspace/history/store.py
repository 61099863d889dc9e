"""The one store of saved content: a session's private folder of files, named by their SHA-256.

Such a name is a *blob*. Content is first saved as a *spare*, since most files that a program opens
for writing end up unchanged. Spares are dropped, unless `keep` was called for them.
"""

import fcntl
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import file_digest, sha256
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, Final

from msgspec.structs import replace

from ...disk import sync
from ...events import FileChange, FileState, SaysoError
from ...tree import Stamp, stamp_of
from ..whole import drafting, scratch_name

_FICLONE: Final = 0x40049409
_IN_MEMORY_BYTES: Final = 1_000_000
_FEW: Final = 16
_LINKED: Final = "inode-"
"""Starts the name of a file that the first release held by a hard link."""


class TooLargeError(Exception):
    """The file cannot be cloned, and a copy would pass the limit."""


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def open_content(path: Path | str) -> BinaryIO:
    """A file's bytes, or a symlink's target."""
    if stat.S_ISLNK(os.lstat(path).st_mode):
        return BytesIO(os.readlink(os.fsencode(path)))  # noqa: PTH115 (Path would tidy it)
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder, self._spares = folder, folder / "spare"
        self._by_stamp: dict[Stamp, str] = {}
        self._unsynced: set[str] = set()

    def save(self, data: bytes) -> str:
        if not self._find(blob := digest(data)):
            with drafting(self._place(blob)) as draft, _create(draft) as file:
                file.write(data)
            self._unsynced.add(blob)
        return blob

    def save_file(self, file: BinaryIO, limit: float, size: int | None = None) -> tuple[str, int]:
        """Save an open file's first `size` bytes. Returns their blob, and the bytes copied."""
        if len(head := file.read(_IN_MEMORY_BYTES)) < _IN_MEMORY_BYTES:
            if len(head := head[:size]) > limit:
                raise TooLargeError
            return self.save(head), len(head)
        with scratch_name(self._place("new")) as draft:
            copied = 0 if _clone(file, draft) else _copy(file, draft, limit)
            with draft.open("r+b") as saved:
                if size is not None:
                    saved.truncate(size)
                blob = file_digest(saved, "sha256").hexdigest()
            if not self._find(blob):
                draft.replace(self._place(blob))
                self._unsynced.add(blob)
        return blob, copied

    def save_path(self, path: Path | str, stamp: Stamp, limit: float) -> tuple[str, int]:
        """Save a file, unless it is saved already. Returns its blob, and the bytes copied."""
        if blob := self._by_stamp.get(stamp):
            return blob, 0
        is_settled = stamp.is_settled(time.time_ns())
        with open_content(path) as file:
            blob, copied = self.save_file(file, limit)
        if is_settled:
            self._by_stamp[stamp] = blob
        return blob, copied

    def sync(self, blobs: Iterable[str | None]) -> None:
        """Make saved content outlast a power cut."""
        due = self._unsynced.intersection(blobs)
        paths = [path for blob in due if (path := self._find(blob))]
        if len(paths) > _FEW:
            from concurrent.futures import ThreadPoolExecutor

            # A file system commits the requests that come together as one.
            with ThreadPoolExecutor(_FEW) as pool:
                list(pool.map(sync, paths))
        for path in (*(paths if len(paths) <= _FEW else ()), *{path.parent for path in paths}):
            sync(path)
        self._unsynced -= due

    def keep(self, changes: Iterable[FileChange]) -> None:
        """Make the old and the new content of these changes last as long as the log."""
        states = (state for change in changes for state in (change.before, change.after))
        blobs = {state.blob for state in states if state and state.blob}
        self.sync(blobs)
        spare = [blob for blob in blobs if (self._spares / blob).exists()]
        for blob in spare:
            (self._spares / blob).replace(self._folder / blob)
        if spare:
            sync(self._folder)

    def drop_spares(self) -> None:
        self._by_stamp.clear()
        shutil.rmtree(self._spares, ignore_errors=True)

    def holds(self, state: FileState) -> bool:
        return bool(state.blob and self._find(state.blob))

    def open(self, blob: str) -> BinaryIO:
        path = self._find(blob) or self._folder / blob
        file = open_content(path)
        if not blob.startswith(_LINKED) and file_digest(file, "sha256").hexdigest() != blob:  # pyright: ignore[reportArgumentType]
            file.close()
            raise SaysoError(f"The saved file {path} is damaged. Remove it to go on.")
        file.seek(0)
        return file

    def migrated(self, state: FileState) -> FileState:
        """A state in today's form, if the first release held its content by a hard link."""
        if not (state.blob and state.blob.startswith(_LINKED)):
            return state
        stamp = stamp_of(path := self._folder / state.blob)
        if not stamp or (stamp.size, stamp.mtime_ns) != (state.size, state.mtime_ns):
            return replace(state, blob=None)  # A write under its other name has changed it.
        return replace(state, blob=self.save_path(path, stamp, stamp.size)[0])

    def read(self, blob: str) -> bytes:
        with self.open(blob) as file:
            return file.read()

    def _find(self, blob: str) -> Path | None:
        return next(filter(os.path.lexists, (self._spares / blob, self._folder / blob)), None)

    def _place(self, blob: str) -> Path:
        if not self._spares.is_dir():
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._spares.mkdir(0o700, exist_ok=True)
        return self._spares / blob


def _create(path: Path) -> BinaryIO:
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")


def _clone(file: BinaryIO, to: Path) -> bool:
    """Make a copy that shares the file's blocks. False if the file system cannot."""
    if sys.platform == "darwin":
        import ctypes

        at_cwd = -2
        if ctypes.CDLL(None).fclonefileat(file.fileno(), at_cwd, os.fsencode(to), 0):
            return False
        to.chmod(0o600)
        return True
    with suppress(OSError), _create(to) as clone:
        fcntl.ioctl(clone, _FICLONE, file.fileno())
        return True
    to.unlink(missing_ok=True)
    return False


def _copy(file: BinaryIO, to: Path, limit: float) -> int:
    if os.fstat(file.fileno()).st_size > limit:
        raise TooLargeError
    file.seek(0)
    with _create(to) as copy:
        shutil.copyfileobj(file, copy, _IN_MEMORY_BYTES)
        return copy.tell()
