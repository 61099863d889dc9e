"""One pass over a folder, which follows no link."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Final

from msgspec import Struct

from ..patterns import regex

# By name alone. A command could leave a marker such as pyvenv.cfg beside a private file.
PASSED_OVER: Final = regex(
    r"site-packages|node_modules|__pycache__"
    r"|\.(git|hg|jj|svn|gradle|hypothesis|[nt]ox|(mypy|pytest|ruff)_cache)"
)


class Survey(Struct, frozen=True):
    private: list[Path] = []
    """With sockets and pipes, and the folders that could not be listed."""
    names: list[str] = []
    """All that was met, by relative path. A folder's ends in a slash."""
    links: list[str] = []


def survey(root: Path, is_private: Callable[[str], bool]) -> Survey:
    """`is_private` gets relative paths. A folder's ends in a slash."""
    found, folders = Survey(), [""]
    while folders:
        prefix = folders.pop()
        try:
            with os.scandir(root / prefix) as scan:
                entries = list(scan)
        except OSError:
            found.private.append(root / prefix)
            continue
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            found.names.append(name := f"{prefix}{entry.name}{'/' if is_folder else ''}")
            if entry.is_symlink():
                found.links.append(name)
            is_ordinary = is_folder or entry.is_symlink() or entry.is_file()
            # A link to a folder is private if whatever lay behind it would be.
            is_way_in = entry.is_symlink() and is_private(f"{name}/_")
            if not is_ordinary or is_way_in or is_private(name):
                found.private.append(root / name)
            elif is_folder and not PASSED_OVER.fullmatch(entry.name):
                folders.append(name)
    return found
