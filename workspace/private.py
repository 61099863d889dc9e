"""Finding the private files of a workspace, also in the folders that git ignores."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

from ..core.privacy import Privacy, telltales
from .ignore import holds_dependencies

_MAX_FILE_BYTES: Final = 64_000
_MAX_TELLTALES: Final = 5_000


def private_paths(root: Path, privacy: Privacy) -> Iterator[Path]:
    """The private files, links and folders. What is inside a private folder is not listed."""
    folders = [""]
    while folders:
        prefix = folders.pop()
        with suppress(OSError), os.scandir(root / prefix) as scan:
            entries = list(scan)
            if prefix and holds_dependencies(prefix, entries):
                continue
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                name = f"{prefix}{entry.name}{'/' if is_folder else ''}"
                if privacy.is_private(name):
                    yield Path(entry.path)
                elif is_folder:
                    folders.append(name)


def private_texts(root: Path, privacy: Privacy) -> dict[str, str]:
    """Each line and value by which a private file could be known, with that file's name."""
    known: dict[str, str] = {}
    for found in private_paths(root, privacy):
        for path in found.rglob("*") if found.is_dir() else [found]:
            if len(known) >= _MAX_TELLTALES:
                return known
            with suppress(OSError):
                if path.is_file():
                    with path.open(encoding="utf-8-sig", errors="replace") as file:
                        name = os.fsencode(path.relative_to(root)).decode(errors="replace")
                        known |= dict.fromkeys(telltales(file.read(_MAX_FILE_BYTES)), name)
    return known
