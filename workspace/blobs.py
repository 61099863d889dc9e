"""A session's private store of the files that its engines changed, named by their content."""

import os
import re
import secrets
import stat
from hashlib import sha256
from pathlib import Path
from typing import Final

from ..events import SaysoError

DRAFT_NAME: Final = re.compile(r"\.sayso-[0-9a-f]{16}")
"""What a file is called until it is whole. A crash can leave one behind."""


def draft_for(path: Path) -> Path:
    return path.with_name(f".sayso-{secrets.token_hex(8)}")


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def write_atomically(path: Path, data: bytes, mode: int) -> None:
    """Put a file or a symlink in the place of whatever is at `path`, without following it."""
    draft = draft_for(path)
    try:
        if stat.S_ISLNK(mode):
            draft.symlink_to(os.fsdecode(data))
        else:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __contains__(self, blob: str | None) -> bool:
        return blob is not None and (self._folder / blob).is_file()

    def save(self, data: bytes) -> str:
        blob = digest(data)
        if blob not in self:
            self._create()
            write_atomically(self._folder / blob, data, 0o600)
        return blob

    def load(self, blob: str | None) -> bytes | None:
        """None if the file was too large to save, or has been erased since."""
        if blob is None or blob not in self:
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

    # A change names only a file, so the folders that were made to hold it are noted here.

    def note_folder(self, path: str) -> None:
        self._create()
        self._note(path).touch(0o600)

    def is_noted(self, path: str) -> bool:
        return self._note(path).exists()

    def drop_note(self, path: str) -> None:
        self._note(path).unlink(missing_ok=True)

    def _note(self, path: str) -> Path:
        return self._folder / f"{digest(os.fsencode(path))}.folder"

    def _create(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
