"""What of a workspace is copied, lent or withheld, and keeping the copy equal to that.

A file is copied again only if its stat differs, on either side, or if the person's was so new that
a second write could have left the same timestamps.
"""

import os
import stat
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from itertools import filterfalse, islice
from pathlib import Path
from typing import IO, Final

from anyio import from_thread
from msgspec import Struct

from ...privacy import Masks, Privacy
from ...privacy.credentials import credentials
from ...privacy.protected import is_settings_name
from ...privacy.view import View, is_reserved_name, role_of
from ...textfile import is_text
from ...tree import Kind, Stamp, is_remade, listing, name_in, parent_of, walk
from ..history.changes import folders_of, name_of
from ..paths import real
from .git import FOLDERS, Blob, Objects, Repository, blob_of
from .tree import MAX_FILE_BYTES, Entries, Listings, Tree

_CHUNK_BYTES: Final = 1_000_000
_MAX_FILES: Final = 2_000
"""The most files handed to a running program. Its next start mounts the whole folder."""


class CopyPlan(Struct):
    files: Entries = {}
    folders: Entries = {}
    dependencies: list[str] = []


class CopySelection:
    def __init__(self, view: View, home: Path) -> None:
        self.view, self._privacy, self._home = view, (privacy := view.privacy), real(home)
        self.root, self.tree = view.root, Tree(view.root)
        self._listings = Listings(self.root, self.tree)
        self._last: dict[str, tuple[Entries, object, CopyPlan]] = {}
        self._patterns = privacy.patterns
        self._is_reserved = cache(self._is_reserved_now)
        self._barred: set[str] = set()
        self._private: list[Path] = []
        self._private_inodes = cache(self._find_private_inodes)

    def plan(self) -> CopyPlan:
        self._private = self._privacy.look().private
        self.view.refresh()
        self._private_inodes.cache_clear()
        if self._patterns is not self._privacy.patterns:  # The settings have been read again.
            self._patterns = self._privacy.patterns
            self._is_reserved.cache_clear()
        entries = self.tree.entries("")
        behind = (real(self.root / name) for name in entries if is_settings_name(name))
        names = (os.path.relpath(path, self.root) for path in (self._home, *behind))
        self._barred = {name + end for name in names for end in ("", "/")}
        return self._gather()

    def withholds(self, path: str) -> bool:
        """Whether a path is kept from the engine, both ways. Its folders are not asked about."""
        return (
            self._is_reserved(path)
            or path in self._barred
            or self._privacy.is_listed(f"{self.root}/{path}")
        )

    def withholds_target(self, path: str) -> bool:
        """Whether a path leads to something that is withheld, once its links are followed."""
        target = real(self.root / path)
        end = "/" if os.path.isdir(target) else ""  # noqa: PTH112  Path's raises at a closed folder
        if self.root not in target.parents:
            return self._privacy.is_private(f"{target}{end}")
        name = f"{target.relative_to(self.root)}{end}"
        return any(map(self.withholds, (name, *folders_of(name))))

    def is_private_twin(self, status: os.stat_result) -> bool:
        return status.st_nlink > 1 and (status.st_dev, status.st_ino) in self._private_inodes()

    def _gather(self) -> CopyPlan:
        view, plan, statuses, ignored = self.view, CopyPlan(), Entries(), set[str]()

        def folders_in(folder: str) -> Entries:
            from_thread.check_cancelled()
            # Of a tool's folder, a narrowed view may hold one file. That is copied, not lent.
            is_whole = view.covers_all_of(folder)
            is_made = is_whole and is_remade(folder)
            entries = {} if is_made else self._listings.entries(folder)
            is_ignored = folder in ignored
            if folder:
                role = view.role_of(folder, entries, is_ignored=is_ignored)
                role = None if role == "dependencies" and not is_whole else role
                plan.dependencies += [folder] if role == "dependencies" else []
                if role or is_made or (is_ignored and not view.excepts(folder)):
                    return {}
                plan.folders[folder] = statuses.pop(folder)
            chosen = self._chosen(folder, entries, is_ignored=is_ignored)
            plan.files |= chosen.files
            statuses.update(chosen.folders)
            ignored.update(path for path in chosen.folders if is_ignored or view.ignores(path))
            return chosen.folders

        self._listings.catch_up()
        for _ in walk(folders_in):
            pass
        return plan

    def _chosen(self, folder: str, entries: Entries, *, is_ignored: bool) -> CopyPlan:
        view = self.view
        basis = is_ignored, view.basis(folder), self._privacy.version, self._barred
        if (last := self._last.get(folder)) and last[0] is entries and last[1] == basis:
            return last[2]
        chosen = CopyPlan()
        for path, status in entries.items():
            if self.withholds(path) or not view.covers(path):
                continue
            if path[-1] == "/":
                chosen.folders[path] = status
            elif (is_ignored or view.ignores(path)) and not view.excepts(path):
                continue
            elif self._may_copy(path, status):
                chosen.files[path] = status
        # What a link leads to can change elsewhere.
        if not any(stat.S_ISLNK(status.st_mode) for status in entries.values()):
            self._last[folder] = entries, basis, chosen
        return chosen

    def _may_copy(self, path: str, status: os.stat_result) -> bool:
        if stat.S_ISLNK(status.st_mode):
            return not (self.withholds(f"{path}/_") or self.withholds_target(path))
        return stat.S_ISREG(status.st_mode) and not self.is_private_twin(status)

    def _is_reserved_now(self, path: str) -> bool:
        return is_reserved_name(name_in(path)) or self._privacy.is_guarded(f"{self.root}/{path}")

    def _find_private_inodes(self) -> Collection[tuple[int, int]]:
        paths = [str(path) for path in self._private]
        for top in self._private:
            for _, entries in walk(partial(_listing, top)):
                paths += (f"{top}/{path}" for path in entries)
        # Only the top of these: a browser's profile would take too long to search.
        for place in filter(self._privacy.is_guarded, map(str, credentials(os.environ))):
            paths.append(place)
            paths += (f"{place}/{path}" for path in _listing(place, ""))
        inodes: set[tuple[int, int]] = set()
        for path in paths:
            with suppress(OSError):
                inodes.add(((status := os.stat(path)).st_dev, status.st_ino))  # noqa: PTH116
        return inodes


def _listing(top: Path | str, folder: str) -> dict[str, Kind]:
    with suppress(OSError):
        return listing(top, folder)
    return {}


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
        self.folders = plan.folders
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
        digest = b""
        if (data := self.selection.tree.read(path, status)) is not None:
            if stat.S_ISLNK(status.st_mode):
                self.tree.link(path, data)
            else:
                data = self.masks.mask(data, name_of(path))
                self.tree.write(path, data, status)
        elif status.st_size > MAX_FILE_BYTES:
            try:
                if self._holds_secret(path, Stamp.of(status)):
                    return
                digest = self._copy_large(path, status)
            except (PermissionError, FileNotFoundError):
                return
        else:
            return
        source, placed = Stamp.of(status), self.tree.status(path)
        blob = None if data is None else blob_of(path, self.objects.add(b"blob", data), placed)
        is_settled = source.is_settled(looked_at_ns)
        self.files[path] = Copied(source, is_settled, Stamp.of(placed), blob, digest)

    def _mask_again(self, files: Entries, looked_at_ns: int) -> None:
        """Copy again each file that holds a value which a later file showed to be a secret."""
        if self._sought == (sought := self.masks.sought):
            return
        for path, each in [*self.files.items()]:
            from_thread.check_cancelled()
            if each.blob and self.masks.holds_value(self.objects.read(each.blob.key)):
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

    def _copy_large(self, path: str, status: os.stat_result) -> bytes:
        """Copy a file in chunks, and return its SHA-256."""
        digest = sha256()
        with self.selection.tree.open(path) as original, self.tree.create(path, status) as file:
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
