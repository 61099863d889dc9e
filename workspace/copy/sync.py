"""Keeping the copy and the workspace in step while an engine is at work.

The mirror's record of a file is the last version that both sides had. An edit is the difference
between that and the copy, and once it is merged, or kept as a conflict, it becomes the record. The
person's version then replaces the copy's, but only while that is still the record. So whichever
side writes in between is found at the next round, and is never overwritten.

A round is `catch_up`, `heed_rules`, `edits`, `accept` and `bring_in`, on the paths that changed.
"""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import file_digest
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from ...events import FileChange
from ...privacy.view import role_of
from ...tree import MARKERS, Stamp, parent_of
from ..history.changes import folders_of, identity, path_of
from ..history.store import Store
from .edits import Changes, CopyComparison
from .follower import Follower
from .mirror import Copied, Mirror
from .placing import DRAFT, Placer
from .tree import Entries, Tree, unless_raced

_QUIET_S: Final = 0.1
"""How long a file that both sides have changed must rest, as a save can take several steps."""
_MAX_WAITS: Final = 10


class CopySync:
    def __init__(self, mirror: Mirror, folder: Path, store: Store) -> None:
        self._mirror, self._store, self._selection = mirror, store, mirror.selection
        self._view, self._placer = mirror.selection.view, Placer(mirror.tree, folder.parent)
        self._workspace = Follower(self._view.root, self._selection.tree, self._selection.enters)
        self._copy = Follower(folder, mirror.tree, self._is_engines_work)
        self._edited: set[str] = set()
        """The copy's paths that have to be looked at."""
        self._saved: dict[str, os.stat_result | None] = {}
        """The person's paths that have to be looked at, as they were when the rules were read."""
        self._made: set[str] = set()
        """The paths that the engine was the last to write."""
        self._merged: set[str] = set()
        """What the last round merged. A new folder can go again before it is followed."""
        self._seen: dict[str, Copied | os.stat_result] = {}
        self._rules: object = None
        self._has_new_rules = False
        self._sought = mirror.masks.sought
        self.may_have_secrets = False
        """Whether a private file may have changed in this round."""
        found = self._copy.everything()
        self._edited = {*mirror.files, *mirror.folders} ^ found.keys()
        self._edited.update(
            path
            for path, each in mirror.files.items()
            if path in found and Stamp.of(found[path]) != each.placed
        )

    @property
    def descriptors(self) -> list[int]:
        """The files that become readable when the kernel has a change to report."""
        return [*self._workspace.monitor.descriptors, *self._copy.monitor.descriptors]

    def close(self) -> None:
        self._workspace.monitor.close()
        self._copy.monitor.close()

    def catch_up(self) -> bool:
        """Learn what has changed. Returns whether anything may have."""
        self.may_have_secrets = False
        for _ in range(_MAX_WAITS):
            edited, saved = self._copy.changes(), self._workspace.changes()
            self._edited |= edited
            self._note_saved([*self._saved, *saved, *self._merged])
            self._merged.clear()
            self._has_new_rules |= any(map(self._is_rule, saved))
            if not any(map(self._is_contested, edited | saved)):
                break
            time.sleep(_QUIET_S)
        return bool(self._saved or self._edited)

    def look_again(self, names: Iterable[str]) -> None:
        self._edited.update(map(path_of, names))

    def is_saved_too(self, name: str) -> bool:
        """Whether the person has a version of a file that waits to be brought in."""
        path = path_of(name)
        return self._saved.get(path) is not None and self._holds(path, self._saved[path])

    def edits(self, limit: float) -> Changes:
        """The engine's edits since the last round, less those to files that are being written."""
        ready = dict[str, os.stat_result | None]()
        for path in sorted(self._edited):
            with unless_raced():
                if not any(
                    tree.has_writer(path) for tree in (self._mirror.tree, self._selection.tree)
                ):
                    ready[path] = self._mirror.tree.find(path)
        # What an ignore file comes to name must not be taken for the project's.
        found = {path: ready[path] for path in filter(self._view.is_ignore_file, ready)} or ready
        self._edited -= found.keys()
        work = {path: each for path, each in found.items() if self._is_work(path, each)}
        comparison = CopyComparison(self._mirror, self._store, limit)
        changes, self._seen = comparison.among(work), comparison.seen
        self._edited |= comparison.raced
        return replace(changes, has_more=len(found) < len(ready))

    def accept(self, edits: Sequence[FileChange]) -> None:
        """Take the latest `edits` as dealt with, so that the person's version can follow them."""
        mirror, paths = self._mirror, [path_of(edit.path) for edit in edits]
        for path in paths:
            match self._seen.get(path):
                case None:
                    mirror.files.pop(path, None)
                    mirror.folders.pop(path, None)
                case Copied() as copied:
                    mirror.files[path] = copied
                case status:
                    mirror.folders[path] = status
        self._made.update(paths)
        self._merged.update(paths)
        if any(map(self._is_rule, paths)):
            self._has_new_rules = True
            self.heed_rules()
        self._note_saved(path for path in paths if path[-1] != "/")

    def bring_in(self) -> None:
        """Put the person's changes in the copy. One that cannot go in yet waits for a round."""
        self._bring_saved()
        if self._sought != (sought := self._mirror.masks.sought):
            self._sought, unmasked = sought, [*self._mirror.holding_secrets()]
            self._made.difference_update(unmasked)
            for path in unmasked:
                self._mirror.files[path] = replace(self._mirror.files[path], is_settled=False)
            self._note_saved(unmasked)
            self._bring_saved()

    def _note_saved(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._saved[path] = None  # What has been closed to this user has left the view.
            with unless_raced():
                self._saved[path] = self._selection.tree.find(path)

    def _is_rule(self, path: str) -> bool:
        """Whether a path can decide which other files the view holds."""
        name = path[len(parent_of(path)) :]
        return name in (*MARKERS, "HEAD") or self._view.is_ignore_file(path)

    def _is_contested(self, path: str) -> bool:
        """Whether both sides have changed a file, and not merely received it from sayso."""
        if path[-1] == "/" or path not in self._edited or path not in self._saved:
            return False
        with unless_raced():
            now, copied = (
                (self._saved[path], self._mirror.tree.find(path)),
                self._mirror.files.get(path),
            )
            then = (copied.source, copied.placed) if copied else (None, None)
            pairs = zip(now, then, strict=True)
            return all((a and identity(Stamp.of(a))) != (b and identity(b)) for a, b in pairs)
        return False

    def heed_rules(self) -> None:
        """Look at all the person's files again, if what the view holds may have changed.

        If `catch_up` has found anything, `privacy.look` must have been called since.
        """
        selection, mirror = self._selection, self._mirror
        selection.read_rules()
        self.may_have_secrets |= any(map(selection.withholds, self._saved))
        if selection.rules == self._rules and not self._has_new_rules:
            return
        self._has_new_rules = False
        found = self._workspace.everything()
        held = {path: each for path, each in found.items() if self._holds(path, each)}
        self._rules, self.may_have_secrets = selection.rules, True
        self._saved |= {p: found.get(p) for p in {*mirror.files, *mirror.folders} ^ held.keys()}
        self._saved |= {
            path: each
            for path, each in held.items()
            if (copied := mirror.files.get(path)) and not copied.is_copy_of(each)
        }
        self._edited |= self._copy.everything().keys() - mirror.files.keys() - mirror.folders.keys()

    def _holds(self, path: str, status: os.stat_result | None) -> bool:
        if path[-1] == "/":
            return bool(status) and self._workspace.follows(path)
        is_reached = self._workspace.follows(parent_of(path))
        return bool(status and is_reached and self._selection.takes(path, status))

    def _is_engines_work(self, folder: str, entries: Entries) -> bool:
        """Whether a folder of the copy is the project's, and not one that a command has built."""
        if folder in self._mirror.folders:
            return True
        is_apart = self._selection.withholds(folder) or folder[:-1] in self._mirror.lent
        return not (is_apart or role_of(folder, entries) or self._selection.is_built(folder))

    def _is_work(self, path: str, status: os.stat_result | None) -> bool:
        if self._selection.is_built(path):
            return False
        return not status or self._copy.follows(path if path[-1] == "/" else parent_of(path))

    def _bring_saved(self) -> None:
        held = {
            path: each for path, each in self._saved.items() if each and self._holds(path, each)
        }
        for path in sorted(self._saved.keys() - held.keys(), reverse=True):
            with unless_raced():
                if self._take_away(path):
                    del self._saved[path]
        for path in sorted(held):
            with unless_raced():
                if self._bring(path, held[path]):
                    del self._saved[path]

    def _take_away(self, path: str) -> bool:
        """Remove what the person has removed, or the view has lost. False if it has to wait."""
        mirror = self._mirror
        is_there = self._saved[path] and not self._selection.withholds(path)
        if path in self._made and is_there:
            return True  # It has nothing to learn from its own file.
        if path in mirror.folders:
            with suppress(OSError):  # What the engine has built there keeps it.
                mirror.tree.remove(path)
                del mirror.folders[path]
                self._edited.add(path)
        elif copied := mirror.files.get(path):
            is_recorded = partial(self._is_recorded, copied)
            if mirror.tree.find(path) and not self._placer.remove(path, is_recorded):
                return False
            del mirror.files[path]
            mirror.brought_in.add(path)
        return True

    def _bring(self, path: str, status: os.stat_result) -> bool:
        """Copy a file or a folder of the person's. False if it has to wait."""
        mirror, source = self._mirror, self._selection.tree
        if path[-1] == "/":
            self._make_folders(path)
            return True
        old, is_recorded = mirror.files.get(path), None
        if old and old.is_copy_of(status):
            return True
        if old:
            is_recorded = partial(self._is_recorded, old)
        if source.has_writer(path) or not (
            is_recorded(mirror.tree, path) if is_recorded else not mirror.tree.find(path)
        ):
            return False
        self._placer.aside.remove(DRAFT)
        new = mirror.copy_of(path, status, time.time_ns(), self._placer.aside, DRAFT)
        if Stamp.of(source.status(path)) != Stamp.of(status) or source.has_writer(path):
            return False
        if new is None:
            self._made.discard(path)
            return self._take_away(path)
        if old and self._is_same(path, old, new):
            mirror.files[path] = replace(old, source=new.source, is_settled=new.is_settled)
            return True
        if is_recorded and not self._placer.replace(path, is_recorded):
            return False
        if not is_recorded:
            self._make_folders(parent_of(path))
            self._placer.add(path)
        # The engine may have written it already, so only its content can tell from now on.
        mirror.files[path] = replace(new, placed=new.placed._replace(ctime_ns=0))
        self._placer.aside.remove(DRAFT)
        self._made.discard(path)
        self._edited.add(path)
        mirror.brought_in.add(path)
        return True

    def _make_folders(self, innermost: str) -> None:
        mirror = self._mirror
        for folder in filter(None, (*reversed(folders_of(innermost)), innermost)):
            if folder not in mirror.folders:
                with suppress(FileExistsError):
                    mirror.tree.make_folder(folder)
                if not mirror.tree.find(folder):
                    raise NotADirectoryError(folder)
                mirror.folders[folder] = self._selection.tree.status(folder[:-1])
                self._edited.add(folder)

    def _is_same(self, path: str, old: Copied, new: Copied) -> bool:
        if old.source.mode != new.source.mode or old.digest != new.digest:
            return False
        if not (old.blob and new.blob) or old.blob.key == new.blob.key:
            return True
        # A secret that the engine has written itself is not masked under its hands.
        read, unmask = self._mirror.objects.read, self._mirror.masks.unmask
        return path in self._made and unmask(read(old.blob.key)) == unmask(read(new.blob.key))

    def _is_recorded(self, copied: Copied, tree: Tree, path: str) -> bool:
        """Whether a file is its recorded version, and nobody is writing it."""
        status = tree.find(path)
        if not status or Stamp.of(status).mode != copied.placed.mode or tree.has_writer(path):
            return False
        if copied.blob:
            return tree.read(path, status) == self._mirror.objects.read(copied.blob.key)
        with tree.open(path) as file:
            return file_digest(file, "sha256").digest() == copied.digest  # pyright: ignore[reportArgumentType]
