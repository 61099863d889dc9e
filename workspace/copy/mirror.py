"""Making the copy equal to the workspace, and remembering how it was then.

A file is copied again only if its stat differs, on either side, or if the person's was so new that
a second write could have left the same timestamps.
"""

import os
import shutil
import stat
import time
from pathlib import Path
from typing import IO

from anyio import from_thread
from msgspec import Struct

from ..snapshots import MAX_FILE_BYTES, TICK_NS
from .git import FOLDERS, Blob, Objects, Repository, blob_of
from .selection import Plan, Selection
from .tree import Entries, Stamp, Tree, stamp


class Copied(Struct, frozen=True, gc=False):
    source: Stamp | None
    """None if it was too new to be trusted."""
    placed: Stamp
    mode: int
    owner: tuple[int, int]
    blob: Blob | None
    """None if it is too large to be merged."""


class Mirror:
    def __init__(self, selection: Selection, folder: Path, spool: IO[bytes]) -> None:
        self.selection, self.tree = selection, Tree(folder, is_ours=True)
        self.objects = Objects(spool)
        self.files: dict[str, Copied] = {}
        self.folders: Entries = {}
        self.lent: dict[str, Stamp | None] = {}
        """The link or empty file that stands for each, by its name with no last slash."""
        self.git_config: Stamp = ()
        self._repository = Repository(self.tree, self.objects)

    def refresh(self, *, links: bool) -> Plan:
        settled_before = time.time_ns() - TICK_NS
        plan = self.selection.plan()
        lent = [*plan.dependencies, *plan.bulky]
        mount_points = [] if links else [path for path in lent if path.endswith("/")]
        self._sweep(plan.files, dict.fromkeys([*plan.folders, *mount_points, *FOLDERS]))
        self.folders = plan.folders
        for path, status in plan.files.items():
            if path not in self.files:
                from_thread.check_cancelled()
                self._copy(path, status, is_settled=status.st_ctime_ns < settled_before)
        self.lent = {path.rstrip("/"): self._lend(path, links=links) for path in lent}

        ignored = {path for part in plan.ignored.values() for path in part.files}
        blobs = [
            each.blob for path, each in self.files.items() if each.blob and path not in ignored
        ]
        too_large = [path for path, each in self.files.items() if not each.blob]
        self._repository.commit(blobs, [*plan.ignored, *plan.dependencies, *too_large])
        self.git_config = stamp(self.tree.status(".git/config"))
        self._await_tick()
        return plan

    def _sweep(self, files: Entries, folders: dict[str, None]) -> None:
        """Leave these folders, and in them only what is known to be up to date."""
        found = self.tree.everything(from_thread.check_cancelled)
        self.files = {
            path: each
            for path, each in self.files.items()
            if path in files and stamp(files[path]) == each.source
            if path in found and stamp(found[path]) == each.placed
        }
        spared = self._repository.spare(found)
        for path in reversed(found):
            if not (path in self.files or path in folders or path in spared):
                from_thread.check_cancelled()
                self.tree.remove(path)
        for path in folders:
            if path not in found:
                self.tree.make_folder(path)

    def _copy(self, path: str, status: os.stat_result, *, is_settled: bool) -> None:
        source = self.selection.tree
        if (data := source.read(path, status)) is not None:
            if stat.S_ISLNK(status.st_mode):
                self.tree.link(path, data)
            else:
                self.tree.write(path, data, status)
        elif status.st_size > MAX_FILE_BYTES:
            try:
                with source.open(path) as original, self.tree.create(path, status) as file:
                    shutil.copyfileobj(original, file)
            except (PermissionError, FileNotFoundError):
                return
        else:
            return
        placed = self.tree.status(path)
        blob = None if data is None else blob_of(path, self.objects.add(b"blob", data), placed)
        known, owner = stamp(status) if is_settled else None, (status.st_uid, status.st_gid)
        self.files[path] = Copied(known, stamp(placed), status.st_mode, owner, blob)

    def _lend(self, path: str, *, links: bool) -> Stamp | None:
        if links:
            self.tree.link(path.rstrip("/"), os.fsencode(self.selection.root / path))
        elif path.endswith("/"):
            return None
        else:
            self.tree.write(path, b"")
        return stamp(self.tree.status(path.rstrip("/")))

    def _await_tick(self) -> None:
        """Let the disk's clock move on, so that any write from now on changes a file's stat."""
        descriptor, deadline = self.objects.file.fileno(), time.monotonic() + 2

        def now() -> int:
            os.utime(descriptor)
            return os.fstat(descriptor).st_ctime_ns

        began = now()
        while now() == began and time.monotonic() < deadline:
            time.sleep(0.001)
