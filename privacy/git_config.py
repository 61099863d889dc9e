"""git's settings for a repository. Each value counts, even an overridden or conditional one."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from subprocess import SubprocessError
from typing import Final, TypeAlias

from ..patterns import regex
from ..tree import Stamp, stamp_of
from .repository import git_folders, settings_in

Settings: TypeAlias = list[tuple[str, str]]

_INCLUDE: Final = regex(r"include(if\..*)?\.path")


def config_files(top: Path) -> Iterator[tuple[Path, Settings]]:
    """Each file that git would read, whether or not it exists, with its keys and values."""
    own = (folder / name for folder in git_folders(top) for name in ("config", "config.worktree"))
    files, seen = [*_global_files(), *own], set[str]()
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


def _global_files() -> Iterator[Path]:
    yield from (Path("/etc/gitconfig"), path_in(Path("/"), "~/.gitconfig"))
    yield _own_folder() / "config"
    named = map(os.environ.get, ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"))
    yield from map(Path, filter(None, named))


def _settings(file: str) -> Settings:
    """git runs nothing either while it cannot read one of its files."""
    if (stamp := stamp_of(file)) and stat.S_ISREG(stamp.mode):
        with suppress(OSError, SubprocessError):
            return _settings_as_of(file, stamp)
    return []


@lru_cache(maxsize=1024)
def _settings_as_of(file: str, _stamp: Stamp) -> Settings:
    return settings_in(file)
