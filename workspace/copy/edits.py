"""What an engine did in the copy, and how much of that may go back to the workspace."""

import os
import stat
from contextlib import suppress
from hashlib import file_digest
from itertools import dropwhile
from posixpath import basename, dirname, join, normpath
from typing import Final

from anyio import from_thread
from msgspec.structs import replace

from ...events import FileChange, FileState, Value
from ...privacy.view import role_of
from ...textfile import restyled
from ...tree import Stamp
from ..history.changes import folders_of, name_of, text_of
from ..history.store import Store, TooLargeError
from ..paths import real
from .mirror import Copied, Mirror
from .tree import Entries

_LONGEST_PATH: Final = 1_000
_DEEPEST: Final = 100


class Changes(Value, frozen=True):
    edits: tuple[FileChange, ...]
    left: tuple[str, ...]
    """What the engine made or changed that is not merged. A folder's name ends in a slash."""


class CopyComparison:
    """Compares the copy with how it was made, to find the edits that may be merged back."""

    def __init__(self, mirror: Mirror, store: Store, limit: float) -> None:
        self._mirror, self._store, self._room = mirror, store, limit
        self._tree, self._selection = mirror.tree, mirror.selection
        self._masks = mirror.masks
        self._gone = {*mirror.files, *mirror.folders}
        self._changed: Entries = {}
        self._unmerged: Entries = {}
        self._left: set[str] = set()

    def run(self) -> Changes:
        self._find_changes()
        # If there is no room for all, source code matters more than data.
        by_size = sorted(self._changed.items(), key=lambda item: (item[1].st_size, item[0]))
        edits = [self._edit(path, status) for path, status in by_size]
        self._left.update(self._moved_out())
        # Where what took a file's place cannot be merged, the file stays.
        taken = {path.rstrip("/") for path in self._left}
        for path in sorted(self._gone):
            if taken.isdisjoint(p.rstrip("/") for p in (path, *folders_of(path))):
                edits.append(self._edit(path, None))
        merged = sorted(filter(None, edits), key=lambda change: change.path)
        self._store.keep(merged)
        return Changes(tuple(merged), tuple(sorted(map(name_of, self._left))))

    def _find_changes(self) -> None:
        for folder, entries in self._tree.walk():
            from_thread.check_cancelled()
            is_new = folder in self._changed
            if is_new and (role := role_of(folder, entries)):
                self._changed.pop(folder, None)
                if role != "cache" and folder not in self._mirror.kept:
                    self._leave(folder)
                entries.clear()
            self._gone.difference_update(entries)
            for path, status in [*entries.items()]:
                if not self._visit(path, status):
                    del entries[path]

    def _visit(self, path: str, status: os.stat_result) -> bool:
        """Note what has become of a path. Returns whether what it holds may be merged."""
        mirror = self._mirror
        if copied := mirror.files.get(path):
            if Stamp.of(status) != copied.placed:
                self._changed[path] = status
        elif path in mirror.folders:
            return True
        elif path[-1] != "/" and mirror.kept.get(path) == Stamp.of(status):
            return False
        elif path == ".git/":
            self._visit_git()
        elif (name := path.rstrip("/")) in mirror.lent:
            if Stamp.of(status) != mirror.lent[name] if name == path else self._tree.entries(path):
                self._leave(path, status)
        elif self._selection.withholds(path) or _is_too_long(path):
            self._leave(path, status)
        else:
            self._changed[path] = status
            return True
        return False

    def _visit_git(self) -> None:
        """Name a hook or a setting, which was meant to last. Commits are offered separately."""
        entries = self._tree.entries(".git/")
        if (config := entries.get(".git/config")) and Stamp.of(config) != self._mirror.git_config:
            self._leave(".git/config")
        if ".git/hooks/" in entries:
            self._leave(".git/hooks/")

    def _moved_out(self) -> list[str]:
        """The files that are gone, and whose name or bytes turn up in what cannot be merged.

        Of a large file, the size stands for the bytes.
        """
        if not (gone := {p: each for p in self._gone if (each := self._mirror.files.get(p))}):
            return []
        found = dict(self._unmerged)
        for top in (path for path in self._unmerged if path.endswith("/")):
            for _, entries in self._tree.walk(top):
                from_thread.check_cancelled()
                found |= entries
        files = {path: status for path, status in found.items() if not path.endswith("/")}
        names, sizes = set(map(basename, files)), {status.st_size for status in files.values()}
        wanted = {each.placed.size for each in gone.values() if each.blob} - {0}
        contents = {self._tree.read(p, each) for p, each in files.items() if each.st_size in wanted}
        return [
            path
            for path, each in gone.items()
            if basename(path) in names
            or (each.placed.size in sizes and (not each.blob or self._old(each) in contents))
        ]

    def _leave(self, path: str, status: os.stat_result | None = None) -> None:
        """Note a path as not merged. With a `status`, a file may have been moved there."""
        if status:
            self._unmerged[path] = status
        self._left.add(path)

    def _edit(self, path: str, status: os.stat_result | None) -> FileChange | None:
        from_thread.check_cancelled()
        if path.endswith("/"):
            if status and self._person_has(path):
                return None
            before = self._mirror.folders.get(path)
            return FileChange(name_of(path), _folder(before), _folder(status))
        copied, after = self._mirror.files.get(path), None
        new = self._tree.read(path, status) if status else None
        if copied and status and self._is_unchanged(path, status, copied, new):
            return None
        if not self._may_merge(path, status, new or b""):
            return self._leave(path, status)
        if status:
            if new and stat.S_ISREG(status.st_mode):
                if self._masks.unknown(new):  # It may stand where a secret did.
                    return self._leave(path, status)
                new = self._masks.unmask(new)
            if (blob := self._save(path, status, new)) is None:
                return self._leave(path, status)
            owner = copied.source.owner if copied else ()
            size = status.st_size if new is None else len(new)
            after = FileState(blob, _mode(status, copied), owner, size=size)
        return FileChange(name_of(path), self._before(copied) if copied else None, after)

    def _person_has(self, folder: str) -> bool:
        """Whether a folder that is new to the copy is in the workspace, as in one not copied."""
        with suppress(OSError):
            return stat.S_ISDIR(self._selection.tree.status(folder[:-1]).st_mode)
        return False

    def _is_unchanged(
        self, path: str, status: os.stat_result, copied: Copied, new: bytes | None
    ) -> bool:
        if (status.st_size, _mode(status, copied)) != (copied.placed.size, copied.source.mode):
            return False
        if copied.blob:
            return new == self._old(copied)
        with self._tree.open(path) as file:
            return file_digest(file, "sha256").digest() == copied.digest  # pyright: ignore[reportArgumentType]

    def _old(self, copied: Copied) -> bytes | None:
        return self._mirror.objects.read(copied.blob.key) if copied.blob else None

    def _before(self, copied: Copied) -> FileState:
        """A copied file's state. A large one's bytes are not held, so its inode stands for them."""
        mode, size, mtime_ns, _, inode, owner = copied.source
        if (old := self._old(copied)) is None:
            return FileState(None, mode, owner, inode, size, mtime_ns)
        if stat.S_ISREG(mode):
            old = self._masks.unmask(old)
        return FileState(self._store.save(old), mode, owner, size=len(old))

    def _save(self, path: str, status: os.stat_result, data: bytes | None) -> str | None:
        """Store a file's or a link's new content. None if it is neither, or there is no room."""
        if status.st_size > self._room or (data is None and not stat.S_ISREG(status.st_mode)):
            return None
        if data is not None:
            blob = self._store.save(data)
        else:
            try:
                with self._tree.open(path) as file:
                    blob, _ = self._store.save_file(file, self._room)
            except TooLargeError:
                return None
        self._room -= status.st_size
        return blob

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


def in_old_style(edit: FileChange, store: Store) -> FileChange:
    """An edit with the BOM and line ends that the file had, for an engine that loses them."""
    old, new = text_of(edit.before, store), text_of(edit.after, store)
    if not (edit.after and old and new) or (data := restyled(old, new)) == new:
        return edit
    edit = replace(edit, after=replace(edit.after, blob=store.save(data), size=len(data)))
    store.keep([edit])
    return edit


def _folder(status: os.stat_result | None) -> FileState | None:
    return status and FileState("", status.st_mode, (status.st_uid, status.st_gid))


def _is_too_long(path: str) -> bool:
    return path.count("/") > _DEEPEST or len(os.fsencode(path)) > _LONGEST_PATH


def _mode(status: os.stat_result, copied: Copied | None) -> int:
    """The mode to merge: the person's, unless the engine changed it, and then with no setuid."""
    mode = Stamp.of(status).mode
    return copied.source.mode if copied and mode == copied.placed.mode else mode & ~0o7000
