"""Finding out what a try has achieved, by running the check with and without its edits to tests."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Final, Literal

from anyio.to_thread import run_sync
from msgspec.structs import replace

from ...core.check.verdict import TryFindings, Verdict, verdict
from ...core.routing.walk import stall_limits
from ...events import CheckFinished, ControlEnded, FileChange
from ...tree import Stamp, stamp_of
from ...workspace.history.changes import net, path_of
from ...workspace.history.history import doing
from ..context import TurnContext
from ..egress.gate import Gate
from .check import CheckRun

_MAX_RUNS: Final = 3
_NOT_SHOWN: Final = "[It fails with what a cloud agent may not see, so no more is shown.]"


class Judge:
    def __init__(self, context: TurnContext, gate: Gate, is_hasty: Callable[[], bool]) -> None:
        self._context, self._turn, self._attempt = context, context.turn, context.turn.attempts[-1]
        self._gate = gate
        self._is_hasty, self._was_hasty = is_hasty, False
        self._checked: dict[str, Stamp | None] | None = None
        """Stamps of the attempt's files at the latest check. None if they changed during it."""
        self._judged: tuple[CheckFinished, Verdict] | None = None

    async def check(self, *, afresh: bool = False) -> CheckFinished | None:
        """The check on the files as they are. One that had to be stopped is not run `afresh`."""
        if self._turn.check is None:
            return None
        await self._context.workspace.shared.jobs.report()
        latest, is_hasty = self._attempt.check, self._is_hasty()
        if latest and latest.overrun == "busy" and self._was_hasty and not is_hasty:
            latest = None
        if latest and latest.exit_code is None:
            return latest
        if latest and not afresh and self._checked == await run_sync(self._stamps):
            return latest
        self._was_hasty = is_hasty
        for _ in range(_MAX_RUNS):
            run, before = self._run(is_hasty=is_hasty), await run_sync(self._stamps)
            latest, after = await run.after(), await run_sync(self._stamps)
            saved = {name for name in after if after[name] != before.get(name)}
            self._checked = None if saved - {change.path for change in run.changes} else after
            if self._checked is not None or not latest.passed:
                break
        return latest

    async def verdict(self) -> Verdict | None:
        """The verdict on the latest try, or None if the turn has no check. No engine may run."""
        if not ((before := self._turn.check) and (after := await self.check())):
            return None
        if self._judged and self._judged[0] is after:
            return self._judged[1]
        # With less than its first run had, a check can also pass: by skipping what it cannot reach.
        is_blind = self._turn.leaves_machine and self._context.has_opened
        if is_blind := is_blind or (not after.passed and await self._lacked_history()):
            told = _NOT_SHOWN if after.passed else after.output
            after = await self._trial("after", (), told=told) or after
        found = TryFindings(before, after, held_still=self._checked is not None)
        if after.passed and not before.passed:
            found = await self._examined(found, told="" if is_blind else None)
        self._judged, self._checked = (after, verdict(found)), await run_sync(self._stamps)
        return self._judged[1]

    def _run(self, *, is_hasty: bool) -> CheckRun:
        first, stall_s = self._turn.check, self._context.config.settings.check_stall_s
        assert first
        limits = stall_limits(first, stall_s, is_hasty=is_hasty)
        return CheckRun(self._context, self._gate, first.command, *limits)

    def _stamps(self) -> dict[str, Stamp | None]:
        root = self._context.workspace.root
        return {c.path: stamp_of(root / path_of(c.path)) for c in net(self._attempt.changes)}

    async def _lacked_history(self) -> bool:
        """Whether git's history, which the first run had, was hidden for a private file in it."""
        histories = self._context.workspace.shell.sandbox_rules.histories
        return not self._turn.attempts[0].off_machine and bool(await run_sync(histories))

    async def _examined(self, found: TryFindings, told: str | None) -> TryFindings:
        from .sorting import EditSorter

        workspace = self._context.workspace
        sorter = EditSorter(workspace, self._turn, found.before)
        edits = await doing("read the edits", sorter.edits)
        found = replace(
            found,
            has_changed_files=edits.has_work,
            test_edits=tuple(change.path for change in edits.to_tests),
            added_exits=edits.with_exits,
            altered_dependencies=tuple(sorted(workspace.history.findings.altered)),
        )
        if not (edits.has_work and edits.to_tests and edits.are_attributed):
            return found
        written = list[FileChange]()
        control = await self._trial("control", [*edits.to_tests, *edits.outputs], told, written)
        rewritten = await doing("read the edits", partial(sorter.tests_among, written))
        return replace(found, control=control, rewritten_tests=rewritten)

    async def _trial(
        self,
        phase: Literal["after", "control"],
        without: Sequence[FileChange],
        told: str | None,
        written: list[FileChange] | None = None,
    ) -> CheckFinished | None:
        """Run the check with the changes `without` taken back, and then take back what it wrote.

        With a text to be `told` in place of its output, it runs with all that its first run saw.
        None if the changes cannot be taken back, or put back.
        """
        context, agent = self._context, self._attempt.leg.agent
        if not (edit := context.journal.state.edits.find(self._turn.number, agent, applied=True)):
            return None
        run, result = self._run(is_hasty=False), None
        aside = await context.workspace.mover.move(edit, "control", without)
        try:
            result = None if aside.kept else await run.trial(phase, told)
        finally:
            seen = [change for change in run.changes if change.author != "unknown"]
            back = await context.workspace.mover.move(edit, "control", [*aside.steps, *seen])
            missing = tuple(step.path for step in aside.steps if step.path in back.kept)
            await context.journal.commit(ControlEnded(agent, missing))
        if written is not None:
            written += run.changes
        return None if missing else result
