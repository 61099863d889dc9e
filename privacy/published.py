"""Telling whether a value is published in a dependency, as test keys and samples are."""

import mmap
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path


def held_in(folders: Iterable[Path], values: Collection[str]) -> set[str]:
    """Those of the values that some file in these folders holds."""
    held = set[str]()
    for path in (path for folder in folders for path in folder.rglob("*")):
        if len(held) == len(values):
            break
        with suppress(OSError, ValueError):  # An empty file cannot be mapped.
            if path.is_file() and not path.is_symlink():
                with (
                    path.open("rb") as file,
                    mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
                ):
                    held.update(value for value in values if data.find(value.encode()) >= 0)
    return held
