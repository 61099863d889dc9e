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
from typing import TYPE_CHECKING, NamedTuple

from ..tree import VERSION_CONTROL, Kind, is_remade, listing, name_in
from ..tree import walk as walk_tree
from .repository import excludes_files, folders_down, git_folders, top_of

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class _Gitignore(NamedTuple):
    prefix: str
    """The folder that the ignore file applies in: absolute, with a last slash."""
    files: "GitIgnoreSpec"
    folders: "GitIgnoreSpec"


class IgnoreRules:
    """The ignore files in force in one folder, innermost first. Matching is slow, so it is cached.

    `adding` the same file again gives the same object, so rules that have not changed keep theirs.
    """

    def __init__(self, *files: _Gitignore) -> None:
        self._files = files
        self.ignores, self.adding = cache(self._ignores), cache(self._adding)

    def around(self, root: Path, workspace: Path | None = None) -> "IgnoreRules":
        """Add what git and the folders above `root` ignore, unless that would hide all of it."""
        top = top_of(root) or (workspace if workspace in root.parents else None)
        if top is None:
            return self
        rules = self
        for file in excludes_files(top):
            rules = rules.reading(top, file.resolve())
        with suppress(OSError, ValueError):
            rules = rules.reading(top, git_folders(top)[-1] / "info/exclude")
        for folder, inner in pairwise(folders_down(top, root)):
            rules = rules.reading(folder)
            if rules.ignores(f"{inner}/"):
                rules = self
        return rules

    def reading(self, folder: Path, file: Path | None = None) -> "IgnoreRules":
        """Add a folder's `.gitignore`, or another `file` for it. As git does, pass over a link."""
        with suppress(OSError):
            if stat.S_ISREG((file := file or folder / ".gitignore").lstat().st_mode):
                return self.adding(folder, file.read_bytes())
        return self

    def _adding(self, folder: Path, gitignore: bytes) -> "IgnoreRules":
        lines = gitignore.decode("utf-8-sig", "surrogateescape").splitlines()
        if not any(line and not line.startswith("#") for line in lines):
            return self  # Such is git's own exclude file, and pathspec is slow to import.
        # Asked about `build/`, pathspec answers for what the folder holds. So a folder is
        # matched as if it were a file, against patterns that have lost their last slash.
        folders = _spec(line.rstrip().removesuffix("/") for line in lines)
        prefix = f"{str(folder).rstrip('/')}/"
        return IgnoreRules(_Gitignore(prefix, _spec(lines), folders), *self._files)

    def _ignores(self, path: str) -> bool:
        """Whether a pattern matches an absolute path itself. A folder's ends in a slash."""
        for prefix, files, folders in self._files:
            spec, name = folders if path[-1] == "/" else files, path.removeprefix(prefix)
            if (verdict := spec.check_file(name.rstrip("/")).include) is not None:
                return verdict
        return False


def walk(root: Path, *, workspace: Path | None = None) -> Iterator[tuple[str, Kind]]:
    """The files and symlinks under `root` that are not ignored, by relative path.

    No link is followed. If `root` is a part of a `workspace`, the rules of the whole apply too.
    """
    root = root.absolute()
    start, around = f"{str(root).rstrip('/')}/", {"": IgnoreRules().around(root, workspace)}
    for folder, entries in walk_tree(partial(_own_entries, root), strict=True):
        rules = around.pop(folder)
        if f"{folder}.gitignore" in entries:
            rules = rules.reading(root / folder)
        for path, kind in sorted(entries.items()):
            if rules.ignores(start + path):
                del entries[path]
            elif kind == "folder":
                around[path] = rules
            elif kind != "other" and name_in(path) != ".git":
                yield path, kind


def ignored_in(root: Path) -> Callable[[str], bool]:
    """A test of whether git ignores a file, which reads each folder's rules once."""

    @cache
    def rules_in(folder: Path) -> IgnoreRules | None:
        if folder == root:
            return IgnoreRules().around(root).reading(root)
        outer = rules_in(folder.parent)
        return outer.reading(folder) if outer and not outer.ignores(f"{folder}/") else None

    def is_ignored(path: str) -> bool:
        rules = rules_in((root / path).parent)
        return rules is None or rules.ignores(str(root / path))

    return is_ignored


def _own_entries(root: Path, folder: str) -> dict[str, Kind]:
    """What a folder holds, unless a tool makes it. Only the root must be readable."""
    if is_remade(folder) or name_in(folder) in VERSION_CONTROL:
        return {}
    try:
        entries = listing(root, folder)
    except OSError:
        if not folder:
            raise
        return {}
    return {} if is_remade(folder, entries) else entries


def _spec(lines: Iterable[str]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    def is_pattern(line: str) -> bool:
        """Whether a line is well formed. git skips a bad one; pathspec would refuse the file."""
        try:
            GitIgnoreSpec.from_lines([line])
        except (ValueError, re.error):
            return False
        return True

    return GitIgnoreSpec.from_lines(filter(is_pattern, lines))
