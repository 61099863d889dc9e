"""The private files that a git repository holds, though they may have left its work tree."""

import os
import subprocess
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Final

from .table import BUILT_IN, Privacy

_TIMEOUT_S: Final = 20
# A command can write to the user's PATH, and a repository's settings can name a program to run or
# a remote to fetch from.
_ENVIRON: Final = {"PATH": f"{os.defpath}:/usr/local/bin", "GIT_ALLOW_PROTOCOL": ""}


def git(top: Path, command: str, given: bytes = b"") -> bytes:
    argv = ["git", f"--git-dir={top}/.git", "-c", "core.fsmonitor=false", *command.split()]
    return subprocess.run(
        argv, input=given, env=_ENVIRON, capture_output=True, timeout=_TIMEOUT_S, check=True
    ).stdout


def committed(top: Path, privacy: Privacy, room: int) -> Iterator[tuple[str, bytes]]:
    """Each version of each, by absolute path. Those that `room` bytes cannot hold come empty."""
    listed = git(top, "rev-list --objects --all --reflog --indexed-objects --missing=allow-any")
    rows = (os.fsdecode(row).partition(" ") for row in listed.splitlines())
    paths = {key: f"{top}/{name}" for key, _, name in rows if name}
    if not (keys := [key for key, path in paths.items() if privacy.is_listed(path)]):
        return
    heads = git(top, "cat-file --batch-check", "\n".join(keys).encode()).decode().splitlines()
    sizes = {key: int(rest[1]) for key, *rest in map(str.split, heads) if rest[0] == "blob"}
    order = sorted(sizes, key=lambda key: (not BUILT_IN.search(paths[key]), sizes[key]))
    taken = [key for key in order if (room := room - sizes[key]) >= 0]
    blobs = BytesIO(git(top, "cat-file --batch", "\n".join(taken).encode()))
    for key in order:
        yield paths[key], blobs.readline() and blobs.read(sizes[key] + 1)[:-1]
