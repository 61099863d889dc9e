"""A session's private store of the files that its engines changed.

A copy is named by its content. A file that was not copied is a hard link, named by its inode.
"""

import os
import secrets
import shutil
import stat
from collections.abc import Generator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Final

from ..events import FileState, SaysoError
from ..patterns import regex

DRAFT_NAME: Final = regex(r"\.sayso-[0-9a-f]{16}")
"""What a file is called until it is whole. A crash can leave one behind."""
_LINK: Final = "inode-"


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def is_copy(state: FileState) -> bool:
    return state.blob is not None and not state.blob.startswith(_LINK)


@contextmanager
def drafting(path: Path) -> Generator[Path]:
    """What the block makes takes the place of whatever is at `path`, which is not followed."""
    draft = path.with_name(f".sayso-{secrets.token_hex(8)}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes, mode: int) -> None:
    with drafting(path) as draft:
        if stat.S_ISLNK(mode):
            draft.symlink_to(os.fsdecode(data))
        else:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
                os.fsync(file.fileno())


def dress(path: Path, state: FileState) -> None:
    """Give a file its owner and its mode."""
    with suppress(OSError):  # Only root can give a file away.
        if state.owner:
            os.chown(path, state.owner[0], state.owner[1], follow_symlinks=False)
    with suppress(PermissionError):
        if not stat.S_ISLNK(state.mode):
            path.chmod(stat.S_IMODE(state.mode))


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder, self._holding = folder, folder / "holding"

    def __contains__(self, blob: str | None) -> bool:
        return blob is not None and (self._folder / blob).is_file()

    def save(self, data: bytes) -> str:
        blob = digest(data)
        if blob not in self:
            self._create()
            write_atomically(self._folder / blob, data, 0o600)
        return blob

    def load(self, state: FileState) -> bytes | None:
        """None if the file was not copied, or has been erased since."""
        if (blob := state.blob) is None or not is_copy(state) or blob not in self:
            return None
        data = (self._folder / blob).read_bytes()
        if digest(data) != blob:
            raise SaysoError(
                f"The saved file {self._folder / blob} is damaged. Remove it to go on."
            )
        return data

    def sync(self) -> None:
        """Make the names of the saved files as durable as their bytes."""
        self._create()
        for folder in (self._folder, self._folder.parent):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def hold(self, path: Path | str, inode: int) -> str | None:
        """Link a file until `let_go`. None where that cannot be done, as across file systems."""
        try:
            self._create()
            self._holding.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                os.link(path, self._holding / f"{_LINK}{inode}", follow_symlinks=False)
        except OSError:
            return None
        return f"{_LINK}{inode}"

    def keep(self, blob: str) -> None:
        """Make a link outlast `let_go`."""
        with suppress(FileExistsError, FileNotFoundError):
            os.link(self._holding / blob, self._folder / blob, follow_symlinks=False)

    def held(self, state: FileState) -> Path | None:
        path = self._folder / f"{_LINK}{state.inode}"
        return path if state.blob == path.name and os.path.lexists(path) else None

    def release(self, state: FileState | None) -> None:
        """Drop the link to a file that is back in the workspace."""
        if state and (path := self.held(state)):
            path.unlink()

    def let_go(self) -> None:
        shutil.rmtree(self._holding, ignore_errors=True)

    def is_noted(self, folder: str) -> bool:
        """Whether an engine made it, in a session whose changes name no folders."""
        return (self._folder / f"{digest(os.fsencode(folder[:-1]))}.folder").exists()

    def _create(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
