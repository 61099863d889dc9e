"""Which files make up a workspace, and which are only its dependencies, caches and output."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Final, Literal, TypeAlias

from pathspec import GitIgnoreSpec

Kind: TypeAlias = Literal["file", "folder", "skipped"]
"""A file or symlink; a folder that was entered; a folder that was not."""

_Rules: TypeAlias = tuple[tuple[str, GitIgnoreSpec], ...]
"""Each .gitignore in force, innermost first, with the prefix of its folder."""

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
_ENVIRONMENT_MARKERS: Final = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})


def walk(root: Path, *, ignored_files: bool) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """The files and symlinks of a workspace, by relative path. No link is followed.

    `ignored_files` adds those that git ignores one by one, like `.env`, but no ignored folder.
    """
    found = survey(root, ignored_files=ignored_files)
    return ((path, entry) for kind, path, entry in found if kind == "file")


def survey(
    root: Path, *, ignored_files: bool, skip: Collection[str] = ()
) -> Iterator[tuple[Kind, str, os.DirEntry[str]]]:
    """Like `walk`, with the folders too. `skip` names more folders to stay out of."""
    entries = _entries(root)
    stack = [("", iter(entries), _with_gitignore((), "", entries))]
    while stack:
        prefix, remaining, rules = stack[-1]
        for entry in remaining:
            path = prefix + entry.name
            if entry.name == ".git":
                continue
            if entry.is_dir(follow_symlinks=False):
                inside = None if path in skip else _enter(entry, path, rules)
                if inside is None:
                    yield "skipped", path, entry
                    continue
                yield "folder", path, entry
                stack.append((f"{path}/", iter(inside), _with_gitignore(rules, f"{path}/", inside)))
                break
            if (entry.is_symlink() or entry.is_file()) and (
                ignored_files or not _ignored(path, rules)
            ):
                yield "file", path, entry
        else:
            stack.pop()


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(entries, key=attrgetter("name"))


def _enter(folder: os.DirEntry[str], path: str, rules: _Rules) -> list[os.DirEntry[str]] | None:
    if folder.name in _SKIPPED_FOLDERS or _ignored(f"{path}/", rules):
        return None
    try:
        entries = _entries(folder.path)
    except OSError:
        return None
    return None if any(entry.name in _ENVIRONMENT_MARKERS for entry in entries) else entries


def _with_gitignore(rules: _Rules, prefix: str, entries: list[os.DirEntry[str]]) -> _Rules:
    for entry in entries:
        if entry.name == ".gitignore" and entry.is_file(follow_symlinks=False):
            with suppress(OSError):
                text = Path(entry).read_text("utf-8-sig", "surrogateescape")
                return ((prefix, GitIgnoreSpec.from_lines(_patterns(text))), *rules)
    return rules


def _patterns(text: str) -> Iterator[str]:
    for line in text.splitlines():
        # To git `build/**` is what the folder holds; pathspec would match the folder as well.
        pattern = f"{line}/*" if line.endswith("/**") else line
        # git passes over a malformed pattern, where pathspec would refuse the whole file.
        with suppress(ValueError, re.error):
            GitIgnoreSpec.from_lines([pattern])
            yield pattern


def _ignored(path: str, rules: _Rules) -> bool:
    for prefix, spec in rules:
        if (verdict := spec.check_file(path.removeprefix(prefix)).include) is not None:
            return verdict
    return False
