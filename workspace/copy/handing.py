"""Handing a file or a folder from outside the workspace to a program whose sandbox is running."""

from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Final

from ...privacy import Masks, Privacy
from ...tree import listing, walk
from ..history.changes import folders_of, name_of
from .tree import MAX_FILE_BYTES, Tree

_MAX_FILES: Final = 2_000
"""The program's next start mounts the whole."""


def hand_in(path: Path, ground: Path, privacy: Privacy, masks: Masks) -> None:
    """`ground` is the program's root. What it has made there itself stays."""
    found = (item for _, each in walk(partial(listing, path)) for item in each.items())
    inner = (path / name for name, kind in found if kind == "file")
    tree = Tree(ground, is_ours=True)
    for file in [path] if path.is_file() else islice(inner, _MAX_FILES):
        with suppress(OSError):
            status, name = file.stat(), str(file)[1:]
            if status.st_size <= MAX_FILE_BYTES and not privacy.is_private(str(file)):
                for folder in reversed(folders_of(name)):
                    with suppress(FileExistsError):
                        tree.make_folder(folder)
                tree.write(name, masks.mask(file.read_bytes(), name_of(str(file))), status)
