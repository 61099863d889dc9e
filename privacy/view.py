"""The view: all that an agent off the machine may see. What is not listed here stays unseen.

Of the workspace it holds the files that are tracked or not ignored, and the dependency folders,
less what is private. `machine` lists the rest: the system, the toolchains and the environment.

Paths are relative to the workspace, and a folder's ends in a slash.
"""

import os
import stat
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate, filterfalse
from pathlib import Path
from typing import Final, Literal, TypeAlias

from ..tree import (
    MARKERS,
    VERSION_CONTROL,
    Stamp,
    is_remade,
    listing,
    name_in,
    parent_of,
    stamp_of,
    walk,
)
from .ignore import IgnoreRules
from .paths import Privacy
from .protected import is_settings_name
from .repository import excludes_files, git_folders, is_top, top_of, tracked_in

Role: TypeAlias = Literal["dependencies", "cache", "history"]

_HISTORY: Final = VERSION_CONTROL | {
    *(".gitmodules", ".hgsub", ".hgsubstate", ".bzr", ".sl", ".pijul", ".repo"),
    *(".fslckout", "_darcs", "_fossil_"),
}
"""The names, in lower case, under which version control keeps a history or its address."""
_VENDORED: Final = ("vendor", "Pods", "bower_components", "__pypackages__")
"""Folders that hold dependencies if they are ignored, and else the project's own files."""
_MARKERS: Final = {name.rstrip("/").casefold() for name in MARKERS}


def is_reserved_name(name: str) -> bool:
    """Whether a file name is version control's or an agent's own, and so outside the view."""
    return name.casefold() in _HISTORY or is_settings_name(name)


def role_of(folder: str, entries: Container[str]) -> Role | None:
    """What a folder is for, going by its name and its entries. The project's own have no role."""

    def holds(*names: str) -> bool:
        return all(folder + name in entries for name in names)

    is_packages = name_in(folder) in ("node_modules", "site-packages")
    if is_packages or holds("pyvenv.cfg") or holds("conda-meta/"):
        return "dependencies"
    if holds("HEAD", "objects/", "refs/"):
        return "history"
    return "cache" if is_remade(folder, entries) else None


class View:
    """The workspace's part of the view. What it once saw ignored stays so, whatever is edited."""

    def __init__(self, privacy: Privacy, supposed: Mapping[str, bytes | None] = {}) -> None:
        """`supposed` are texts of `.gitignore` files, by path, to go by in place of the disk's."""
        self.privacy, self.root, self._supposed = privacy, privacy.root, supposed
        self._other_ignore_files: set[str] = set()
        """The real paths of git's excludes files, and of what a `.gitignore` is a link to."""
        self.added: Collection[Path] = ()
        """What a person has let the agent at work see, inside the workspace or outside."""
        self.only: tuple[str, ...] | None = None
        """The files and folders that the view is narrowed to, beside those added."""
        self._covered: tuple[frozenset[str], tuple[str, ...]] | None = None
        """In a narrowed view, the paths that it names with their folders, and its whole folders."""
        self._check_outputs = frozenset[str]()
        self.held_back = frozenset[str]()
        """The check's outputs that a narrowed view leaves out, as they can quote any file."""
        self._no_rules = self._base = IgnoreRules()
        self._first: dict[str, IgnoreRules] = {}
        self._now: dict[str, IgnoreRules] = {}
        self._own_folders: set[str] = set()
        self._indexes: dict[Path, tuple[Stamp | None, frozenset[str]]] = {}
        self._made: dict[str, tuple[int, int] | None] = {}
        self._listed: Container[str] = ()
        self._open: tuple[str, ...] = ()

    def refresh(self) -> None:
        """Read the ignore files and git's index again. Call this after `privacy.look`."""
        self._base, self._now = self._no_rules.around(self.root), {}
        if top := top_of(self.root):
            self._other_ignore_files.update(map(os.path.realpath, excludes_files(top)))
        inner = (each for each in self.privacy.repositories if self.root in each.parents)
        folders = [*([self.root] if top else []), *filter(is_top, inner)]
        tracked = [self._tracked(folder) for folder in folders]
        added = [self._name(path) for path in self.added if path.is_relative_to(self.root)]
        made = (path for path, then in [*self._made.items()] if self._version(path) == then)
        self._open = tuple(name for name in added if name.endswith("/") or not name)
        self._listed = _AnyOf([*tracked, _with_folders([*added, *made, *(self.only or ())])])

    def show(self, added: Collection[Path], only: tuple[str, ...] | None) -> None:
        """Set what a person has added to the view, and what they have narrowed it to."""
        covered, held_back = None, frozenset[str]()
        if only is not None:
            allowed = [self._name(path) for path in added if self.root in path.parents]
            names, held_back = [*only, *allowed], self._check_outputs.difference(allowed)
            covered = _with_folders(names), tuple(each for each in names if each[-1] == "/")
        self.added, self.only, self._covered, self.held_back = added, only, covered, held_back

    def add_check_outputs(self, paths: Iterable[str]) -> None:
        """Keep files out of any narrowed view from now on, until a person adds each."""
        self._check_outputs = self._check_outputs.union(paths)
        self.show(self.added, self.only)

    def covers(self, path: str) -> bool:
        """Whether a path is within the bounds of a narrowed view, or the view is whole."""
        covered = self._covered
        is_named = not covered or path in covered[0] or path.startswith(covered[1])
        return is_named and path not in self.held_back

    def covers_all_of(self, folder: str) -> bool:
        return not self._covered or folder.startswith(self._covered[1])

    def add_made(self, paths: Iterable[str]) -> None:
        """Keep files that the agent wrote in the view, ignored or not, until others write them."""
        self._made |= {path: self._version(path) for path in paths}
        self.refresh()

    def is_added(self, path: Path) -> bool:
        is_held_back = str(path).removeprefix(f"{self.root}/") in self.held_back
        return not is_held_back and any(map(path.is_relative_to, self.added))

    def holds(self, path: str) -> bool:
        """Whether a path is in the view, as of `refresh`. Ask `privacy` too: it may be private."""
        return (path.startswith(("/", "../")) or self.covers(path)) and self.holds_if_whole(path)

    def holds_if_whole(self, path: str) -> bool:
        if path.startswith(("/", "../")):
            return self.is_added(self.root / path)
        *folders, name = path.split("/")
        if any(map(is_reserved_name, (*folders, name))):
            return self.is_added(self.root / path)
        is_ignored = False
        for folder in accumulate(f"{part}/" for part in folders):
            is_ignored = is_ignored or self.ignores(folder)
            if role := self.role_of(folder, _OnDisk(self.root), is_ignored=is_ignored):
                return role == "dependencies" or self.excepts(path)
        return not (is_ignored or (name and self.ignores(path))) or self.excepts(path)

    def ignores(self, path: str) -> bool:
        """Whether an ignore rule matches a path itself, whatever the folders around it are."""
        now = self._rules_in(folder := parent_of(path))
        first, whole = self._first[folder], f"{self.root}/{path}"
        return now.ignores(whole) or (first is not now and first.ignores(whole))

    def basis(self, folder: str) -> object:
        """A cache key for what `ignores`, `excepts` and `covers` say of a folder's files."""
        return self._rules_in(folder), self._listed, self._open, self._covered, self.held_back

    @property
    def version(self) -> object:
        """A token that stays equal until git, a setting or a person's yes changes the view."""
        tracked = {folder: len(paths) for folder, (_, paths) in [*self._indexes.items()]}
        return self._base, tracked, self._open, self._covered, self.held_back, {*self.added}

    def excepts(self, path: str) -> bool:
        """Whether a path is in the view even if ignored: it is tracked, added or the agent's."""
        return path in self._listed or path.startswith(self._open)

    def role_of(self, folder: str, entries: Container[str], *, is_ignored: bool) -> Role | None:
        is_vendored = is_ignored and name_in(folder) in _VENDORED and not self.excepts(folder)
        role = "dependencies" if is_vendored else role_of(folder, entries)
        if role != "dependencies":
            self._own_folders.add(folder)
        # A marker that is put there later does not open it.
        return None if role == "dependencies" and folder in self._own_folders else role

    def left_out(self) -> Iterator[str]:
        """The ignored files, outermost first, but not those that a tool makes again."""
        ignored = set[str]()
        for folder, entries in walk(partial(listing, self.root)):
            if folder and self.role_of(folder, entries, is_ignored=folder in ignored):
                entries.clear()
            for path, kind in [*entries.items()]:
                if name_in(path).casefold() in _HISTORY or (kind == "folder" and is_remade(path)):
                    del entries[path]
                elif folder in ignored or self.ignores(path):
                    ignored.add(path)
                    if kind == "file" and not self.excepts(path):
                        yield path

    def depends_on(self, path: str) -> bool:
        """Whether a write to a path could widen a later session's view: see `revealed_by`."""
        return self.is_ignore_file(path) or bool(self._marked_by(path))

    def revealed_by(self, writes: Mapping[str, bytes | None]) -> list[str]:
        """The ignored files, and whole folders, that a later session would show after some writes.

        `writes` has each path's new content: empty if it is removed, and None if it is not known.
        """
        found = {self._marked_by(path) for path in writes} - {""}
        if texts := {path: text for path, text in writes.items() if self.is_ignore_file(path)}:
            now, then = View(self.privacy), View(self.privacy, texts)
            now.refresh()
            then.refresh()
            files, still_left_out = set(now.left_out()), set(then.left_out())
            is_known = None not in texts.values() and {*map(name_in, texts)} == {".gitignore"}
            if is_known and self._other_ignore_files.isdisjoint(f"{self.root}/{p}" for p in texts):
                files -= still_left_out
            # A `vendor` folder that becomes ignored is lent, whole and with no masks.
            lent = now._own_folders - then._own_folders
            found |= files | {folder for folder in lent if parent_of(folder) not in lent}
        return sorted(filterfalse(self.privacy.is_private, found))

    def is_ignore_file(self, path: str) -> bool:
        is_named = path.rpartition("/")[2].casefold() == ".gitignore"
        return is_named or f"{self.root}/{path}" in self._other_ignore_files

    def _marked_by(self, path: str) -> str:
        """The folder that a new marker on this path, such as `pyvenv.cfg`, would make a tool's."""
        for step in accumulate(f"{part}/" for part in path.rstrip("/").split("/")):
            is_marker = name_in(step).casefold() in _MARKERS and parent_of(step)
            if is_marker and step[:-1] not in _OnDisk(self.root):
                return parent_of(step)
        return ""

    def _rules_in(self, folder: str) -> IgnoreRules:
        if folder not in (now := self._now):
            above, text = parent_of(folder), self._gitignore_in(folder)
            outer = self._rules_in(above) if folder else self._base
            first = self._first[above] if folder else outer
            if text:
                first, outer = (each.adding(self.root / folder, text) for each in (first, outer))
            self._first.setdefault(folder, first)
            now[folder] = outer
        return now[folder]

    def _gitignore_in(self, folder: str) -> bytes:
        if (name := f"{folder}.gitignore") in self._supposed:
            return self._supposed[name] or b""
        text = b""
        if stamp := stamp_of(file := f"{self.root}/{name}"):
            with suppress(OSError):
                text = Path(file).read_bytes() if Path(file).is_file() else b""
            if stat.S_ISLNK(stamp.mode):
                self._other_ignore_files.add(os.path.realpath(file))
                # git does not follow the link, so it may hide files but never show one.
                text = _without_exceptions(text)
        return text

    def _tracked(self, folder: Path) -> frozenset[str]:
        stamp = stamp_of(git_folders(top_of(folder) or folder)[:2][-1] / "index")
        if folder not in self._indexes or self._indexes[folder][0] != stamp:
            start = self._name(folder)
            paths = _with_folders(start + path for path in tracked_in(folder))
            # What `git add --force` has added since the first look is left out.
            self._indexes[folder] = stamp, paths & self._indexes.get(folder, (None, paths))[1]
        return self._indexes[folder][1]

    def _name(self, path: Path) -> str:
        return (f"{path}/" if path.is_dir() else str(path)).removeprefix(f"{self.root}/")

    def _version(self, path: str) -> tuple[int, int] | None:
        stamp = None if path.endswith("/") else stamp_of(f"{self.root}/{path}")
        return stamp and (stamp.size, stamp.mtime_ns)


class _AnyOf(list[frozenset[str]]):
    def __contains__(self, path: object) -> bool:
        return any(path in each for each in self)


class _OnDisk:
    def __init__(self, root: Path) -> None:
        self._root = root

    def __contains__(self, path: object) -> bool:
        return os.path.lexists(f"{self._root}/{path}")


def _with_folders(paths: Iterable[str]) -> frozenset[str]:
    found = set(paths)
    folders = set(map(parent_of, found))
    while folders := folders - found:
        found |= folders
        folders = set(map(parent_of, folders))
    return frozenset(found)


def _without_exceptions(gitignore: bytes) -> bytes:
    lines = gitignore.decode("utf-8-sig", "surrogateescape").splitlines()
    return "\n".join(line for line in lines if line[:1] != "!").encode(errors="surrogateescape")
