"""Finding out what an engine changed, and taking it back, with no use of the user's git.

A mark remembers how files were. Only the changes that are the engine's are saved for good, before
and after, so a session's folder grows with its edits and not with its workspace.
"""

import re
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Final, TypeVar

from anyio import from_thread, to_thread
from msgspec import Struct
from msgspec.structs import replace

from ..events import FileChange, FileState, SaysoError
from .blobs import DRAFT_NAME, Blobs, is_copy
from .changes import folders_of, identity, is_same, name_of, path_of, swapped, unified_diff
from .paths import real
from .revert import Revert, Reverted
from .scope import Scope
from .snapshots import SMALL_BYTES, TICK_NS, Snapshot, Snapshots, is_inside, scan, stamp_of
from .stranded import set_aside

__all__ = ["Checkpoints", "Mark", "Reverted"]

_T = TypeVar("_T")

_TRANSIENT: Final = re.compile(r"(-(wal|shm|journal)|\.(lock|pid|sw[op]))$")
"""Programs remove these themselves, and a stale one can damage a database."""
_BESIDE_A_DATABASE: Final = re.compile(r"-(wal|shm|journal)$")


class Mark(Struct, frozen=True):
    scope: Scope
    paths: frozenset[str]
    """Named outright, and so covered even among dependencies."""
    time_ns: int
    files: Mapping[str, Snapshot] = {}
    folders: Mapping[str, FileState] = {}
    """One that was not entered has no blob."""

    def names(self, path: str) -> bool:
        return path in self.paths or self.scope.names(path)


class Checkpoints:
    def __init__(self, root: Path, folder: Path) -> None:
        self._root, folder = real(root), real(folder)
        self._own = {f"{path}/" for path in self._relative([folder, folder.parent])}
        self._blobs = Blobs(folder)
        self._snapshots = Snapshots(self._root, self._blobs, near=folder.parent)
        self._lock = Lock()

    @property
    def blobs(self) -> Blobs:
        """Where to save changes that were made elsewhere, so that they can be shown and applied."""
        return self._blobs

    async def mark(self, paths: Sequence[Path] | None = None, command: str | None = None) -> Mark:
        """Remember just these files, or all that a command could change, or else everything."""
        scope = Scope(self._root, command if paths is None else "")
        return await self._do("take a checkpoint", lambda: self._mark(paths or (), scope))

    async def changes_since(self, mark: Mark) -> tuple[FileChange, ...]:
        return await self._do("save the changed files", lambda: self._changes_since(mark))

    async def diff(self, changes: Sequence[FileChange]) -> str:
        """A unified diff of the net effect."""
        return await self._do("read the saved files", lambda: unified_diff(changes, self._blobs))

    async def revert(self, changes: Sequence[FileChange]) -> Reverted:
        """Undo changes, which are given oldest first."""
        return await self._do("finish rolling back", lambda: self._revert(changes))

    async def reapply(self, changes: Sequence[FileChange]) -> Reverted:
        """Make changes again, merged with whatever a person has done since."""
        revert = Revert(self._root, self._blobs, swapped(changes))
        return await self._do("finish applying the edits", revert.run)

    async def drop_drafts(self) -> None:
        """Remove the half-written files that a crash left in the workspace."""
        await self._do("clear up after a crash", self._drop_drafts)

    def close(self) -> None:
        with self._lock:
            self._snapshots.close()

    async def _do(self, what: str, work: Callable[[], _T]) -> _T:
        def locked() -> _T:
            with self._lock:
                return work()

        try:
            return await to_thread.run_sync(locked)
        except OSError as error:
            raise SaysoError(
                f"Could not {what}: {error}. Check the free space and the permissions there."
            ) from error

    def _revert(self, changes: Sequence[FileChange]) -> Reverted:
        revert = Revert(self._root, self._blobs, changes)
        result, touched = revert.run(), {path_of(change.path) for change in changes}
        aside = map(name_of, set_aside(self._root, self._blobs, revert.displaced(), touched))
        return replace(result, kept=tuple(sorted({*result.kept, *aside})))

    def _drop_drafts(self) -> None:
        for path, _ in scan(self._root, skip=self._own):
            if DRAFT_NAME.fullmatch(Path(path).name):
                with suppress(OSError):  # Litter is no reason to refuse a resume.
                    (self._root / path).unlink()

    def _mark(self, paths: Sequence[Path], scope: Scope) -> Mark:
        given = [self._root / path for path in (*paths, *scope.words)]
        # A write to a symlink may replace the link or go through it.
        named = self._relative([*map(real, given), *(real(p.parent) / p.name for p in given)])
        named = frozenset(path for path in named if self._own.isdisjoint(folders_of(f"{path}/_")))
        scope.words |= named if scope.words else set()
        mark = Mark(scope, named, time.time_ns())

        def names(path: str) -> bool:
            from_thread.check_cancelled()
            return mark.names(path)

        return self._look(mark, names)

    def _look(self, mark: Mark, names: Callable[[str], bool]) -> Mark:
        """The workspace now. A folder that the mark did not enter must not look newly filled."""
        root, scope = self._root, mark.scope
        skip = self._own | {path for path, state in mark.folders.items() if state.blob is None}
        found = dict(scan(root, skip=skip)) if scope.is_open or scope.words else {}
        # Whatever no scan came by: it is among dependencies, or its folder has become one of them.
        for path in {*mark.paths, *mark.files, *mark.folders} - found.keys():
            if is_inside(root, path) and (stamp := stamp_of(root / path)):
                if not stat.S_ISDIR(stamp.mode):
                    found[path.rstrip("/")] = True
                elif (folder := f"{path.rstrip('/')}/") not in found:
                    found.update(scan(root, folder, skip))
            found.update({folder: True for folder in folders_of(path) if folder not in found})

        folders = {
            path: stamp.state("" if is_entered else None)
            for path, is_entered in found.items()
            if path.endswith("/")
            and path not in self._own
            and (stamp := stamp_of(root / path))
            and stat.S_ISDIR(stamp.mode)
            and is_inside(root, path)
        }
        files = self._snapshots.take(found, names)
        return replace(mark, files=files, folders=folders)

    def _changes_since(self, mark: Mark) -> tuple[FileChange, ...]:
        now = self._look(mark, mark.names)
        changes = list(_file_changes(mark, now, self._snapshots))
        for state in (state for c in changes for state in (c.before, c.after) if state):
            self._snapshots.save(state)
        if changes:
            self._blobs.sync()
        changes += _folder_changes(mark, now, {f for c in changes for f in folders_of(c.path)})
        return tuple(replace(change, path=name_of(change.path)) for change in changes)

    def _relative(self, paths: Sequence[Path]) -> frozenset[str]:
        return frozenset(str(p.relative_to(self._root)) for p in paths if self._root in p.parents)


def _file_changes(mark: Mark, now: Mark, snapshots: Snapshots) -> Iterator[FileChange]:
    """The changes that are the engine's. A state has no blob where it must not be acted on."""
    changed = {
        path: FileChange(path, old and old.state, new and new.state)
        for path in sorted(mark.files.keys() | now.files.keys())
        if (old := mark.files.get(path)) is not (new := now.files.get(path))
        and not is_same(old and old.state, new and new.state)
    }

    def is_own(change: FileChange) -> bool:
        path = change.path
        # To put back what a program such as `git clean` deleted takes nothing from anyone.
        was_swept = change.after is None and not _TRANSIENT.search(path)
        is_ignored = (mark.files.get(path) or now.files[path]).is_ignored
        return mark.names(path) or (mark.scope.is_open and (was_swept or not is_ignored))

    def is_anothers(path: str, before: FileState, after: FileState) -> bool:
        """Whether a write in place may be that of a program which was running already."""
        database = _BESIDE_A_DATABASE.sub("", path)
        is_in_use = any(f"{database}-{end}" in mark.files for end in ("wal", "shm", "journal"))
        may_be_log = mark.files[path].is_ignored or before.size > SMALL_BYTES
        is_log = may_be_log and snapshots.has_only_grown(before, after)
        return mark.scope.is_open and (is_in_use or is_log)

    own = {path for path, change in changed.items() if is_own(change)}
    befores = {path: change.before for path, change in changed.items() if change.before}
    inodes = {state.inode for path, state in befores.items() if path in own}
    moved = {identity(state) for path, state in befores.items() if path in own}
    overwritten = {state.size for path, state in befores.items() if path not in own and state.size}
    copies = {identity(state): state.blob for state in befores.values() if is_copy(state)}
    known = {key for each in mark.files.values() for key in (each.state.blob, identity(each.state))}

    for path, change in changed.items():
        before, after = change.before, change.after
        in_place = before and after and before.inode == after.inode
        is_twin = before and in_place and before.inode in inodes
        if not (path in own or is_twin or (after and identity(after) in moved)):
            continue
        if before and after and in_place and identity(before) != identity(after):
            # A link does not outlast a write in place, but the file may have another name's copy.
            before = replace(before, blob=copies.get(identity(before), before.blob))
            if not is_copy(before) or is_anothers(path, before, after):
                before, after = replace(before, blob=None), replace(after, blob=None)
        elif after and identity(after) not in known:
            # It came from where no snapshot reaches, or may be a backup of what was not saved.
            is_old = after.mtime_ns < mark.time_ns - TICK_NS and after.blob not in known
            if not before and (is_old or after.size in overwritten):
                after = replace(after, blob=None)
        yield FileChange(path, before, after)


def _folder_changes(mark: Mark, now: Mark, parents: Collection[str]) -> Iterator[FileChange]:
    for path in sorted(mark.folders.keys() | now.folders.keys()):
        old, new = mark.folders.get(path), now.folders.get(path)
        if old and new and (old.mode, old.owner) == (new.mode, new.owner):
            continue
        is_own = mark.scope.is_open or mark.names(path[:-1])
        is_own = is_own or path in parents or any(each.startswith(path) for each in mark.paths)
        is_cache = "cache" in path and any(state and state.blob is None for state in (old, new))
        if is_own and not is_cache:
            yield FileChange(path, old, new)
