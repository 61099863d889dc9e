"""The private files that a git repository holds, though they may have left its work tree."""

import os
import re
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Final

from .repository import run_git
from .table import BUILT_IN, Privacy

_NAMED: Final = re.compile(rb"(\w{40,}) (?:[A-Z]+\0|\d\t)([^\0]+)")
"""An object and its path, in a row of `diff-tree` or of `ls-files`."""


def git(top: Path, command: str, given: bytes = b"") -> bytes:
    options = (f"--git-dir={top}/.git", "--no-replace-objects", "-c", "core.fsmonitor=false")
    return run_git("-C", str(top), *options, *command.split(), given=given)


def committed(top: Path, privacy: Privacy, room: int) -> Iterator[tuple[str, bytes]]:
    """Each version of each, by absolute path. Those that `room` bytes cannot hold come empty."""
    commits = git(top, "rev-list --all --reflog")
    changes = git(top, "diff-tree --stdin -r -c --root --no-commit-id -z", commits)
    # This adds bare trees and other work trees' indexes, but gives an object only one of its names.
    tips = git(top, "rev-list --objects --no-walk --all --indexed-objects --missing=allow-any")
    rows = _NAMED.findall(changes + git(top, "ls-files -sz")) + re.findall(rb"(\w+) (.+)", tips)
    named = ((key.decode(), f"{top}/{os.fsdecode(name)}") for key, name in rows)
    if not (paths := {key: path for key, path in named if privacy.is_private(path)}):
        return
    heads = git(top, "cat-file --batch-check", "\n".join(paths).encode()).decode().splitlines()
    sizes = {key: int(rest[1]) for key, *rest in map(str.split, heads) if rest[0] == "blob"}
    order = sorted(sizes, key=lambda key: (not BUILT_IN.search(paths[key]), sizes[key]))
    taken = [key for key in order if (room := room - sizes[key]) >= 0]
    blobs = BytesIO(git(top, "cat-file --batch", "\n".join(taken).encode()))
    for key in order:
        yield paths[key], blobs.readline() and blobs.read(sizes[key] + 1)[:-1]
