"""Reading the private files of a workspace, so as to know their text wherever it turns up."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Final

from ..core.privacy import Privacy, telltales
from .sandbox.survey import private_around, survey

_MAX_FILE_BYTES: Final = 64_000
_MAX_TELLTALES: Final = 5_000


def private_texts(root: Path, privacy: Privacy) -> dict[str, str]:
    """Each line and value by which a private file could be known, with that file's name."""
    known: dict[str, str] = {}
    for found in (*survey(root, privacy.is_listed).private, *private_around(root, privacy)):
        for path in found.rglob("*") if found.is_dir() else [found]:
            if len(known) >= _MAX_TELLTALES:
                return known
            with suppress(OSError):
                if path.is_file():
                    with path.open(encoding="utf-8-sig", errors="replace") as file:
                        name = os.fsencode(os.path.relpath(path, root)).decode(errors="replace")
                        known |= dict.fromkeys(telltales(file.read(_MAX_FILE_BYTES)), name)
    return known
