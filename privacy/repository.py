"""The git repository around a folder. Its settings can name programs, so git is asked with care."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Final

_TIMEOUT_S: Final = 20
_NAMES_THAT_DIFFER: Final = "diff-tree -r -z --name-only --relative"
# A command can write to the user's PATH, and a repository's settings can name a program to run or
# a remote to fetch from.
_ENVIRON: Final = {"PATH": f"{os.defpath}:/usr/local/bin", "GIT_ALLOW_PROTOCOL": ""}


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


def settings_in(file: str) -> list[tuple[str, str]]:
    """The keys and values in one of git's config files. git only parses it, in no repository."""
    listed = run_git("-C", "/", "config", "--file", file, "--no-includes", "--list", "-z")
    rows = (row.partition("\n") for row in os.fsdecode(listed).split("\0"))
    return [(key, value) for key, _, value in rows if value]


def run_git(*arguments: str, given: bytes = b"") -> bytes:
    argv = ["git", *arguments]
    return subprocess.run(
        argv, input=given, env=_ENVIRON, capture_output=True, timeout=_TIMEOUT_S, check=True
    ).stdout


def _named_in(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).strip()


def head_of(folder: Path) -> str:
    """The commit that is checked out, if there is one."""
    with suppress(OSError, subprocess.SubprocessError):
        if top_of(folder):
            return run_git(*_in(folder), "rev-parse", "--verify", "HEAD").decode().strip()
    return ""


def changed_since(folder: Path, commit: str) -> list[str]:
    """The folder's files that differ between a commit and HEAD."""
    with suppress(OSError, subprocess.SubprocessError):
        if commit:
            listed = run_git(*_in(folder), *_NAMES_THAT_DIFFER.split(), commit, "HEAD")
            return os.fsdecode(listed).split("\0")[:-1]
    return []


def tracked_in(folder: Path) -> list[str]:
    """Empty if git cannot say, which leaves the ignore files to decide."""
    with suppress(OSError, subprocess.SubprocessError):
        return os.fsdecode(run_git(*_in(folder), "ls-files", "-z")).split("\0")[:-1]
    return []


def _in(folder: Path) -> tuple[str, ...]:
    return "-C", str(folder), "-c", "core.fsmonitor=false", "-c", "safe.directory=*"
