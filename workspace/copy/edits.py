"""What an engine did in the copy, and how much of that may go back to the workspace."""

import os
import stat
from collections.abc import Mapping
from contextlib import nullcontext, suppress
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
from .git import blob_of
from .mirror import Copied, Mirror
from .tree import Entries, unless_raced

_LONGEST_PATH: Final = 1_000
_DEEPEST: Final = 100
_MAX_BUILT: Final = 20
"""How many of the ignored files and folders that a live engine leaves are saved or named."""


class Changes(Value, frozen=True):
    edits: tuple[FileChange, ...]
    left: tuple[str, ...]
    """What the engine made or changed that is not merged. A folder's name ends in a slash."""
    built: tuple[FileChange, ...] = ()
    """A few of the ignored files that a live engine made, which are saved and not merged."""
    has_more: bool = False
    """Whether further edits can be judged only once these are merged."""


class CopyComparison:
    """Compares the copy with how it was made, to find the edits that may be merged back."""

    def __init__(self, mirror: Mirror, store: Store, limit: float) -> None:
        self._mirror, self._store, self._room = mirror, store, limit
        self._tree, self._selection = mirror.tree, mirror.selection
        self._masks = mirror.masks
        self._gone: set[str] = set()
        self._changed: Entries = {}
        self._unmerged: Entries = {}
        self._left: set[str] = set()
        self._built: Entries | None = None
        self._is_running = False
        self.seen: dict[str, Copied | os.stat_result] = {}
        """The new record of each edited file and the status of each new folder, while it runs."""
        self.raced: set[str] = set()
        """The paths that a running engine changed as they were being read."""

    def run(self, *, leaves_built: bool = False) -> Changes:
        """Compare the whole copy. With `leaves_built`, ignored files are not among the edits."""
        self._gone = {*self._mirror.files, *self._mirror.folders}
        self._built = {} if leaves_built else None
        self._find_changes()
        built = sorted((self._built or {}).items(), key=lambda item: (item[0].count("/"), item[0]))
        self._left.update(path for path, _ in built[:_MAX_BUILT] if path[-1] == "/")
        changes = self._changes()
        files = (self._edit(path, each) for path, each in built[:_MAX_BUILT] if path[-1] != "/")
        self._store.keep(saved := tuple(filter(None, files)))
        return replace(changes, built=saved)

    def among(self, found: Mapping[str, os.stat_result | None]) -> Changes:
        """Compare only some paths, each with its status, while the engine is at work."""
        mirror, self._is_running = self._mirror, True
        for path, status in found.items():
            if not status:
                self._gone.update([path] if path in mirror.files or path in mirror.folders else [])
            elif path in mirror.files:  # Two writes within one tick leave the same stamp.
                self._changed[path] = status
            else:
                with unless_raced():
                    self._visit(path, status)
        return self._changes()

    def _changes(self) -> Changes:
        # If there is no room for all, source code matters more than data.
        by_size = sorted(self._changed.items(), key=lambda item: (item[1].st_size, item[0]))
        edit = self._whole_edit if self._is_running else self._edit
        edits = [edit(path, status) for path, status in by_size]
        with unless_raced() if self._is_running else nullcontext():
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
            elif is_new and self._built is not None and self._selection.is_built(folder):
                self._built[folder] = self._changed.pop(folder)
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
                self._note_change(path, status)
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
            self._note_change(path, status)
            return True
        return False

    def _note_change(self, path: str, status: os.stat_result) -> None:
        if self._built is not None and path[-1] != "/" and self._selection.is_built(path):
            self._built[path] = status
        else:
            self._changed[path] = status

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

    def _whole_edit(self, path: str, status: os.stat_result) -> FileChange | None:
        """An edit, unless the file was written while it was being read."""
        with unless_raced():
            edit, now = self._edit(path, status), self._tree.find(path)
            is_as_seen = now and (path[-1] == "/" or Stamp.of(now) == Stamp.of(status))
            if is_as_seen and not self._tree.has_writer(path):
                return edit
        self.raced.add(path)
        self._left.discard(path)
        return None

    def _note_version(
        self, path: str, status: os.stat_result, data: bytes | None, after: FileState
    ) -> None:
        """Prepare the record for a file whose edit is merged. Its stamps can match no file's."""
        placed = Stamp.of(status)._replace(ctime_ns=0)
        old = self._mirror.files.get(path)
        source = placed._replace(mode=after.mode, owner=old.source.owner if old else placed.owner)
        if data is None:
            self.seen[path] = Copied(source, False, placed, None, bytes.fromhex(after.blob or ""))
        else:
            blob = blob_of(path, self._mirror.objects.add(b"blob", data), status)
            self.seen[path] = Copied(source, False, placed, blob)

    def _edit(self, path: str, status: os.stat_result | None) -> FileChange | None:
        from_thread.check_cancelled()
        if path.endswith("/"):
            if status and self._person_has(path):
                return None
            before = self._mirror.folders.get(path)
            self.seen |= {path: status} if status else {}
            return FileChange(name_of(path), _folder(before), _folder(status))
        copied, after = self._mirror.files.get(path), None
        new = masked = self._tree.read(path, status) if status else None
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
            if self._is_running:
                self._note_version(path, status, masked, after)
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
