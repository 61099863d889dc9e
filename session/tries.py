"""Fresh tries within one attempt: judging each by the check, and taking a miss back."""

import anyio

from ..core import tries
from ..core.endings import Done, Ending
from ..core.turn import Attempt, Turn
from ..events import TryRolledBack
from ..workspace.changes import net
from .check import run_turns_check
from .services import Services


class Tries:
    def __init__(self, services: Services, turn: Turn) -> None:
        self._services, self._turn = services, turn
        self._is_settled = False

    async def start_over(self, ending: Ending, usual: int) -> bool:
        """Roll the running try back, unless it has won or is the last."""
        attempt, limit = self._turn.attempts[-1], tries.allowed(self._turn, usual)
        if self._is_settled or limit == 1 or not tries.may_go_better(ending):
            return False
        miss = await self._miss(attempt, ending)
        if not miss or attempt.misses + 1 >= limit or attempt.has_opened_git:
            self._is_settled = True
            return False
        await self._take_back(attempt, miss)
        return not self._is_settled

    async def keep_patch(self) -> bool:
        """Whether an adviser's patch has won. If not, it is rolled back as a try is."""
        attempt = self._turn.attempts[-1]
        if miss := await self._miss(attempt, Done()):
            await self._take_back(attempt, miss)
        return not miss

    async def _take_back(self, attempt: Attempt, miss: str) -> None:
        with anyio.CancelScope(shield=True):
            result = await self._services.workspace.checkpoints.revert(attempt.changes)
            await self._services.journal.commit(
                TryRolledBack(
                    attempt.leg.agent, attempt.misses + 1, miss, result.restored, result.kept
                )
            )
            self._is_settled = bool(result.kept)  # What is left of this try would spoil the next.

    async def _miss(self, attempt: Attempt, ending: Ending) -> str:
        """Why the try has not won, if it has not."""
        services, turn = self._services, self._turn
        assert turn.check
        if not isinstance(ending, Done):
            return "it was stuck"
        if not (attempt.changes or attempt.check or turn.check.passed):
            return "it changed nothing"
        command = turn.check.command
        if not (attempt.check or await run_turns_check(services, turn, command, "after")).passed:
            return "the check fails"
        tests = [change for change in net(attempt.changes) if tries.could_cheat(change, command)]
        if turn.check.passed or not tests:
            return ""
        await services.workspace.checkpoints.revert(tests)
        try:
            check = await run_turns_check(services, turn, command, "after")
        finally:
            with anyio.CancelScope(shield=True):
                await services.workspace.checkpoints.reapply(tests)
        return "" if check.passed else "the check passes only with its changes to the tests"
