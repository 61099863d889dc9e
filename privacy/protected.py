"""What git, an editor or an agent runs by itself, so that writing it is as good as running it.

A build file is not among these: nothing comes of it until the person starts a build.
"""

import os
import re
import shlex
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from subprocess import SubprocessError
from typing import Final

from ..patterns import regex
from ..tree import Stamp, stamp_of
from .repository import git_folders, settings_in

LIMITS_FILE: Final = ".sayso.toml"

_SETTINGS: Final = r"""
    \.(git|sayso\.toml|claude\.json|mcp\.json|aider.*|roomodes) | opencode\.jsonc? | \.?crush\.json
  | \.(agents|amazonq|amp|augment|claude|cline|clinerules|codex|continue|crush|cursor|factory)
  | \.(gemini|goose|junie|kilocode|kiro|opencode|openhands|pi|qwen|roo|trae|windsurf)
"""
_TOOLING: Final = r"""
    \.(husky|githooks|pre-commit-config\.ya?ml) | \.?prek\.toml
  | \.lefthook(-local)? | \.?lefthook(-local)?\.(ya?ml|toml|jsonc?)
  | \.(vscode|idea|zed|helix|devcontainer|devcontainer\.json) | .+\.code-workspace
  | \.(nvim\.lua|lazy\.lua|nvimrc|exrc|l?vimrc|dir-locals(-2)?\.el)
  | \.(envrc(\.local)?|direnv|mise|rtx\.toml) | \.?mise(\.[\w-]+){0,2}\.toml
"""
_SETTINGS_NAME: Final = regex(_SETTINGS, re.IGNORECASE | re.VERBOSE)
PROTECTED_NAME: Final = regex(f"{_SETTINGS}|{_TOOLING}", re.IGNORECASE | re.VERBOSE)
_BY_PLACE: Final = (".config/mise", "mise/config.toml", ".github/hooks")
"""Those whose last part alone is an everyday name."""

_INCLUDE: Final = regex(r"include(if\..*)?\.path")
_COMMAND: Final = regex(
    r"""core\.(fsmonitor|editor|pager|askpass|sshcommand) | sequence\.editor | diff\.external
      | (diff|filter|hook|merge)\..*\.(clean|smudge|process|textconv|command|driver)
      | credential(\..*)?\.helper | gpg(\..*)?\.program""",
    re.VERBOSE,
)
_HOOKS: Final = """
    applypatch-msg commit-msg post-applypatch post-checkout post-commit post-index-change post-merge
    post-rewrite pre-applypatch pre-auto-gc pre-commit pre-merge-commit pre-push pre-rebase
    prepare-commit-msg reference-transaction sendemail-validate
"""


def is_protected_name(name: str) -> bool:
    return PROTECTED_NAME.fullmatch(name) is not None


def is_settings_name(name: str) -> bool:
    """Whether a protected name is git's own or an agent's, which no copy of the workspace holds."""
    return _SETTINGS_NAME.fullmatch(name) is not None


def protected_places(root: Path, repositories: Iterable[Path]) -> list[Path]:
    """The workspace's paths that are protected though no name says so. They need not exist."""
    named = [root / place for place in _BY_PLACE if os.path.lexists((root / place).parent)]
    named += (path for top in repositories for path in _run_by_git(top, root))
    paths = {Path(tidy(path)) for path in named for tidy in (os.path.normpath, os.path.realpath)}
    inside = (path for path in paths if root in path.parents)
    return sorted(p for p in inside if not any(map(is_protected_name, p.relative_to(root).parts)))


def _run_by_git(top: Path, root: Path) -> Iterator[Path]:
    """Every value counts, also one that is overridden or conditional, since that can change."""
    folders = git_folders(top)
    own = (folder / name for folder in folders for name in ("config", "config.worktree"))
    files, seen = [*_global_files(), *own], set[str]()
    yield from _links_in(folders[-1] / "hooks")
    while files:
        yield (file := files.pop())
        if (real := os.path.realpath(file)) in seen:
            continue
        seen.add(real)
        for key, value in _settings(real):
            if _INCLUDE.fullmatch(key):
                files.append(_path(file.parent, value))
            elif key == "core.hookspath":
                yield from _hooks(_path(top, value), root)
            elif _COMMAND.fullmatch(key):
                yield from _programs(top, value)


def _global_files() -> Iterator[Path]:
    home, environ = _path(Path("/"), "~"), os.environ
    yield from (Path("/etc/gitconfig"), home / ".gitconfig")
    yield Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "git/config")
    named = map(environ.get, ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"))
    yield from map(Path, filter(None, named))


def _settings(file: str) -> list[tuple[str, str]]:
    """git runs nothing either while it cannot read one of its files."""
    if (stamp := stamp_of(file)) and stat.S_ISREG(stamp.mode):
        with suppress(OSError, SubprocessError):
            return _settings_as_of(file, stamp)
    return []


@lru_cache(maxsize=1024)
def _settings_as_of(file: str, _stamp: Stamp) -> list[tuple[str, str]]:
    return settings_in(file)


def _hooks(folder: Path, root: Path) -> Iterator[Path]:
    # Each of husky's hooks, in `_`, runs the script of the same name in the folder above.
    for each in (folder, folder.parent) if folder.name == "_" else (folder,):
        if root.is_relative_to(os.path.realpath(each)):  # Or nothing at all could be written.
            yield from (each / name for name in _HOOKS.split())
        else:
            yield from (each, *_links_in(each))


def _links_in(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry) for entry in entries if entry.is_symlink()]
    return []


def _programs(top: Path, command: str) -> Iterator[Path]:
    """The program, if it is given by its path, and the files that it is given, as a script is."""
    with suppress(ValueError):
        for at, word in enumerate(shlex.split(command.removeprefix("!"))):
            if os.path.isfile(path := _path(top, word)) or (at == 0 and "/" in word):  # noqa: PTH113
                yield path


def _path(start: Path, text: str) -> Path:
    return start / os.path.expanduser(text)  # noqa: PTH111  Path's raises on an unknown user
