"""The git repository around a folder. git is not asked: its settings can make it run a program."""

import os
from pathlib import Path


def top_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if _holds_git(each)), None)


def folders_down(top: Path, folder: Path) -> list[Path]:
    """`top`, `folder` and those between them, outermost first."""
    return [each for each in (*reversed(folder.parents), folder) if each.is_relative_to(top)]


def exclude_file(top: Path) -> Path:
    """A submodule's `.git` is a file that names its folder. A work tree's leads on to another."""
    git = top / ".git"
    if git.is_file():
        git = top / _named_in(git).removeprefix("gitdir: ")
    if (shared := git / "commondir").is_file():
        git /= _named_in(shared)
    return git / "info/exclude"


def _holds_git(folder: Path) -> bool:
    return os.path.exists(folder / ".git")  # noqa: PTH110  Path's raises at a closed folder


def _named_in(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).strip()
