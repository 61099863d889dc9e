"""Which files make up a workspace, and which are only its dependencies, caches and output.

pathspec matches the patterns. Folders that a tool makes again are left out whatever they say.
"""

import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ..textfile import read_utf8
from ..tree import VERSION_CONTROL, Kind, is_remade, listing, name_in
from ..tree import walk as walk_tree
from .repository import excludes_files, folders_down, git_folders, top_of

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class _Gitignore(NamedTuple):
    prefix: str
    """The folder that it applies in: absolute, with a last slash."""
    files: "GitIgnoreSpec"
    folders: "GitIgnoreSpec"


_Rules: TypeAlias = tuple[_Gitignore, ...]
"""Each .gitignore in force, innermost first."""


def walk(root: Path, *, workspace: Path | None = None) -> Iterator[tuple[str, Kind]]:
    """The files and symlinks of a workspace, by relative path. No link is followed.

    If `root` is only a part of one, `workspace` names the whole, whose rules apply too.
    """
    root = root.absolute()
    start, around = f"{str(root).rstrip('/')}/", {"": _rules_above(root, workspace)}
    for folder, entries in walk_tree(partial(_own_entries, root), strict=True):
        rules = around.pop(folder)
        if f"{folder}.gitignore" in entries:
            rules = _with_file(rules, root / folder, root / folder / ".gitignore")
        for path, kind in sorted(entries.items()):
            if _ignored(start + path.rstrip("/"), rules, folder=kind == "folder"):
                del entries[path]
            elif kind == "folder":
                around[path] = rules
            elif kind != "other" and name_in(path) != ".git":
                yield path, kind


def ignored_in(root: Path) -> Callable[[str], bool]:
    """A test of whether git ignores a file, which reads each folder's rules once."""

    @cache
    def rules_in(folder: Path) -> _Rules | None:
        outer = _rules_above(root, None) if folder == root else rules_in(folder.parent)
        if outer is None or (folder != root and _ignored(str(folder), outer, folder=True)):
            return None
        return _with_file(outer, folder, folder / ".gitignore")

    def is_ignored(path: str) -> bool:
        rules = rules_in((root / path).parent)
        return rules is None or _ignored(str(root / path), rules)

    return is_ignored


class IgnoreRules:
    """The rules in force in one folder, for a walk that is made again and again.

    Matching is what such a walk would spend its time on, so each answer is remembered.
    """

    def __init__(self, root: Path, rules: _Rules = ()) -> None:
        self._root, self._rules = root, rules
        self.ignores = cache(self._ignores)
        self.adding = cache(self._adding)

    def reread(self) -> "IgnoreRules":
        """What the folders around the workspace ignore now."""
        rules = _rules_above(self._root, None)
        return self if rules == self._rules else IgnoreRules(self._root, rules)

    def _ignores(self, path: str) -> bool:
        """A folder's path ends in a slash. Whether it lies in an ignored folder is not asked."""
        return _ignored(f"{self._root}/{path.rstrip('/')}", self._rules, folder=path.endswith("/"))

    def _adding(self, folder: str, gitignore: bytes) -> "IgnoreRules":
        text = gitignore.decode("utf-8-sig", "surrogateescape")
        return IgnoreRules(self._root, _with_text(self._rules, self._root / folder, text))


def _own_entries(root: Path, folder: str) -> dict[str, Kind]:
    """Empty for a folder that is not the project's own. Only the root must be readable."""
    if is_remade(folder) or name_in(folder) in VERSION_CONTROL:
        return {}
    try:
        entries = listing(root, folder)
    except OSError:
        if not folder:
            raise
        return {}
    return {} if is_remade(folder, entries) else entries


def _rules_above(root: Path, workspace: Path | None) -> _Rules:
    """What the folders around `root` ignore. Rules that would hide all of it do not count."""
    top = top_of(root) or (workspace if workspace in root.parents else None)
    if top is None:
        return ()
    rules: _Rules = ()
    for file in excludes_files(top):
        rules = _with_file(rules, top, file.resolve())
    with suppress(OSError, ValueError):
        rules = _with_file(rules, top, git_folders(top)[-1] / "info/exclude")
    for folder, inner in pairwise(folders_down(top, root)):
        rules = _with_file(rules, folder, folder / ".gitignore")
        if _ignored(str(inner), rules, folder=True):
            rules = ()
    return rules


def _with_file(rules: _Rules, folder: Path, file: Path) -> _Rules:
    with suppress(OSError):
        if stat.S_ISREG(file.lstat().st_mode):
            return _with_text(rules, folder, read_utf8(file, "surrogateescape"))
    return rules


def _with_text(rules: _Rules, folder: Path, text: str) -> _Rules:
    lines = text.splitlines()
    if not any(line and not line.startswith("#") for line in lines):
        return rules  # Such is git's own exclude file, and pathspec is slow to import.
    # Asked about `build/`, pathspec answers for what the folder holds. So a folder is
    # matched as if it were a file, against patterns that have lost their last slash.
    folders = _spec(line.rstrip().removesuffix("/") for line in lines)
    return (_Gitignore(f"{str(folder).rstrip('/')}/", _spec(lines), folders), *rules)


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
