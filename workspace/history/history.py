"""A session's history of one workspace: recording changes, showing and undoing them."""

import os
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final, TypeVar

import msgspec
from anyio import to_thread
from msgspec.structs import replace

from ...events import (
    Author,
    FileChange,
    FilesChanged,
    FileState,
    NothingChanged,
    SaysoError,
    WriteIntended,
)
from ...privacy.ignore import ignored_in
from ...privacy.repository import changed_since, head_of
from ...textfile import is_text
from ...tree import Stamp, stamp_of
from ..paths import real
from ..whole import drop_drafts, set_mode_and_owner, write_whole
from .changes import (
    folders_of,
    has_same_bytes,
    identity,
    is_inside,
    is_same,
    name_of,
    path_of,
    stamp_at,
    state_of,
    unified_diff,
)
from .plan import MovePlan, MovePlanner, renames
from .recording import Recording
from .saving import (
    ExemptionFindings,
    Exemptions,
    Installs,
    Origin,
    Recorder,
    RecordingSession,
    Snapshot,
    all_paths,
)
from .store import Store, TooLargeError

_T = TypeVar("_T")
_UNLOGGED_S: Final = 1.5
"""A program that writes is logged within this time. What came later may be the person's."""
_IN_THE_WAY: Final = (PermissionError, FileExistsError, FileNotFoundError, NotADirectoryError)


class History:
    def __init__(self, root: Path, folder: Path, limit: int) -> None:
        """Content is saved in the session's `folder`, at most `limit` bytes for one program."""
        self.root, self.limit = real(root), limit
        self.store = Store(folder := real(folder))
        self._own = [f"{name}/" for name in self._names([folder, folder.parent])]
        self.findings, self._given_up = ExemptionFindings(), set[str]()
        self._heads: dict[int, str] = {}

    def recorder(self, session: RecordingSession, origin: Origin) -> Recorder:
        return Recorder(self.root, self.store, session, self.limit, origin)

    async def note_head(self, turn: int) -> None:
        if turn not in self._heads:
            self._heads[turn] = await to_thread.run_sync(head_of, self.root)

    async def moved_by_git(self, turn: int) -> set[str]:
        """The files that a commit or a switch of branch has changed in HEAD, during a turn."""
        head = self._heads.get(turn, "")
        return {*map(name_of, await to_thread.run_sync(changed_since, self.root, head))}

    def watching(self, recorder: Recorder, author: Author) -> Recording:
        return Recording(recorder, self._exemptions(), author)

    def watching_installs(self) -> Installs:
        return Installs(self.root, self._exemptions())

    async def snapshot(self, recorder: Recorder, paths: Sequence[Path] | None = None) -> Snapshot:
        """Save `paths`, which a tool is about to write, or else the whole workspace."""

        def take() -> Snapshot:
            if paths is None:
                return Snapshot.of_workspace(recorder, self._exemptions(), self._given_up)
            # A write to a symlink may replace the link or go through it.
            names = self._names([*map(real, paths), *(real(p.parent) / p.name for p in paths)])
            files = [name for name in names if not name.startswith((*self._own,))]
            return Snapshot.of_files(recorder, files)

        return await doing("save the files first", take)

    async def diff(self, changes: Sequence[FileChange], *, shows_ignored: bool = False) -> str:
        """A unified diff of the net effect of these changes."""
        is_ignored = None if shows_ignored else ignored_in(self.root)
        return await doing(
            "read saved files", lambda: unified_diff(changes, self.store, is_ignored)
        )

    async def plan(
        self,
        changes: Sequence[FileChange],
        known: Iterable[FileChange] = (),
        *,
        sets_aside: bool = False,
    ) -> MovePlan:
        """Plan how to take back changes, given oldest first, and save all that the plan needs."""
        planner = MovePlanner(self.root, self.store, self.limit, (*known, *changes))

        def plan() -> MovePlan:
            made = planner.taking_back(changes, sets_aside=sets_aside)
            self.store.keep(made.steps)
            return made

        return await doing("save the files that would be replaced, so none was", plan)

    async def carry_out(self, steps: Sequence[FileChange]) -> list[str]:
        """Take a plan's steps. Returns the files that were left, as something was in their way."""
        after = " Each file is whole. `sayso undo` and `sayso restore` take it from there."
        return await doing(
            "put every file in place", Steps(self.root, self.store, steps).carry_out, after
        )

    async def clear_up(self, changes: Iterable[FileChange]) -> None:
        """Remove the drafts that a killed undo or merge left, before it is taken up again."""
        await to_thread.run_sync(self._drop_drafts, [change.path for change in changes])

    async def recover(
        self, intents: Sequence[WriteIntended], alive_at: float
    ) -> FilesChanged | NothingChanged:
        """The event that a killed recording would have ended with. It last ran at `alive_at`."""
        what, last = "find what was changed before sayso stopped", intents[-1]
        changes = await doing(what, lambda: self._recovered(intents, alive_at))
        if not changes:
            return NothingChanged(last.recording)
        about = await self.diff(changes), last.recording, last.of_turn
        return FilesChanged(last.agent, last.call, (*changes,), *about, after_crash=True)

    def _recovered(self, intents: Sequence[WriteIntended], alive_at: float) -> list[FileChange]:
        """What a program had changed when sayso was killed, from the intents that the log holds."""
        changes, unfinished = _logged(intents)
        snapshots = [each.snapshot for each in intents if each.snapshot]
        paths = all_paths(self._exemptions()) if snapshots else ()
        for snapshot in snapshots:
            listed = msgspec.json.decode(self.store.read(snapshot), type=dict[str, FileState])
            for name in sorted({*listed, *map(name_of, paths)}):
                unfinished[name] = FileChange(name, listed.get(name), None, "unknown")
        self._drop_drafts(unfinished)
        for name, change in unfinished.items():
            path, author = path_of(name), change.author
            stamp = stamp_at(self.root, path) if is_inside(self.root, path) else None
            # One that was saved ahead and is gone was the next that the program came to.
            if author == "unknown" and not (stamp or snapshots):
                author = "agent"
            if _changed_at(self.root, path) > alive_at + _UNLOGGED_S:
                author = "unknown"
            after = stamp and state_of(stamp, self._blob_now(change, stamp))
            changes.append(replace(change, after=after, author=author))
        changes = [change for change in changes if not is_same(change.before, change.after)]
        self.store.keep(changes)
        return changes

    def _blob_now(self, change: FileChange, stamp: Stamp) -> str | None:
        if change.before and identity(change.before) == identity(stamp):
            return change.before.blob
        with suppress(OSError, TooLargeError):
            if not (change.is_folder or change.appended):
                return self.store.save_path(self.root / path_of(change.path), stamp, self.limit)[0]
        return "" if change.is_folder else None

    def _drop_drafts(self, names: Iterable[str]) -> None:
        paths = (self.root / path for path in map(path_of, names) if is_inside(self.root, path))
        for folder in {path.parent for path in paths}:
            drop_drafts(folder)

    def _exemptions(self) -> Exemptions:
        return Exemptions(self.root, self._own, self.findings)

    def _names(self, paths: Iterable[Path]) -> list[str]:
        return sorted({str(p.relative_to(self.root)) for p in paths if self.root in p.parents})


async def doing(what: str, work: Callable[[], _T], advice: str = "", where: str = "there") -> _T:
    """Run `work` in a thread. An OSError becomes a SaysoError: "Could not `what`", and why."""
    try:
        return await to_thread.run_sync(work)
    except OSError as error:
        raise SaysoError(
            f"Could not {what}: {error}. Check the free space and the permissions {where}.{advice}"
        ) from error


def _changed_at(root: Path, path: str) -> float:
    """When a file last changed or, if it is gone, when its nearest folder did."""
    stamps = (stamp_of(each) for each in (root / path, *(root / path).parents))
    return next(filter(None, stamps)).ctime_ns / 1e9


def _logged(intents: Sequence[WriteIntended]) -> tuple[list[FileChange], dict[str, FileChange]]:
    """The changes whose end is in the log, and by path those of which only the start is."""
    ended: dict[tuple[str, FileState | None], FileChange] = {}
    unfinished: dict[str, FileChange] = {}
    for each in intents:
        for change in each.made:
            ended[change.path, change.before] = change
            unfinished.pop(change.path, None)
        for change in each.intended:
            ended.pop((change.path, change.before), None)
            if (earlier := unfinished.get(change.path)) and earlier.before != change.before:
                ended[earlier.path, earlier.before] = replace(
                    earlier, after=change.before, author="unknown"
                )
            unfinished[change.path] = change
    return [*ended.values()], unfinished


class Steps:
    """Carries out a plan. Each file is replaced whole, if it is still as the plan found it."""

    def __init__(self, root: Path, store: Store, steps: Sequence[FileChange]) -> None:
        self._root, self._store, self._steps = root, store, steps
        self._sources = renames(steps, store)
        self._is_ignored = ignored_in(root)
        self._vacated: set[str] = set()
        self._written: set[int] = set()

    def carry_out(self) -> list[str]:
        """Take every step. Returns the files that were left, as something was in their way."""
        for step in (step for step in self._steps if step.is_folder and step.before):
            if stamp := self._stamp(step.path):
                set_mode_and_owner(self._root / path_of(step.path), stamp.mode | stat.S_IRWXU)
        wanted = {step.path for step in self._steps if step.after}
        removals = [step for step in reversed(self._steps) if not step.after]
        blocking = {s.path for s in removals if _blocks(s.path, wanted)} - {*self._sources.values()}
        arrivals = sorted(
            (step for step in self._steps if step.after), key=lambda s: s.path not in self._sources
        )

        left = self._each([step for step in removals if step.path in blocking])
        missing = self._each(arrivals)
        done = blocking | self._vacated
        rest = [step for step in removals if step.path not in done]
        # A file that could not come back may live on in one of the rest.
        left += self._each(rest) if all(step.before for step in missing) else rest
        for step in reversed(self._steps):
            if step.is_folder and (state := step.after or step.before) and self._stamp(step.path):
                set_mode_and_owner(self._root / path_of(step.path), state.mode, state.owner)
        return sorted(step.path for step in (*left, *missing) if not step.is_folder)

    def _each(self, steps: Sequence[FileChange]) -> list[FileChange]:
        left: list[FileChange] = []
        for step in steps:
            try:
                self._take(step)
            except _IN_THE_WAY:
                left.append(step)
        return left

    def _take(self, step: FileChange) -> None:
        path, found, wanted = path_of(step.path), step.before, step.after
        full = self._root / path
        if wanted and not found:
            for folder in reversed(folders_of(path)):
                if not is_inside(self._root, folder):
                    raise NotADirectoryError
                (self._root / folder).mkdir(exist_ok=True)
        if not is_inside(self._root, path):
            raise NotADirectoryError
        if step.path in self._sources:
            self._confirm(step, is_replaced=True)
            self._rename(self._sources[step.path], full, wanted)
        elif step.is_folder and wanted:
            full.mkdir(0o700, exist_ok=True)
        elif step.is_folder:
            with suppress(OSError):  # Someone else's files may be in it by now.
                full.rmdir()
        elif wanted and has_same_bytes(found, wanted):
            self._confirm(step, is_replaced=False)
            set_mode_and_owner(full, wanted.mode, wanted.owner)
        elif wanted:
            self._write(step, full, wanted)
        else:
            self._confirm(step, is_replaced=True)
            full.unlink()

    def _rename(self, source: str, to: Path, wanted: FileState | None) -> None:
        if not (wanted and (stamp := self._stamp(source)) and identity(stamp) == identity(wanted)):
            raise FileNotFoundError
        (self._root / path_of(source)).rename(to)
        set_mode_and_owner(to, wanted.mode, wanted.owner)
        self._vacated.add(source)

    def _write(self, step: FileChange, full: Path, wanted: FileState) -> None:
        if wanted.blob is None:  # It was to be moved here, from a place that it has left.
            raise FileNotFoundError
        with self._store.open(wanted.blob) as content:
            is_built = not is_text(content.read(1_000)) or self._is_ignored(path_of(step.path))
            content.seek(0)
            confirm = partial(self._confirm, step, is_replaced=True)
            write_whole(full, content, wanted.mode, wanted.owner, confirm)
        self._written.add((status := full.lstat()).st_ino)
        # A build tool must see a source that is put back as new, and its own old output as old.
        if is_built and wanted.mtime_ns:
            with suppress(PermissionError):
                os.utime(full, ns=(status.st_atime_ns, wanted.mtime_ns), follow_symlinks=False)

    def _confirm(self, step: FileChange, *, is_replaced: bool) -> None:
        """Raise unless the file is as the plan found it, and may be replaced."""
        found = None if step.path in self._vacated else step.before
        stamp = self._stamp(step.path)
        if not (found and stamp):
            if found or os.path.lexists(self._root / path_of(step.path)):
                raise FileExistsError
            return
        # It may have been written just now, under another of its names.
        is_as_found = (
            identity(stamp) == identity(found) or found.inode == stamp.inode in self._written
        )
        if not is_as_found or (is_replaced and not self._store.holds(found)):
            raise FileExistsError

    def _stamp(self, name: str) -> Stamp | None:
        path = path_of(name)
        return stamp_at(self._root, path) if is_inside(self._root, path) else None


def _blocks(name: str, wanted: set[str]) -> bool:
    """Whether a path has to go first, as a file and a folder swap places there."""
    folders = (name, *folders_of(name)) if name.endswith("/") else folders_of(name)
    return f"{name}/" in wanted or any(folder[:-1] in wanted for folder in folders)
