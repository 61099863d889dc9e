"""A session's history of one workspace: it records changes, shows them, and takes them back."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from anyio import to_thread

from ...events import Author, FileChange, FilesChanged, NothingChanged, SaysoError, WriteIntended
from ...privacy.ignore import ignored_in
from ...privacy.repository import changed_since, head_of
from ..paths import real
from .changes import name_of, unified_diff
from .exemptions import ExemptionFindings, Exemptions, Installs
from .plan import MovePlan, MovePlanner
from .recording import Recording
from .recovery import clear_up_beside, recovered
from .saving import Origin, Recorder, RecordingSession, Snapshot, all_paths
from .steps import Steps
from .store import Store

_T = TypeVar("_T")


class History:
    def __init__(self, root: Path, folder: Path, limit: int) -> None:
        """`folder` is the session's own. `limit` is the most bytes to copy for one program."""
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
        """Of these files, which a tool is about to write, or else of the whole workspace."""

        def take() -> Snapshot:
            if paths is None:
                return Snapshot.of_workspace(recorder, self._exemptions(), self._given_up)
            # A write to a symlink may replace the link or go through it.
            names = self._names([*map(real, paths), *(real(p.parent) / p.name for p in paths)])
            files = [name for name in names if not name.startswith((*self._own,))]
            return Snapshot.of_files(recorder, files)

        return await doing("save the files first", take)

    async def diff(self, changes: Sequence[FileChange], *, shows_ignored: bool = False) -> str:
        """A unified diff of the net effect."""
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
        """How to take back changes, which are given oldest first. All that it needs is saved."""
        planner = MovePlanner(self.root, self.store, self.limit, (*known, *changes))

        def plan() -> MovePlan:
            made = planner.taking_back(changes, sets_aside=sets_aside)
            self.store.keep(state for step in made.steps for state in (step.before, step.after))
            return made

        return await doing("save the files that would be replaced, so none was", plan)

    async def carry_out(self, steps: Sequence[FileChange]) -> list[str]:
        """The files that had to be left, as something has come in their way."""
        after = " Each file is whole. `sayso undo` and `sayso restore` take it from there."
        return await doing(
            "put every file in place", Steps(self.root, self.store, steps).carry_out, after
        )

    async def clear_up(self, changes: Iterable[FileChange]) -> None:
        """Call it before a move that a kill cut short is taken up again."""
        await to_thread.run_sync(clear_up_beside, self.root, [change.path for change in changes])

    async def recover(
        self, intents: Sequence[WriteIntended], alive_at: float
    ) -> FilesChanged | NothingChanged:
        """The event that a killed recording would have ended with. `alive_at` is its last sign."""

        def find() -> list[FileChange]:
            paths = all_paths(self._exemptions()) if any(i.snapshot for i in intents) else ()
            changes = recovered(self.root, self.store, self.limit, intents, paths, alive_at)
            self.store.keep(state for change in changes for state in (change.before, change.after))
            return changes

        changes, last = await doing("find what was changed before sayso stopped", find), intents[-1]
        if not changes:
            return NothingChanged(last.recording)
        about = await self.diff(changes), last.recording, last.of_turn
        return FilesChanged(last.agent, last.call, (*changes,), *about, after_crash=True)

    def _exemptions(self) -> Exemptions:
        return Exemptions(self.root, self._own, self.findings)

    def _names(self, paths: Iterable[Path]) -> list[str]:
        return sorted({str(p.relative_to(self.root)) for p in paths if self.root in p.parents})


async def doing(what: str, work: Callable[[], _T], advice: str = "") -> _T:
    """Work in a thread, with trouble on the disk put into words."""
    try:
        return await to_thread.run_sync(work)
    except OSError as error:
        raise SaysoError(
            f"Could not {what}: {error}. Check the free space and the permissions there.{advice}"
        ) from error
