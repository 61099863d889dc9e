"""Finding out what a try has achieved, by running the check with and without its edits to tests."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from ..core.tries import stall_limits
from ..core.turn import Turn
from ..core.verdict import Findings, Verdict, verdict
from ..events import CheckFinished, ControlEnded, FileChange, FileState
from ..tree import listing, name_in, parent_of
from ..workspace.history.changes import net, path_of, text_of
from .check import CheckRun
from .services import Services


class Judge:
    def __init__(self, services: Services, turn: Turn, is_hasty: Callable[[], bool]) -> None:
        self._services, self._turn, self._attempt = services, turn, turn.attempts[-1]
        self._is_hasty, self._was_hasty = is_hasty, False
        self._judged: tuple[CheckFinished, Verdict] | None = None

    async def check(self, *, afresh: bool = False) -> CheckFinished | None:
        """The check on the files as they are. One that had to be stopped is not run `afresh`."""
        if self._turn.check is None:
            return None
        latest, is_hasty = self._attempt.check, self._is_hasty()
        if latest and latest.overrun == "busy" and self._was_hasty and not is_hasty:
            latest = None
        if latest and not (afresh and latest.exit_code is not None):
            return latest
        self._was_hasty = is_hasty
        return await self._run(is_hasty=is_hasty).after()

    async def verdict(self) -> Verdict | None:
        """None if the turn has no check."""
        if not (self._turn.check and (after := await self.check())):
            return None
        if not (self._judged and self._judged[0] is after):
            self._judged = after, verdict(await self._findings(self._turn.check, after))
        return self._judged[1]

    def _run(self, *, is_hasty: bool) -> CheckRun:
        first, stall_s = self._turn.check, self._services.config.settings.check_stall_s
        assert first
        limits = stall_limits(first, stall_s, is_hasty=is_hasty)
        return CheckRun(self._services, self._turn, first.command, *limits)

    async def _findings(self, before: CheckFinished, after: CheckFinished) -> Findings:
        changes = net(self._attempt.changes)
        found = Findings(before, after, bool(changes))
        if before.passed or not (after.passed and changes):
            return found
        from ..workspace.history.history import doing

        edits, exits = await doing("read the edits", lambda: self._read(before, changes))
        unknown = {change.path for change in self._attempt.changes if change.author == "unknown"}
        names = tuple(edit.path for edit in edits)
        control = await self._control(edits) if edits and unknown.isdisjoint(names) else None
        return replace(found, test_edits=names, control=control, added_exits=exits)

    def _read(
        self, before: CheckFinished, changes: Sequence[FileChange]
    ) -> tuple[list[FileChange], tuple[str, ...]]:
        """The parts of the changes that are edits to tests, and the files that gained an exit."""
        from ..core import yardstick

        history = self._services.workspace.history
        edits, exits = list[FileChange](), list[str]()
        for change in changes:
            check = yardstick.Check(before.command, before.output, frozenset(self._beside(change)))
            old, new = (text_of(state, history.store) for state in (change.before, change.after))
            if (change.before and old is None) or (change.after and new is None):
                is_test = yardstick.is_test_file_or_setting(change.path, bool(change.before), check)
                edits += [change] if is_test else []
                continue
            bare = yardstick.without_test_edits(change.path, old, new, check)
            if bare == old and (bare != new or old is None):
                edits += [change] if bare != new else []
            elif bare != new and bare is not None and change.after:
                state = FileState(history.store.save(bare), change.after.mode, size=len(bare))
                edits.append(replace(change, before=state))
            exits += [change.path] if yardstick.adds_an_exit(old, bare) else []
        return edits, tuple(exits)

    def _beside(self, change: FileChange) -> Iterator[str]:
        path = path_of(change.path)
        for folder in {"", parent_of(path)}:
            with suppress(OSError):
                yield from map(name_in, listing(self._services.workspace.root, folder))

    async def _control(self, test_edits: Sequence[FileChange]) -> CheckFinished | None:
        """The check with these taken back. None if they cannot be, or cannot be put back after."""
        services, agent = self._services, self._attempt.leg.agent
        if not (edit := services.journal.state.edits.find(self._turn.number, agent, applied=True)):
            return None
        run, control = self._run(is_hasty=False), None
        aside = await services.mover.move(edit, "control", test_edits)
        try:
            control = None if aside.kept else await run.control()
        finally:
            back = await services.mover.move(edit, "control", [*aside.steps, *run.changes])
            missing = tuple(step.path for step in aside.steps if step.path in back.kept)
            await services.journal.commit(ControlEnded(agent, missing))
        return None if missing else control
