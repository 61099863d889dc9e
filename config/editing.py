"""Changing the user's config file. Its comments, layout, mode and symlink stay as they are."""

import codecs
import errno
import os
import stat
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final

from ..disk import locked, sync
from .toml import ConfigError, decode, read_bytes

_PATIENCE_S: Final = 2


def rewrite(path: Path, edit: Callable[[str], str]) -> None:
    """Replace the config whole, with what `edit` makes of its text. It may raise OSError."""
    target = Path(os.path.realpath(path))  # A symlink into a folder of dotfiles stays one.
    target.parent.mkdir(0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        _lock(target.parent, stack)
        status = target.stat() if target.exists() else None
        data = read_bytes(target) if status else b""
        if (text := edit(old := decode(data, target))) == old:
            return
        if status and not status.st_mode & stat.S_IWUSR:
            raise PermissionError(errno.EACCES, "It is read-only")
        draft = Path(stack.enter_context(TemporaryDirectory(dir=target.parent)), target.name)
        draft.write_bytes(_in_the_style_of(data, text))
        if status:
            with suppress(PermissionError):
                os.chown(draft, status.st_uid, status.st_gid)
        draft.chmod(stat.S_IMODE(status.st_mode) if status else 0o600)
        sync(draft)
        draft.replace(target)


def edit_table(
    path: Path, key: str, edit: Callable[[Any], object], is_right: Callable[[str, str], bool]
) -> None:
    """Change one top table, and save the file only if `is_right` accepts its old and new text."""
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    def edited(old: str) -> str:
        if is_right(old, old):
            return old
        with suppress(TOMLKitError, ValueError, ConfigError):
            document = tomlkit.parse(old)
            if (name := spelling(document, key)) not in document:
                document[name] = tomlkit.table(is_super_table=True)
            edit(document[name])
            if is_right(old, new := document.as_string().encode().decode()):  # It may not be UTF-8.
                return new
        raise ConfigError(f"{path}: sayso cannot make that change to `{key}`.")

    try:
        rewrite(path, edited)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror or error}.") from error


def spelling(table: Mapping[str, Any], key: str) -> str:
    """A key in the letter case that the file has it in."""
    return next((found for found in table if found.lower() == key), key)


def _in_the_style_of(old: bytes, text: str) -> bytes:
    mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    return mark + text.replace("\n", "\r\n" if b"\r\n" in old else "\n").encode()


def _lock(folder: Path, stack: ExitStack) -> None:
    """Wait for another session's edit, which this one would otherwise overwrite."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return stack.enter_context(locked(folder, is_folder=True))
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise BlockingIOError(errno.EAGAIN, "Another program has it locked") from None
            time.sleep(0.02)
