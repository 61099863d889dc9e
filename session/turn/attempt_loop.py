"""The one owner of an attempt: it runs each try, has it judged, and takes a miss back."""

from collections.abc import Sequence
from typing import Final

import anyio.lowlevel

from ...core.consent.egress import Grant
from ...core.handoff.brief import Excerpt
from ...core.handoff.rounds import MAX_ROUNDS, without_asks
from ...core.routing import walk
from ...core.routing.endings import (
    Declined,
    Done,
    Ending,
    Failed,
    judge,
    judge_advice,
    unfinished_tools,
)
from ...engines.base import Worker
from ...events import AttemptFinished, FileChange, Progress, Tried, TryRolledBack
from ...workspace.history.changes import net
from ..context import TurnContext
from ..egress.drafts import Draft
from ..egress.gate import Gate
from .copy import merge
from .early_consult import EarlyConsult
from .host import AttemptHost, AttemptInputs
from .judge import Judge

_SECOND_LOOKS: Final = 2
_ADVICE_CHOSEN: Final = Declined("stuck", "Its tries were stopped, since you chose advice.")


class AttemptLoop:
    def __init__(
        self,
        context: TurnContext,
        gate: Gate,
        inputs: AttemptInputs,
        grant: Grant,
        draft: Draft,
        early: EarlyConsult,
    ) -> None:
        self._context, self._turn, self._attempt = context, context.turn, context.turn.attempts[-1]
        self._grant, self._draft, self._early = grant, draft, early
        self._judge = Judge(context, gate, self._has_tries_left)
        self._host = AttemptHost(context, gate, inputs, grant, draft, self._judge)
        self._worker: Worker | None = None
        self._cut_short: dict[object, Sequence[FileChange]] = {}
        """The edits of tries whose check was stopped early, keyed by the resulting content."""

    async def run(self, shown_to_adviser: Sequence[Excerpt]) -> AttemptFinished:
        context, attempt, draft = self._context, self._attempt, self._draft
        with (
            context.workspace.narrowed(attempt.leg.agent, draft.only),
            context.workspace.keeping_back(draft.unticked, draft.edited_out),
        ):
            ending = await self._host.timed(lambda: self._tries(shown_to_adviser))
        self._worker = None
        await context.journal.commit(*unfinished_tools(attempt))
        if attempt.is_consult:
            may_ask = attempt.leg.round < MAX_ROUNDS
            reply = attempt.reply if may_ask else without_asks(attempt.reply)
            return judge_advice(attempt.leg.agent, ending, reply)
        ending = await self._with_second_looks(ending)
        verdict = await self._judge.verdict() if isinstance(ending, Done) else None
        # The next engine is told what was tried, though it never reached the workspace.
        changes = attempt.changes or (() if isinstance(ending, Failed) else attempt.held)
        files = [change.path for change in net(changes)]
        diff = await context.workspace.history.diff(changes) if files else ""
        if not files and verdict and not verdict.passed:
            files, diff = next(
                ((m.files, m.diff) for m in self._host.misses[::-1] if m.files), ((), "")
            )
        return judge(self._turn.route, attempt.leg.agent, ending, verdict, files, diff)

    async def _tries(self, shown_to_adviser: Sequence[Excerpt]) -> Ending:
        """Run tries until one wins or none is left. An adviser's patch is the first."""
        host, turn, draft = self._host, self._turn, self._draft
        if draft.is_kept_to_view and (draft.only or draft.unticked):
            with host.clock_stopped():
                await self._context.workspace.clear_leftovers()
        is_advised = turn.leg.via == "advice" and turn.is_failing and not host.off_machine
        is_patch = is_advised and await host.apply_patch(shown_to_adviser)
        async with draft.engine.working(self._grant, host) as worker:
            self._worker = worker
            while True:
                ending = Done() if is_patch else await self._try(worker)
                is_last = not is_patch and walk.is_last_try(turn, worker.usual_tries, ending)
                if is_last or ending is _ADVICE_CHOSEN or draft.engine.traits.is_live:
                    return ending
                with host.clock_stopped():
                    if not (miss := await self._miss(ending)):
                        return ending
                    missed = await self._as_told(miss)
                    if not await self._take_back(miss):
                        return ending
                    host.misses.append(missed)
                    await self._early.after_miss(missed)
                is_patch = False

    async def _try(self, worker: Worker) -> Ending:
        with self._early.until_approved():
            await anyio.lowlevel.checkpoint_if_cancelled()
            self._host.show(Progress(f"Waiting for {self._host.agent}"))
            return await self._host.run_try(worker)
        return _ADVICE_CHOSEN

    async def _as_told(self, miss: str) -> Tried:
        """The latest try, as a later one or an adviser hears of it."""
        changes = self._attempt.changes
        return Tried(
            self._host.agent,
            "check_failed" if changes else "no_change",
            f"That try was taken back, since {miss}.",
            diff=await self._context.workspace.history.diff(changes) if changes else "",
            files=tuple(change.path for change in net(changes)),
        )

    async def _with_second_looks(self, ending: Ending) -> Ending:
        """If no try has won, check again those whose check was stopped: it may have been slow."""
        for changes in [*self._cut_short.values()][:_SECOND_LOOKS]:
            if isinstance(ending, Failed) or self._attempt.has_opened_git or self._early.approved:
                break
            if not ((miss := await self._miss(ending)) and await self._take_back(miss)):
                break
            await merge(self._context, changes)
            ending = Done()
        return ending

    @property
    def _retries_a_bent_pass(self) -> bool:
        """A long try's pass stands, unverified, unless the user has asked for more tries."""
        route = self._turn.route
        is_set = (route.rule and route.rule.tries) or route.policy.tries
        return bool(is_set or not (self._worker and self._worker.has_long_tries))

    def _has_tries_left(self) -> bool:
        return bool(self._worker and not walk.is_last_try(self._turn, self._worker.usual_tries))

    async def _miss(self, ending: Ending) -> str:
        """Why the try has not won, if it has not."""
        attempt = self._attempt
        if not isinstance(ending, Done):
            return "it was stuck"
        if self._turn.is_failing and not (attempt.changes or attempt.check):
            return "it changed nothing"
        verdict = await self._judge.verdict()
        assert verdict, "only a check gives an attempt more than one try"
        if verdict.passed:
            return verdict.doubt if verdict.is_bent and self._retries_a_bent_pass else ""
        if not (attempt.check and attempt.check.overrun):
            return "the check fails"
        if attempt.check.overrun == "busy" and self._has_tries_left():
            result = (*((c.path, c.after and c.after.blob) for c in net(attempt.changes)),)
            self._cut_short[result] = attempt.changes
        return "the check had to be stopped"

    async def _take_back(self, miss: str) -> bool:
        """Roll a try back. False if anything is left, which would spoil the next try."""
        attempt, context = self._attempt, self._context
        edit = context.journal.state.edits.find(self._turn.number, attempt.leg.agent, applied=True)
        moved = await context.workspace.mover.move(edit, "try")
        about = attempt.leg.agent, attempt.misses + 1, miss
        await context.journal.commit(
            TryRolledBack(*about, moved.files, moved.kept, moved.unattributed)
        )
        return not (moved.kept or attempt.changes)
