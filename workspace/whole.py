"""The one way to write a file of the person's: whole, so that no kill or full disk leaves half."""

import os
import secrets
import shutil
import stat
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Final

from ..patterns import regex

_DRAFT_NAME: Final = regex(r"\.sayso-[0-9a-f]{16}")
_CHUNK_BYTES: Final = 1_000_000


@contextmanager
def scratch_name(beside: Path) -> Generator[Path]:
    """A free name in the same folder. What has that name at the end of the block is removed."""
    draft = beside.with_name(f".sayso-{secrets.token_hex(8)}")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def drafting(path: Path) -> Generator[Path]:
    """A draft's name. What the block makes there replaces `path`, even if that is a symlink."""
    with scratch_name(path) as draft:
        yield draft
        draft.replace(path)


def drop_drafts(folder: Path) -> None:
    """Remove the unfinished files that a kill left in a folder."""
    with suppress(OSError):
        for name in filter(_DRAFT_NAME.fullmatch, os.listdir(folder)):  # noqa: PTH208
            (folder / name).unlink()


def write_whole(
    path: Path,
    content: BinaryIO,
    mode: int | None = None,
    owner: tuple[int, ...] = (),
    confirm: Callable[[], object] = tuple,
) -> None:
    """Write a file whole. An existing one keeps its mode and owner, unless others are given.

    `confirm` is called at the last moment, and raises to leave the old file.
    """
    old = path.lstat() if os.path.lexists(path) else None
    if mode and stat.S_ISLNK(mode):
        with drafting(path) as draft:
            draft.symlink_to(os.fsdecode(content.read()))
            set_mode_and_owner(draft, mode, owner)
            confirm()
        return
    old = old if old and stat.S_ISREG(old.st_mode) else None
    # A new file would lack the old one's other names, and only root can give it any owner.
    if not old or old.st_nlink == 1:
        try:
            with drafting(path) as draft:
                draft.touch(0o600 if old or mode else 0o666, exist_ok=False)
                _overwrite(draft, content)
                if old:
                    os.chown(draft, old.st_uid, old.st_gid)
                    shutil.copystat(path, draft)
                    os.utime(draft)
                if mode:
                    set_mode_and_owner(draft, mode, owner)
                confirm()
            return
        except PermissionError:
            if not old:
                raise
    confirm()
    _overwrite(path, content)
    if mode:
        set_mode_and_owner(path, mode, owner)


def set_mode_and_owner(path: Path, mode: int, owner: tuple[int, ...] = ()) -> None:
    """Give a file a mode and an owner, as far as this user may."""
    with suppress(OSError):
        if owner:
            os.chown(path, owner[0], owner[1], follow_symlinks=False)
    with suppress(PermissionError):
        if not stat.S_ISLNK(mode):
            path.chmod(stat.S_IMODE(mode))


def _overwrite(path: Path, content: BinaryIO) -> None:
    """Write in place. The file grows first, so a full disk stops it before an old byte is gone."""
    size = content.seek(0, os.SEEK_END)
    with path.open("r+b", buffering=0) as file:
        old_size = file.seek(0, os.SEEK_END)
        if 0 < old_size < size:
            try:
                _copy_from(old_size, content, file.fileno())
            except OSError:
                file.truncate(old_size)
                raise
        _copy_from(0, content, file.fileno())
        file.truncate(size)
        os.fsync(file.fileno())


def _copy_from(offset: int, content: BinaryIO, descriptor: int) -> None:
    while content.seek(offset) == offset and (chunk := content.read(_CHUNK_BYTES)):
        offset += os.pwrite(descriptor, chunk, offset)
