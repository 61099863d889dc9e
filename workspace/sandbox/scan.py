"""One pass over a workspace, for what a command must not see or change."""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from ...core.privacy import Privacy
from ..ignore import holds_dependencies
from ..paths import is_protected_name


class Survey(Struct, frozen=True):
    private: list[Path]
    """With sockets and pipes, and the folders that could not be listed."""
    protected: list[Path]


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
            if is_protected_name(entry.name):
                found.protected.append(root / name)
            is_ordinary = is_folder or entry.is_symlink() or entry.is_file()
            # A link to a folder is private if whatever lay behind it would be.
            is_way_in = entry.is_symlink() and is_private(f"{name}/_")
            if not is_ordinary or is_way_in or is_private(name):
                found.private.append(root / name)
            elif is_folder and not _is_passed_over(entry.name):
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


def _is_passed_over(folder: str) -> bool:
    # By name alone. A command could leave a marker such as pyvenv.cfg beside a private file.
    return folder == "site-packages" or holds_dependencies(folder, ())
