"""Making the copy equal to what is selected of the workspace, and the record of what it holds.

A file is copied again only if its stat differs, on either side, or if the person's was so new that
a second write could have left the same timestamps.
"""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from itertools import filterfalse, islice
from pathlib import Path
from typing import IO, Final

from anyio import from_thread
from msgspec import Struct

from ...privacy import Masks, Privacy
from ...privacy.view import role_of
from ...textfile import is_text
from ...tree import Stamp, listing, parent_of, walk
from ..history.changes import folders_of, name_of
from .git import FOLDERS, Blob, Objects, Repository, blob_of
from .selection import CopyPlan, CopySelection
from .tree import MAX_FILE_BYTES, Entries, Listings, Tree

_CHUNK_BYTES: Final = 1_000_000
_MAX_FILES: Final = 2_000
"""The most files handed to a running program. Its next start mounts the whole folder."""


class Copied(Struct, frozen=True, gc=False):
    """How one file was, in the workspace and in the copy, when it was copied."""

    source: Stamp
    is_settled: bool
    """Whether a later write to the person's file is sure to change its stamp."""
    placed: Stamp
    blob: Blob | None
    """None if the file is too large for the copy's repository."""
    digest: bytes = b""
    """The SHA-256 of a file that has no `blob`."""

    def is_copy_of(self, status: os.stat_result) -> bool:
        return self.is_settled and self.source == Stamp.of(status)


class Mirror:
    def __init__(
        self, selection: CopySelection, folder: Path, spool: IO[bytes], masks: Masks
    ) -> None:
        self.masks, self._sought = masks, 0
        self.selection, self.tree = selection, Tree(folder, is_ours=True)
        self.objects = Objects(spool)
        self.files: dict[str, Copied] = {}
        self.folders: Entries = {}
        self._listings, self._swept = Listings(folder, self.tree), (Entries(), Entries())
        self._head: dict[str, Copied] = {}
        self.kept: dict[str, Stamp] = {}
        """What earlier commands built here, and the view does not hold."""
        self.lent: dict[str, Stamp | None] = {}
        """By dependency folder, with no last slash: its link, or None for a mount point."""
        self.brought_in: set[str] = set()
        """The files of which a version of the person's has arrived while the engine was at work."""
        self.git_config: Stamp | None = None
        self._holds_secret = cache(self._holds_secret_now)
        self.repository = Repository(self.tree, self.objects)

    def refresh(self, *, links: bool, keeps_builds: bool, keeps_head: bool) -> CopyPlan:
        """Update the copy. With `keeps_head` its commit stays, so that git shows the changes."""
        sought = self._sought
        began, plan = time.time_ns(), self.selection.plan()
        mount_points = [] if links else plan.dependencies
        found = self._everything()
        self.kept = self._builds(found, plan) if keeps_builds else {}
        self._sweep(found, plan.files, dict.fromkeys([*plan.folders, *mount_points, *FOLDERS]))
        self.folders, self.brought_in = plan.folders, set()
        with self.tree.holding(), self.selection.tree.holding():
            for path in filterfalse(self.files.__contains__, plan.files):
                from_thread.check_cancelled()
                self._copy(path, plan.files[path], began)
        self._mask_again(plan.files, began)
        names = (path.rstrip("/") for path in plan.dependencies)
        self.lent = {name: self._link(name) if links else None for name in names}

        if not (keeps_head and sought == self._sought):
            self._head = self.files.copy()
        for path in self._head.keys() - self.files.keys():
            if os.path.lexists(self.selection.root / path):  # It has left the view.
                del self._head[path]
        blobs = [each.blob for each in self._head.values() if each.blob]
        too_large = [path for path, each in self.files.items() if not each.blob]
        self.repository.commit(blobs, [*plan.dependencies, *too_large])
        self.git_config = Stamp.of(self.tree.status(".git/config"))
        self._await_tick()
        return plan

    def add(self, top: Path) -> None:
        """Copy what the view has gained under `top`, while an engine is at work in the copy."""
        began, plan = time.time_ns(), self.selection.plan()
        name = f"{top}/".removeprefix(f"{self.selection.root}/")
        for path, status in (*plan.folders.items(), *plan.files.items()):
            is_wanted = f"{path}/".startswith(name) or name.startswith(path)
            if is_wanted and path not in self.files and path not in self.folders:
                with suppress(FileExistsError, NotADirectoryError):  # The engine has the name.
                    if path in plan.folders:
                        self.tree.make_folder(path)
                        self.folders[path] = status
                    else:
                        self._copy(path, status, began)

    def _everything(self) -> Entries:
        found = Entries()
        self._listings.catch_up()
        for _, entries in walk(self._listings.entries, strict=True):
            from_thread.check_cancelled()
            found |= entries
        return found

    def _builds(self, found: Entries, plan: CopyPlan) -> dict[str, Stamp]:
        kept, view = dict[str, Stamp](), self.selection.view
        was_copied = {*self.files, *self.folders, *plan.files, *plan.folders, *plan.dependencies}
        for path in (path for path in found if path not in was_copied):
            is_built = parent_of(path) in kept or role_of(path, found) or not view.holds(path)
            if is_built and not path.startswith(".git/"):
                kept[path] = Stamp.of(found[path])
        return kept

    def _sweep(self, found: Entries, files: Entries, folders: dict[str, None]) -> None:
        """Make the copy hold only `folders`, and the files that are known to be up to date."""
        had, had_found = self._swept

        def is_current(path: str, each: Copied) -> bool:
            source, placed = files[path], found[path]
            is_as_swept = source is had.get(path) and placed is had_found.get(path)
            return is_as_swept or (Stamp.of(source), Stamp.of(placed)) == (each.source, each.placed)

        self.files = {
            path: each
            for path, each in self.files.items()
            if each.is_settled and path in files and path in found and is_current(path, each)
        }
        self._swept = files, found
        ways = (folder for path in self.kept for folder in folders_of(path))
        spared = {*self.repository.intact_packs(found), *self.kept, *ways}
        for path in reversed(found):
            if not (path in self.files or path in folders or path in spared):
                from_thread.check_cancelled()
                self.tree.remove(path)
        for path in folders:
            if path not in found:
                self.tree.make_folder(path)

    def _copy(self, path: str, status: os.stat_result, looked_at_ns: int) -> None:
        if copied := self.copy_of(path, status, looked_at_ns, self.tree, path):
            self.files[path] = copied

    def copy_of(
        self, path: str, status: os.stat_result, looked_at_ns: int, into: Tree, name: str
    ) -> Copied | None:
        """Make a masked copy of a person's file, under a name in a tree. None if it stays out."""
        digest = b""
        if (data := self.selection.tree.read(path, status)) is not None:
            if stat.S_ISLNK(status.st_mode):
                into.link(name, data)
            else:
                data = self.masks.mask(data, name_of(path))
                into.write(name, data, status)
        elif status.st_size > MAX_FILE_BYTES:
            try:
                if self._holds_secret(path, Stamp.of(status)):
                    return None
                digest = self._copy_large(path, status, into, name)
            except (PermissionError, FileNotFoundError):
                return None
        else:
            return None
        source, placed = Stamp.of(status), into.status(name)
        blob = None if data is None else blob_of(path, self.objects.add(b"blob", data), placed)
        return Copied(source, source.is_settled(looked_at_ns), Stamp.of(placed), blob, digest)

    def holding_secrets(self) -> Iterator[str]:
        """The copied files that hold a value which a later file showed to be a secret."""
        for path, each in [*self.files.items()]:
            from_thread.check_cancelled()
            if each.blob and self.masks.holds_value(self.objects.read(each.blob.key)):
                yield path

    def _mask_again(self, files: Entries, looked_at_ns: int) -> None:
        if self._sought == (sought := self.masks.sought):
            return
        for path in self.holding_secrets():
            self.tree.remove(path)
            del self.files[path]
            self._copy(path, files[path], looked_at_ns)
        self._sought = sought

    def _holds_secret_now(self, path: str, _stamp: Stamp) -> bool:
        """Whether a text holds a secret, when it is too large to mask and to restore afterwards."""
        with self.selection.tree.open(path) as file:
            if not is_text(file.read(_CHUNK_BYTES)):
                return False
            file.seek(0)
            while part := file.read(_CHUNK_BYTES) + file.readline(_CHUNK_BYTES):
                from_thread.check_cancelled()
                if self.masks.mask(part, name_of(path)) != part:
                    return True
        return False

    def _copy_large(self, path: str, status: os.stat_result, into: Tree, name: str) -> bytes:
        """Copy a file in chunks, and return its SHA-256."""
        digest = sha256()
        with self.selection.tree.open(path) as original, into.create(name, status) as file:
            while chunk := original.read(_CHUNK_BYTES):
                from_thread.check_cancelled()
                digest.update(chunk)
                file.write(chunk)
        return digest.digest()

    def _link(self, name: str) -> Stamp:
        self.tree.link(name, os.fsencode(self.selection.root / name))
        return Stamp.of(self.tree.status(name))

    def _await_tick(self) -> None:
        """Let the disk's clock move on, so that any write from now on changes a file's stat."""
        descriptor, deadline = self.objects.file.fileno(), time.monotonic() + 2

        def now() -> int:
            os.utime(descriptor)
            return os.fstat(descriptor).st_ctime_ns

        began = now()
        while now() == began and time.monotonic() < deadline:
            time.sleep(0.001)


def hand_in(path: Path, ground: Path, privacy: Privacy, masks: Masks) -> None:
    """Put masked copies of a path's files under a running program's root, replacing nothing."""
    found = (item for _, each in walk(partial(listing, path)) for item in each.items())
    inner = (path / name for name, kind in found if kind == "file")
    tree = Tree(ground, is_ours=True)
    for file in [path] if path.is_file() else islice(inner, _MAX_FILES):
        with suppress(OSError):
            status, name = file.stat(), str(file)[1:]
            if status.st_size <= MAX_FILE_BYTES and not privacy.is_private(str(file)):
                for folder in reversed(folders_of(name)):
                    with suppress(FileExistsError):
                        tree.make_folder(folder)
                tree.write(name, masks.mask(file.read_bytes(), name_of(str(file))), status)
