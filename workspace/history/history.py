"""A session's history of one workspace: recording changes, showing and undoing them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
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
from ...tree import Stamp, stamp_of
from ..paths import real
from ..whole import drop_drafts
from .changes import (
    identity,
    is_inside,
    is_same,
    name_of,
    path_of,
    stamp_at,
    state_of,
    unified_diff,
)
from .exemptions import ExemptionFindings, Exemptions, Installs
from .plan import MovePlan, MovePlanner
from .recording import Recording
from .saving import Origin, Recorder, RecordingSession, Snapshot, all_paths
from .steps import Steps
from .store import Store, TooLargeError

_T = TypeVar("_T")
_UNLOGGED_S: Final = 1.5
"""A program that writes is logged within this time. What came later may be the person's."""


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
