"""Whether a call to one of Claude Code's file tools would reach a private file."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...workspace.sandbox.layout import real
from ...workspace.sandbox.survey import survey
from ...workspace.shell import Walls


def private_file(root: Path, walls: Walls, target: str, *, searches: bool) -> str | None:
    """The name of a private file that is at `target`, or that a search from there would open."""
    with suppress(ValueError, OSError):  # Claude Code cannot open such a path either.
        for path in _readings(root, target):
            if found := _private_at(root, path, walls, searches):
                return str(found.relative_to(root) if found.is_relative_to(root) else found)
    return None


def _readings(root: Path, target: str) -> Iterator[Path]:
    """A path counts by its own name and by where it leads, tidied first or not."""
    written = root / os.path.expanduser(target.strip())  # noqa: PTH111  Path's raises on "~a.bak"
    tidied = Path(os.path.normpath(written))
    yield from dict.fromkeys([tidied, real(tidied), real(written)])


def _private_at(root: Path, path: Path, walls: Walls, searches: bool) -> Path | None:
    is_private, is_folder = walls.privacy.is_private, path.is_dir()
    if is_private(f"{path}/" if is_folder else str(path)):
        return path
    for hidden in map(real, walls.hidden):
        # As in the sandbox, a workspace inside a hidden folder is not hidden with it.
        if root.is_relative_to(hidden) and path.is_relative_to(root):
            continue
        if path.is_relative_to(hidden):
            return path
        if searches and hidden.is_relative_to(path) and hidden.exists():
            return hidden
    if searches and is_folder:
        inside = survey(path, lambda name: is_private(f"{path}/{name}")).private
        return min((each for each in inside if each.is_file() or each.is_dir()), default=None)
    return None
