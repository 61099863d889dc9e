"""The git repository around a folder. git is not asked: its settings can make it run a program."""

import os
from contextlib import suppress
from pathlib import Path


def top_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if is_top(each)), None)


def is_top(folder: Path) -> bool:
    """Sandboxes leave an empty `.git` behind as a mount point, which git too passes over."""
    with suppress(OSError):
        return any((folder / ".git").iterdir())
    return os.path.lexists(folder / ".git")


def folders_down(top: Path, folder: Path) -> list[Path]:
    """`top`, `folder` and those between them, outermost first."""
    return [each for each in (*reversed(folder.parents), folder) if each.is_relative_to(top)]


def git_folders(top: Path) -> list[Path]:
    """A submodule's `.git` is a file that names its folder. A work tree's leads on to another."""
    found = [top / ".git"]
    with suppress(OSError):
        if found[0].is_file():
            found.append(top / _named_in(found[0]).removeprefix("gitdir: "))
        if (shared := found[-1] / "commondir").is_file():
            found.append(found[-1] / _named_in(shared))
    return found


def _named_in(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).strip()
