"""Carrying out a turn. The decisions are in `core.walk`; this is only the doing."""

from typing import Literal, assert_never

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from ..core.closing import closing_events, loose_ends
from ..core.consent import blocked, off_machine
from ..core.edits import Edit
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
    Prompt,
    RolledBack,
    SaysoError,
    TurnFinished,
    TurnOutcome,
    Warned,
)
from .attempt_loop import AttemptLoop
from .check import run_first_check
from .drafts import Drafts
from .services import Services
from .terms import inspect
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
                    if step.outcome != "done":
                        await _take_back_first_check(self._services, self._turn)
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
        end = await AttemptLoop(services, turn, grant, draft).run(self._shown_to_adviser)
        if attempt.is_consult:
            self._shown_to_adviser = draft.shown
        await services.workspace.shared.jobs.report()
        await self._commit(end)
        if not (isinstance(next_step(turn), TurnFinished) and edits_to_keep(turn)):
            await _roll_back(services, turn, attempt)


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
                await _roll_back(services, turn, turn.attempts[-1])
            except SaysoError as error:  # As on a full disk. `undo` or `restore` can try again.
                outcome, message = "error", str(error)
                if not (last := turn.worked[-1]).rolled_back:
                    await journal.commit(EditsKept(last.leg.agent))
        await journal.commit(*closing_events(turn, finish(turn, outcome, message)))


async def _roll_back(services: Services, turn: Turn, attempt: Attempt) -> None:
    if not attempt.tried or attempt.rolled_back or attempt.is_kept:
        return
    if attempt.has_opened_git and attempt.changes:
        # The old files would no longer fit the branch or its commits.
        await services.journal.commit(EditsKept(attempt.leg.agent))
    elif edit := services.journal.state.edits.find(turn.number, attempt.leg.agent, applied=True):
        await _take_back(services, edit)


async def _take_back(services: Services, edit: Edit) -> None:
    moved = await services.mover.move(edit, "rollback")
    await services.journal.commit(
        RolledBack(edit.agent, moved.files, moved.kept, moved.unattributed)
    )


async def _take_back_first_check(services: Services, turn: Turn) -> None:
    """What it wrote goes with the first attempt, and here no engine got to make one."""
    edits = [edit for edit in services.journal.state.edits.applied if edit.turn == turn.number]
    for edit in () if turn.worked else edits:
        await _take_back(services, edit)


async def _keep_edits(services: Services, turn: Turn) -> None:
    """They were rolled back if another engine was to start, as its question shows the files."""
    if attempt := edits_to_keep(turn):
        kept = EditsKept(agent := attempt.leg.agent)
        edit = services.journal.state.edits.find(turn.number, agent, applied=False)
        if edit and attempt.rolled_back and attempt.rolled_back.restored:
            moved = await services.mover.move(edit, "restore")
            kept = EditsKept(agent, moved.files, moved.kept)
        await services.journal.commit(kept)
