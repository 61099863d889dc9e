"""Where a path that a model wrote really leads."""

import os
import shutil
import stat
from functools import partial
from pathlib import Path

from msgspec import Struct

from ..core.consent.tool_policy import Zone
from ..privacy import Privacy
from ..privacy.protected import is_protected_name
from ..tree import listing, walk


class Place(Struct, frozen=True):
    """A path that a model wrote, resolved, with the zone that decides who may touch it."""

    path: Path
    """Absolute, with no symlink in it. Use this, and never the text that it was found from."""
    name: str
    """Relative to the workspace, or absolute if it is outside."""
    zone: Zone
    alias: str
    """The name that it was asked for by, which a symlink makes differ from `name`."""

    def known_as(self, privacy: Privacy) -> str:
        """The name to log this place by. Of its two names, a private one wins."""
        return self.alias if privacy.is_private(self.alias) else self.name


def locate(root: Path, given: str) -> Place:
    """Where a path leads, with `~`, `..` and symlinks resolved. The file need not exist."""
    written = root / os.path.expanduser(given)  # noqa: PTH111  Path's raises on "~name.bak"
    path = _without_links(written)
    alias = os.path.normpath(written).removeprefix(f"{root}/")
    if not path.is_relative_to(root):
        return Place(path, str(path), "outside", alias)
    protected = (
        _has_protected_part(root, path)
        or _has_protected_part(root, Path(os.path.normpath(written)))
        or _is_behind_protected_link(root, path)
    )
    return Place(path, str(path.relative_to(root)), "protected" if protected else "inside", alias)


def real(path: Path | str) -> Path:
    """A path with its symlinks resolved. Unlike `Path.resolve`, it does not raise at a loop."""
    return Path(os.path.realpath(path))


def _without_links(path: Path) -> Path:
    # At a symlink loop realpath gives up and only tidies the rest, which may hold further links.
    once = real(path)
    if any(part.is_symlink() for part in (once, *once.parents)):
        raise ValueError("the path runs into a loop of symlinks")
    return once


def _has_protected_part(root: Path, path: Path) -> bool:
    parts = path.relative_to(root).parts if path.is_relative_to(root) else ()
    return any(map(is_protected_name, parts))


def _is_behind_protected_link(root: Path, path: Path) -> bool:
    links = [e.path for e in os.scandir(root) if e.is_symlink() and is_protected_name(e.name)]
    return any(path.is_relative_to(real(link)) for link in links)


def remove_tree(folder: Path) -> None:
    """Delete a folder, even where a program such as go has made its subfolders read-only."""
    for _, entries in walk(partial(listing, folder)):
        for path in (path for path, kind in entries.items() if kind == "folder"):
            (folder / path).chmod(stat.S_IRWXU)
    shutil.rmtree(folder)
