"""Which files make up a workspace, and which are only its dependencies, caches and output.

pathspec matches the patterns. The walk is ours, as it enters ignored folders that are small.
"""

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Final, Literal, NamedTuple, TypeAlias

from ..textfile import read_utf8
from .repository import exclude_file, folders_down, top_of

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

Kind: TypeAlias = Literal["file", "folder", "skipped"]
"""A file or symlink; a folder that was entered; a folder that was not."""


class _Gitignore(NamedTuple):
    prefix: str
    """The folder that it applies in: absolute, with a last slash."""
    files: "GitIgnoreSpec"
    folders: "GitIgnoreSpec"


_Rules: TypeAlias = tuple[_Gitignore, ...]
"""Each .gitignore in force, innermost first."""

_SKIPPED_FOLDERS: Final = frozenset(
    {
        "__pycache__",
        "node_modules",
        ".gradle",
        ".hg",
        ".hypothesis",
        ".jj",
        ".mypy_cache",
        ".nox",
        ".pytest_cache",
        ".ruff_cache",
        ".svn",
        ".tox",
    }
)
_SMALL_ENTRIES: Final = 1_000
_SMALL_BYTES: Final = 50_000_000
_ENVIRONMENT_MARKERS: Final = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})


def walk(
    root: Path, *, ignored_files: bool, workspace: Path | None = None
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """The files and symlinks of a workspace, by relative path. No link is followed.

    `ignored_files` adds those that git ignores one by one, like `.env`, and small ignored folders.
    If `root` is only a part of one, `workspace` names the whole, whose rules apply too.
    """
    found = walk_all(root, ignored_files=ignored_files, workspace=workspace)
    return ((path, entry) for kind, path, entry in found if kind == "file")


def walk_all(
    root: Path, *, ignored_files: bool, skip: Collection[str] = (), workspace: Path | None = None
) -> Iterator[tuple[Kind, str, os.DirEntry[str]]]:
    """Like `walk`, with the folders too. `skip` names more folders to stay out of."""
    root = root.absolute()
    entries = _entries(root)
    stack = [("", iter(entries), _with_gitignore(_rules_above(root, workspace), entries))]
    while stack:
        prefix, remaining, rules = stack[-1]
        for entry in remaining:
            path = prefix + entry.name
            if entry.name == ".git":
                continue
            if entry.is_dir(follow_symlinks=False):
                inside = None if path in skip else _enter(entry, rules, ignored_files)
                if inside is None:
                    yield "skipped", path, entry
                    continue
                yield "folder", path, entry
                stack.append((f"{path}/", iter(inside), _with_gitignore(rules, inside)))
                break
            if (entry.is_symlink() or entry.is_file()) and (
                ignored_files or not _ignored(entry.path, rules)
            ):
                yield "file", path, entry
        else:
            stack.pop()


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(entries, key=attrgetter("name"))


def _enter(
    folder: os.DirEntry[str], rules: _Rules, ignored_files: bool
) -> list[os.DirEntry[str]] | None:
    if folder.name in _SKIPPED_FOLDERS:
        return None
    try:
        if _ignored(folder.path, rules, folder=True) and not (
            ignored_files and _is_small(folder.path)
        ):
            return None
        entries = _entries(folder.path)
    except OSError:
        return None
    return None if any(entry.name in _ENVIRONMENT_MARKERS for entry in entries) else entries


def _is_small(folder: str) -> bool:
    """A large ignored folder is build output or bulk data, and too slow to save at each command."""
    folders, count, size = [folder], 0, 0
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                count, size = count + 1, size + entry.stat(follow_symlinks=False).st_size
                if count > _SMALL_ENTRIES or size > _SMALL_BYTES:
                    return False
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
    return True


def _rules_above(root: Path, workspace: Path | None) -> _Rules:
    """What the folders around `root` ignore. Rules that would hide all of it do not count."""
    top = top_of(root) or (workspace if workspace in root.parents else None)
    if top is None:
        return ()
    rules: _Rules = ()
    with suppress(OSError, ValueError):
        rules = _with_file(rules, top, exclude_file(top))
    for folder, inner in pairwise(folders_down(top, root)):
        rules = _with_file(rules, folder, folder / ".gitignore")
        if _ignored(str(inner), rules, folder=True):
            rules = ()
    return rules


def _with_gitignore(rules: _Rules, entries: list[os.DirEntry[str]]) -> _Rules:
    file = next((Path(entry) for entry in entries if entry.name == ".gitignore"), None)
    return _with_file(rules, file.parent, file) if file else rules


def _with_file(rules: _Rules, folder: Path, file: Path) -> _Rules:
    with suppress(OSError):
        if stat.S_ISREG(file.lstat().st_mode):
            lines = read_utf8(file, "surrogateescape").splitlines()
            if not any(line and not line.startswith("#") for line in lines):
                return rules  # Such is git's own exclude file, and pathspec is slow to import.
            # Asked about `build/`, pathspec answers for what the folder holds. So a folder is
            # matched as if it were a file, against patterns that have lost their last slash.
            folders = _spec(line.rstrip().removesuffix("/") for line in lines)
            return (_Gitignore(f"{str(folder).rstrip('/')}/", _spec(lines), folders), *rules)
    return rules


def _spec(lines: Iterable[str]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    def is_pattern(line: str) -> bool:
        """git passes over a malformed line, where pathspec would refuse the whole file."""
        try:
            GitIgnoreSpec.from_lines([line])
        except (ValueError, re.error):
            return False
        return True

    return GitIgnoreSpec.from_lines(filter(is_pattern, lines))


def _ignored(path: str, rules: _Rules, *, folder: bool = False) -> bool:
    for rule in rules:
        spec = rule.folders if folder else rule.files
        if (verdict := spec.check_file(path.removeprefix(rule.prefix)).include) is not None:
            return verdict
    return False
