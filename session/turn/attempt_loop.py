"""The one owner of an attempt: it runs each try, has it judged, and takes a miss back."""

from collections.abc import Sequence
from typing import Final

from ...core.consent.egress import Grant
from ...core.handoff.brief import Excerpt
from ...core.routing import walk
from ...core.routing.endings import Done, Ending, Failed, judge, judge_advice, unfinished_tools
from ...engines.base import Worker
from ...events import AttemptFinished, FileChange, Progress, TryRolledBack
from ...workspace.history.changes import net
from ..context import TurnContext
from ..egress.drafts import Draft
from ..egress.gate import Gate
from .copy import merge
from .host import AttemptHost, AttemptInputs
from .judge import Judge

_SECOND_LOOKS: Final = 2


class AttemptLoop:
    def __init__(
        self, context: TurnContext, gate: Gate, inputs: AttemptInputs, grant: Grant, draft: Draft
    ) -> None:
        self._context, self._turn, self._attempt = context, context.turn, context.turn.attempts[-1]
        self._grant, self._draft = grant, draft
        self._judge = Judge(context, gate, self._has_tries_left)
        self._host = AttemptHost(context, gate, inputs, grant, draft, self._judge)
        self._worker: Worker | None = None
        self._cut_short: dict[object, Sequence[FileChange]] = {}
        """The edits of tries whose check was stopped early, keyed by the resulting content."""

    async def run(self, shown_to_adviser: Sequence[Excerpt]) -> AttemptFinished:
        context, attempt, draft = self._context, self._attempt, self._draft
        with context.workspace.keeping_back(draft.unticked, draft.edited_out):
            ending = await self._host.timed(lambda: self._tries(shown_to_adviser))
        self._worker = None
        await context.journal.commit(*unfinished_tools(attempt))
        if attempt.is_consult:
            return judge_advice(attempt.leg.agent, ending, attempt.reply)
        ending = await self._with_second_looks(ending)
        verdict = await self._judge.verdict() if isinstance(ending, Done) else None
        # The next engine is told what was tried, though it never reached the workspace.
        changes = attempt.changes or (() if isinstance(ending, Failed) else attempt.held)
        files = [change.path for change in net(changes)]
        diff = await context.workspace.history.diff(changes) if files else ""
        return judge(self._turn.route, attempt.leg.agent, ending, verdict, files, diff)

    async def _tries(self, shown_to_adviser: Sequence[Excerpt]) -> Ending:
        """Run tries until one wins or none is left. An adviser's patch is the first."""
        host, turn = self._host, self._turn
        is_advised = turn.leg.via == "advice" and turn.is_failing and not host.off_machine
        is_patch = is_advised and await host.apply_patch(shown_to_adviser)
        async with self._draft.engine.working(self._grant, host) as worker:
            self._worker = worker
            while True:
                if not is_patch:
                    host.show(Progress(f"Waiting for {host.agent}"))
                ending = Done() if is_patch else await host.run_try(worker)
                if not is_patch and walk.is_last(turn, worker.usual_tries, ending):
                    return ending
                with host.clock_stopped():
                    if not ((miss := await self._miss(ending)) and await self._take_back(miss)):
                        return ending
                is_patch = False

    async def _with_second_looks(self, ending: Ending) -> Ending:
        """If no try has won, check again those whose check was stopped: it may have been slow."""
        for changes in [*self._cut_short.values()][:_SECOND_LOOKS]:
            if isinstance(ending, Failed) or self._attempt.has_opened_git:
                break
            if not ((miss := await self._miss(ending)) and await self._take_back(miss)):
                break
            await merge(self._context, changes)
            ending = Done()
        return ending

    def _has_tries_left(self) -> bool:
        return bool(self._worker and not walk.is_last(self._turn, self._worker.usual_tries))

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
            return verdict.doubt if verdict.is_bent else ""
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
