"""The git repository around a folder. Its settings can name programs, so git is asked with care."""

import os
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from subprocess import SubprocessError
from typing import Final, TypeAlias

from ..patterns import regex
from ..tree import Stamp, stamp_of

_TIMEOUT_S: Final = 20
_NAMES_THAT_DIFFER: Final = "diff-tree -r -z --name-only --relative"
# A command can write to the user's PATH, and a repository's settings can name a program to run or
# a remote to fetch from.
_ENVIRON: Final = {"PATH": f"{os.defpath}:/usr/local/bin", "GIT_ALLOW_PROTOCOL": ""}
_INCLUDE: Final = regex(r"include(if\..*)?\.path")

_Settings: TypeAlias = list[tuple[str, str]]


def top_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if is_top(each)), None)


def is_top(folder: Path) -> bool:
    """Whether a folder is a repository's top. An empty `.git`, as sandboxes leave, makes none."""
    with suppress(OSError):
        return any((folder / ".git").iterdir())
    return os.path.lexists(folder / ".git")


def folders_down(top: Path, folder: Path) -> list[Path]:
    """`top`, `folder` and those between them, outermost first."""
    return [each for each in (*reversed(folder.parents), folder) if each.is_relative_to(top)]


def git_folders(top: Path) -> list[Path]:
    """A repository's `.git`, then the folders that a submodule's or a work tree's leads to."""
    found = [top / ".git"]
    with suppress(OSError):
        if found[0].is_file():
            found.append(top / os.fsdecode(found[0].read_bytes()).strip().removeprefix("gitdir: "))
        if (shared := found[-1] / "commondir").is_file():
            found.append(found[-1] / os.fsdecode(shared.read_bytes()).strip())
    return found


def run_git(*arguments: str, given: bytes = b"") -> bytes:
    argv = ["git", *arguments]
    return subprocess.run(
        argv, input=given, env=_ENVIRON, capture_output=True, timeout=_TIMEOUT_S, check=True
    ).stdout


def head_of(folder: Path) -> str:
    """The commit that is checked out, if there is one."""
    return _ask(folder, "rev-parse", "--verify", "HEAD").strip() if top_of(folder) else ""


def changed_since(folder: Path, commit: str) -> list[str]:
    """The folder's files that differ between a commit and HEAD."""
    listed = _ask(folder, *_NAMES_THAT_DIFFER.split(), commit, "HEAD") if commit else ""
    return listed.split("\0")[:-1]


def tracked_in(folder: Path) -> list[str]:
    """The folder's tracked files. If git cannot say, none, and the ignore files decide alone."""
    return _ask(folder, "ls-files", "-z").split("\0")[:-1]


def _ask(folder: Path, *arguments: str) -> str:
    """git's output in a folder, which is empty if git fails."""
    options = "-C", str(folder), "-c", "core.fsmonitor=false", "-c", "safe.directory=*"
    with suppress(OSError, SubprocessError):
        return os.fsdecode(run_git(*options, *arguments))
    return ""


def config_files(top: Path) -> Iterator[tuple[Path, _Settings]]:
    """Each config file that git would read, whether or not it exists, with its keys and values."""
    own = (folder / name for folder in git_folders(top) for name in ("config", "config.worktree"))
    named = filter(None, map(os.environ.get, ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")))
    usual = Path("/etc/gitconfig"), path_in(Path("/"), "~/.gitconfig"), _own_folder() / "config"
    files, seen = [*usual, *map(Path, named), *own], set[str]()
    while files:
        real = os.path.realpath(file := files.pop())
        settings = [] if real in seen else _settings(real)
        seen.add(real)
        files += (path_in(file.parent, value) for key, value in settings if _INCLUDE.fullmatch(key))
        yield file, settings


def excludes_files(top: Path) -> list[Path]:
    """The person's own lists of what to ignore, such as `~/.config/git/ignore`."""
    pairs = (pair for _, settings in config_files(top) for pair in settings)
    named = (path_in(top, value) for key, value in pairs if key == "core.excludesfile")
    return [_own_folder() / "ignore", *named]


def path_in(start: Path, text: str) -> Path:
    return start / os.path.expanduser(text)  # noqa: PTH111  Path's raises on an unknown user


def _own_folder() -> Path:
    return path_in(Path("/"), os.environ.get("XDG_CONFIG_HOME") or "~/.config") / "git"


def _settings(file: str) -> _Settings:
    """A config file's settings. A bad file has none, as git runs nothing while it is bad."""
    if (stamp := stamp_of(file)) and stat.S_ISREG(stamp.mode):
        with suppress(OSError, SubprocessError):
            return _settings_as_of(file, stamp)
    return []


@lru_cache(maxsize=1024)
def _settings_as_of(file: str, _stamp: Stamp) -> _Settings:
    """The keys and values in one of git's config files. git only parses it, in no repository."""
    listed = run_git("-C", "/", "config", "--file", file, "--no-includes", "--list", "-z")
    rows = (row.partition("\n") for row in os.fsdecode(listed).split("\0"))
    return [(key, value) for key, _, value in rows if value]
