"""One pass over a workspace, for what a command must not see or change."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Final

from msgspec import Struct

from .table import Privacy

# By name alone. A command could leave a marker such as pyvenv.cfg beside a private file.
_PASSED_OVER: Final = re.compile(
    r"site-packages|node_modules|__pycache__|\.(git|hg|jj|svn|gradle|hypothesis|[nt]ox|\w+_cache)"
)


class Survey(Struct, frozen=True):
    private: list[Path]
    """With sockets and pipes, and the folders that could not be listed."""
    names: list[str]
    """All that was met, by relative path. A folder's ends in a slash."""


def survey(root: Path, is_private: Callable[[str], bool]) -> Survey:
    """`is_private` gets relative paths. A folder's ends in a slash."""
    found, folders = Survey([], []), [""]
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
            name = f"{prefix}{entry.name}{'/' if is_folder else ''}"
            found.names.append(name)
            is_ordinary = is_folder or entry.is_symlink() or entry.is_file()
            # A link to a folder is private if whatever lay behind it would be.
            is_way_in = entry.is_symlink() and is_private(f"{name}/_")
            if not is_ordinary or is_way_in or is_private(name):
                found.private.append(root / name)
            elif is_folder and not _PASSED_OVER.fullmatch(entry.name):
                folders.append(name)
    return found


def private_around(root: Path, privacy: Privacy) -> list[Path]:
    """What is private in the rest of a repository, when the workspace is only part of it."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home can raise)
    outer = [folder for folder in root.parents if not home.is_relative_to(folder)]
    repository = next((up for up in (root, *outer) if os.path.lexists(up / ".git")), root)
    top = next((up for up in reversed(outer) if up == repository or str(up) in privacy.bases), None)
    if top is None:
        return []
    own = f"{root.relative_to(top)}/"
    found = survey(top, lambda name: name == own or privacy.is_listed(f"{top}/{name}")).private
    return [path for path in found if not root.is_relative_to(path)]
