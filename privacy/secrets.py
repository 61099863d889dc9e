"""Reading the private files of a workspace, so as to know their text wherever it turns up."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Final

from .redactor import fingerprints
from .scan import private_around, survey
from .table import Privacy

_MAX_FILE_BYTES: Final = 64_000
_MAX_FINGERPRINTS: Final = 5_000


def private_texts(root: Path, privacy: Privacy) -> dict[str, str]:
    """Each line and value by which a private file could be known, with that file's name."""
    known: dict[str, str] = {}
    for found in _private_paths(root, privacy):
        for path in found.rglob("*") if found.is_dir() else [found]:
            if len(known) >= _MAX_FINGERPRINTS:
                return known
            with suppress(OSError):
                if path.is_file():
                    with path.open(encoding="utf-8-sig", errors="replace") as file:
                        name = os.fsencode(os.path.relpath(path, root)).decode(errors="replace")
                        known |= dict.fromkeys(fingerprints(file.read(_MAX_FILE_BYTES)), name)
    return known


def git_tracks_any(root: Path, privacy: Privacy) -> bool:
    """Whether a private file can be had from git, where no sandbox hides it."""
    found = _private_paths(root, privacy)
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), None)
    if not (found and top):
        return False
    # git is not asked, since a repository's settings can make it run a program.
    try:
        index = (top / ".git/index").read_bytes()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    if index[7:8] not in (b"\2", b"\3"):
        return True  # Only these versions hold whole names.
    names = (os.fsencode(os.path.relpath(path, top)) for path in found)
    return any(name + end in index for name in names for end in (b"\0", b"/"))


def private_links(root: Path, privacy: Privacy) -> list[Path]:
    """The top folder's links with private names, such as `.env`. They lead to private files."""
    with suppress(OSError):
        links = (path for path in root.iterdir() if path.is_symlink() and path.is_file())
        return [link for link in links if privacy.is_listed(link.name)]
    return []


def _private_paths(root: Path, privacy: Privacy) -> list[Path]:
    return [*survey(root, privacy.is_listed).private, *private_around(root, privacy)]
