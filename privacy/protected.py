"""What git, an editor or an agent runs by itself, so that writing it is as good as running it.

A build file is not among these: nothing comes of it until the person starts a build.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

from ..core.command_line import words_of
from ..patterns import regex
from .repository import config_files, git_folders, path_in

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
"""Protected paths whose last part alone is an everyday name."""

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
    yield from _links_in(git_folders(top)[-1] / "hooks")
    for file, settings in config_files(top):
        yield file
        for key, value in settings:
            if key == "core.hookspath":
                yield from _hooks(path_in(top, value), root)
            elif _COMMAND.fullmatch(key):
                yield from _programs(top, value)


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
    """The files that a command line names: a program given by its path, or a script."""
    for at, word in enumerate(words_of(command.removeprefix("!"))):
        if os.path.isfile(path := path_in(top, word)) or (at == 0 and "/" in word):  # noqa: PTH113
            yield path
