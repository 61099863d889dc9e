"""What an engine did in the copy, and how much of that may go back to the workspace."""

import os
import stat
from codecs import BOM_UTF8
from itertools import dropwhile
from posixpath import basename, dirname, join, normpath
from typing import Final

from anyio import from_thread

from ...events import FileChange, FileState, Value
from ...textfile import Document
from ..blobs import Blobs
from ..changes import folders_of, name_of
from ..diff import is_binary
from ..ignore import IgnoreRules
from ..paths import real
from .mirror import Copied, Mirror
from .selection import role_of, rules_in
from .tree import Entries, stamp

_LONGEST_PATH: Final = 1_000
_DEEPEST: Final = 100


class Changes(Value, frozen=True):
    edits: tuple[FileChange, ...]
    left: tuple[str, ...]
    """What the engine made or changed that is not merged. A folder's name ends in a slash."""


class Comparison:
    def __init__(self, mirror: Mirror, blobs: Blobs) -> None:
        self._mirror, self._blobs = mirror, blobs
        self._tree, self._selection = mirror.tree, mirror.selection
        self._gone = {*mirror.files, *mirror.folders}
        self._changed: Entries = {}
        self._unmerged: Entries = {}
        self._left: dict[str, str] = {}
        """The name to report each by, under its own with no last slash."""

    def run(self) -> Changes:
        self._visit("", self._tree.entries(""), self._selection.rules, None)
        edits = [self._edit(path, status) for path, status in self._changed.items()]
        for path in self._moved_out():
            self._leave(path)
        # Where what took a file's place cannot be merged, the file stays.
        for path in sorted(self._gone):
            if self._left.keys().isdisjoint(p.rstrip("/") for p in (path, *folders_of(path))):
                edits.append(self._edit(path, None))
        if merged := sorted(filter(None, edits), key=lambda change: change.path):
            self._blobs.sync()
        return Changes(tuple(merged), tuple(sorted({*map(name_of, self._left.values())})))

    def _visit(self, folder: str, entries: Entries, rules: IgnoreRules, top: str | None) -> None:
        """`top` is the outermost ignored folder that this one is in."""
        from_thread.check_cancelled()
        mirror, rules = self._mirror, rules_in(self._tree, folder, entries, rules)
        self._gone.difference_update(entries)
        for path, status in entries.items():
            if copied := mirror.files.get(path):
                if stamp(status) != copied.placed:
                    self._changed[path] = status
            elif path in mirror.folders:
                inner = top or (path if rules.ignores(path) else None)
                self._visit(path, self._tree.entries(path), rules, inner)
            elif path == ".git/":
                self._visit_git()
            elif (name := path.rstrip("/")) in mirror.lent:
                if stamp(status) != mirror.lent[name] if name == path else self._tree.entries(path):
                    self._leave(path, status)
            else:
                self._visit_new(path, status, rules, top)

    def _moved_out(self) -> list[str]:
        """The files that are gone, and whose name or bytes turn up in what cannot be merged."""
        if not (gone := {p: each for p in self._gone if (each := self._mirror.files.get(p))}):
            return []
        names, contents = set[str](), set[bytes | None]()
        sizes = {size for each in gone.values() if (size := each.placed[1])}
        pending = list(self._unmerged.items())
        while pending:
            from_thread.check_cancelled()
            path, status = pending.pop()
            if path.endswith("/"):
                pending += self._tree.entries(path).items()
            else:
                names.add(basename(path))
                if status.st_size in sizes:
                    contents.add(self._tree.read(path, status))
        read = self._mirror.objects.read
        return [
            path
            for path, each in gone.items()
            if basename(path) in names
            or (contents and each.blob and read(each.blob.key) in contents)
        ]

    def _visit_git(self) -> None:
        """Commits are not worth a mention, but a hook or a setting was meant to last."""
        entries = self._tree.entries(".git/")
        if (config := entries.get(".git/config")) and stamp(config) != self._mirror.git_config:
            self._leave(".git/config")
        if ".git/hooks/" in entries:
            self._leave(".git/hooks/")

    def _visit_new(
        self, path: str, status: os.stat_result, rules: IgnoreRules, top: str | None
    ) -> None:
        if self._selection.withholds(path) or len(os.fsencode(path)) > _LONGEST_PATH:
            return self._leave(path, status)
        entries = self._tree.entries(path) if path.endswith("/") else None
        if (role := None if entries is None else role_of(path, entries)) == "cache":
            return None
        if role or top or rules.ignores(path) or path.count("/") > _DEEPEST:
            return self._leave(path, None if role else status, top)
        self._changed[path] = status
        return None if entries is None else self._visit(path, entries, rules, None)

    def _leave(
        self, path: str, status: os.stat_result | None = None, top: str | None = None
    ) -> None:
        """With a `status`, a file may have been moved there."""
        if status:
            self._unmerged[path] = status
        self._left[path.rstrip("/")] = top or path

    def _edit(self, path: str, status: os.stat_result | None) -> FileChange | None:
        from_thread.check_cancelled()
        if path.endswith("/"):
            return FileChange(
                name_of(path), *map(_folder, (self._mirror.folders.get(path), status))
            )
        copied = self._mirror.files.get(path)
        old = self._mirror.objects.read(copied.blob.key) if copied and copied.blob else None
        new = self._tree.read(path, status) if status else None
        mode = _mode(status, copied) if status else 0
        if copied and new is not None and (new, mode) == (old, _plain(copied.mode)):
            return None
        is_unsaved = (copied and old is None) or (status and new is None)
        if is_unsaved or not self._may_merge(path, status, new or b""):
            return self._leave(path, status)
        if copied and old and new and stat.S_ISREG(copied.mode) and stat.S_ISREG(mode):
            new = _in_the_style_of(old, new)

        def saved(data: bytes | None, mode: int) -> FileState | None:
            if data is None:
                return None
            owner = copied.owner if copied else ()
            return FileState(self._blobs.save(data), _plain(mode), owner, size=len(data))

        return FileChange(name_of(path), saved(old, copied.mode if copied else 0), saved(new, mode))

    def _may_merge(self, path: str, status: os.stat_result | None, data: bytes) -> bool:
        selection = self._selection
        # It may have become private since it was copied.
        if any(map(selection.withholds, (path, *folders_of(path)))):
            return False
        if status and stat.S_ISLNK(status.st_mode):
            return not selection.withholds(f"{path}/_") and self._is_safe(path, os.fsdecode(data))
        return not (status and selection.is_private_twin(status))

    def _is_safe(self, link: str, target: str) -> bool:
        """Whether a link would lead to something in the workspace that is not withheld."""
        root = self._selection.root
        # After a part that is itself a link, `..` leads somewhere else than it seems to.
        if ".." in dropwhile((".", "..").__contains__, target.split("/")):
            return False
        name = os.path.relpath(normpath(join(root, dirname(link), target)), root)
        # Nor can the workspace tell yet where a way through another new link will end.
        return (
            not any(folder[:-1] in self._changed for folder in folders_of(name))
            and name.split("/")[0] != ".."
            and real(root / name).is_relative_to(root)
            and not self._selection.withholds_target(name)
        )


def _folder(status: os.stat_result | None) -> FileState | None:
    return status and FileState("", status.st_mode, (status.st_uid, status.st_gid))


def _plain(mode: int) -> int:
    return stat.S_IFLNK if stat.S_ISLNK(mode) else mode


def _mode(status: os.stat_result, copied: Copied | None) -> int:
    """The person's, unless the engine changed it. It cannot make a file run as its owner."""
    is_kept = copied and status.st_mode == copied.placed[0]
    return _plain(copied.mode if copied and is_kept else status.st_mode & ~0o7000)


def _in_the_style_of(old: bytes, new: bytes) -> bytes:
    """Put back the BOM and line ends that an edit lost, unless to change them was all it did."""
    before, after = old.removeprefix(BOM_UTF8), new.removeprefix(BOM_UTF8)
    if is_binary(old) or is_binary(new) or before.splitlines() == after.splitlines():
        return new
    if (ends := before.count(b"\r\n")) and (b"\r" not in after or ends == before.count(b"\n")):
        after = Document(before.decode("latin-1")).styled(after.decode("latin-1")).encode("latin-1")
    return BOM_UTF8 * (BOM_UTF8 in (old[:3], new[:3])) + after
