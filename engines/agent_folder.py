"""Stand-ins that hide an agent's records of other projects, in a folder such as ~/.claude.

A login must be renewed in the real folder, so that is mounted. Each other entry gets a stand-in,
which lasts, so that a conversation can be resumed. They lie in `sayso/` there, one set a workspace.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Final

from ..sandbox.confinement import Confinement
from ..sandbox.layout import HAS_NAMESPACES

OWN: Final = "sayso"


def uses_stand_ins(confinement: Confinement | None) -> bool:
    """Whether a program gets stand-ins for its records: off the machine, where mounts exist."""
    return bool(confinement and confinement.view_mounts and HAS_NAMESPACES)


def place_in(folder: Path, root: Path) -> Path:
    """The folder, within an agent's own, that holds one workspace's stand-ins."""
    return folder / OWN / sha256(os.fsencode(root)).hexdigest()[:16]


def find_record(folder: Path, pattern: str) -> Path | None:
    """The first match of a pattern among an agent's own records, or else their stand-ins."""
    return next(chain(folder.glob(pattern), folder.glob(f"{OWN}/*/{pattern}")), None)


def stand_ins(
    folder: Path, root: Path, kept: Iterable[str], records: Iterable[str] = ()
) -> dict[Path, Path]:
    """The stand-in for each entry of an agent's folder whose name matches no `kept` pattern.

    `records` are folders that the agent has yet to make.
    """
    names, patterns = {OWN, *records}, [*kept]
    with suppress(OSError):
        names |= {path.name for path in folder.iterdir() if _is_plain(path)}
    others = (name for name in names if not any(fnmatchcase(name, each) for each in patterns))
    return {folder / name: place_in(folder, root) / name for name in others}


def moved(stand_ins: dict[Path, Path], scope: str) -> dict[Path, Path]:
    """Another set of the same stand-ins, which only runs of the same scope share."""
    suffix = sha256(scope.encode()).hexdigest()[:16]
    return {path: Path(f"{own.parent}-{suffix}", own.name) for path, own in stand_ins.items()}


def _is_plain(path: Path) -> bool:
    return not path.is_symlink() and (path.is_file() or path.is_dir())


def make(stand_ins: dict[Path, Path]) -> None:
    """Create the stand-ins that are missing, and the folders that they are mounted on."""
    for path, own in stand_ins.items():
        own.parent.mkdir(0o700, parents=True, exist_ok=True)
        if path.is_file():
            own.touch(0o600)
        else:
            for folder in (path, own):
                folder.mkdir(0o700, exist_ok=True)
