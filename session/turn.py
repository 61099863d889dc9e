"""Carrying out a turn. The decisions are in `core.walk`; this is only the doing."""

from typing import Literal, assert_never

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from ..core.closing import closing_events, loose_ends, unfinished_tools
from ..core.consent import Grant, Reach, blocked, off_machine
from ..core.endings import Done, Ending, Failed, judge, judge_advice
from ..core.handoff import Excerpt
from ..core.tries import edits_to_keep
from ..core.turn import Attempt, Turn
from ..core.walk import Inspect, Try, finish, next_step
from ..engines import Engine, engine_for
from ..events import (
    AgentInspected,
    CandidateSkipped,
    EditsKept,
    Fallback,
    Progress,
    Prompt,
    RolledBack,
    SaysoError,
    TurnFinished,
    TurnOutcome,
    Warned,
)
from ..workspace.changes import net
from .attempt import AttemptHost
from .check import run_first_check, run_turns_check
from .drafts import Draft, Drafts
from .services import Services
from .terms import Terms, inspect
from .witnesses import UnwitnessedError


class TurnRunner:
    def __init__(self, services: Services, turn: Turn, prompt: Prompt) -> None:
        self._services = services
        self._commit = services.journal.commit
        self._turn = turn
        self._prompt = prompt
        self._engines: dict[str, Engine] = {}
        self._check_was_considered = False
        self._notices: list[str] = []
        self._shown_to_adviser: tuple[Excerpt, ...] = ()

    async def run(self) -> None:
        while True:
            await anyio.lowlevel.checkpoint()
            await self._services.heed_limits()
            match step := next_step(self._turn):
                case Inspect(agent):
                    await self._commit(await self._inspect(agent))
                case CandidateSkipped() | Fallback():
                    await self._commit(step)
                case Try() if not self._check_was_considered:  # It may bring in a new limit.
                    self._check_was_considered = True
                    await run_first_check(self._services, self._turn, self._prompt.check)
                case Try(leg):
                    await self._attempt(self._engines[leg.agent])
                case TurnFinished():
                    await _keep_edits(self._services, self._turn)
                    return await self._commit(*closing_events(self._turn, step))
                case _:
                    assert_never(step)

    async def _inspect(self, agent: str) -> AgentInspected:
        services, policy = self._services, self._turn.route.policy
        settings = services.config.settings.agents[agent]
        engine = self._engines[agent] = engine_for(agent, settings, services.workspace.root)
        found = await inspect(engine, settings, policy, services.workspace.shell.is_sandboxed)
        if off_machine(policy, agent, found) and not blocked(policy, agent, found):
            try:  # Nobody is asked about what could not be sent anyway.
                await services.witnesses.require()
            except UnwitnessedError as error:
                return replace(found, unwitnessed=True, detail=str(error))
        return found

    async def _attempt(self, engine: Engine) -> None:
        services, turn = self._services, self._turn
        drafts = Drafts(services, turn, self._prompt, engine)
        if not (cleared := await services.gate.clear(turn, self._prompt.text, drafts)):
            return

        (grant, draft), attempt = cleared, turn.attempts[-1]
        if notices := [each for each in draft.notices if each not in self._notices]:
            self._notices += notices
            await self._commit(*map(Warned, notices))
        ending = await self._work(grant, draft)
        await self._commit(*unfinished_tools(attempt))
        if attempt.is_consult:
            self._shown_to_adviser = draft.shown
            await self._commit(judge_advice(grant.agent, ending, attempt.reply))
            return
        if turn.check and isinstance(ending, Done) and attempt.check is None:
            await run_turns_check(services, turn, turn.check.command, "after")
        # The next engine is told what was tried, though it never reached the workspace.
        changes = attempt.changes or (() if isinstance(ending, Failed) else attempt.held)
        files = [change.path for change in net(changes)]
        diff = await services.workspace.checkpoints.diff(changes) if files else ""
        await self._commit(judge(turn.route, grant.agent, ending, attempt.check, files, diff))
        if not (isinstance(next_step(turn), TurnFinished) and edits_to_keep(turn)):
            await _roll_back(services, attempt)

    async def _work(self, grant: Grant, draft: Draft) -> Ending:
        services, turn = self._services, self._turn
        if draft.leg.via == "advice" and turn.is_failing and not grant.off_machine:
            host = AttemptHost(services, turn, grant, Terms(Reach()), None)
            if await host.try_patch(self._shown_to_adviser):
                return Done()
        services.journal.bus.publish(Progress(f"Waiting for {grant.agent}"))
        with services.workspace.keeping_back(draft.unticked, draft.edited_out):
            host = AttemptHost(services, turn, grant, draft.terms, draft.redactor)
            return await host.run(draft.engine)


async def close_interrupted(
    services: Services, why: Literal["cancelled", "crashed"], outcome: TurnOutcome, message: str
) -> None:
    """Close the open turn, if there is one, without taking up any of its work again."""
    journal = services.journal
    if (turn := journal.state.turn) is None:
        return
    with anyio.CancelScope(shield=True):
        await journal.commit(*loose_ends(journal.state, why, message))
        if turn.attempts and journal.state.workspace == str(services.workspace.root):
            try:
                await _keep_edits(services, turn)
                await _roll_back(services, turn.attempts[-1])
            except SaysoError as error:  # As on a full disk. `undo` or `restore` can try again.
                outcome, message = "error", str(error)
                if not (last := turn.worked[-1]).rolled_back:
                    await journal.commit(EditsKept(last.leg.agent))
        await journal.commit(*closing_events(turn, finish(turn, outcome, message)))


async def _roll_back(services: Services, attempt: Attempt) -> None:
    if not (attempt.tried and attempt.changes) or attempt.rolled_back or attempt.is_kept:
        return
    if attempt.has_opened_git:  # The old files would no longer fit the branch or its commits.
        await services.journal.commit(EditsKept(attempt.leg.agent))
        return
    with anyio.CancelScope(shield=True):
        result = await services.workspace.checkpoints.revert(attempt.changes)
        await services.journal.commit(RolledBack(attempt.leg.agent, result.restored, result.kept))


async def _keep_edits(services: Services, turn: Turn) -> None:
    """They were rolled back if another engine was to start, as its question shows the files."""
    if attempt := edits_to_keep(turn):
        with anyio.CancelScope(shield=True):
            kept = EditsKept(attempt.leg.agent)
            if attempt.rolled_back:
                result = await services.workspace.checkpoints.reapply(attempt.changes)
                kept = EditsKept(attempt.leg.agent, result.restored, result.kept)
            await services.journal.commit(kept)
