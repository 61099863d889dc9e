"""Carrying out a turn. The decisions are in `core.walk`; this is only the doing."""

from typing import Literal, assert_never

import anyio
import anyio.lowlevel

from ..core.closing import closing_events, loose_ends, unfinished_tools
from ..core.endings import Done, Failed, judge
from ..core.handoff import Brief, Handoff, within_budget
from ..core.state import Attempt, Turn
from ..core.walk import Inspect, Try, finish, next_step
from ..engines import Engine, engine_for
from ..events import (
    CandidateSkipped,
    Fallback,
    Progress,
    Prompt,
    RolledBack,
    TurnFinished,
    TurnOutcome,
)
from ..privacy import Redactor
from ..workspace.checkpoints import net
from .attempt import AttemptHost
from .check import run_first_check, run_turns_check
from .handoff import brief_for, redactor_for
from .private_reads import in_brief
from .services import Services
from .terms import terms_for


class TurnRunner:
    def __init__(self, services: Services, turn: Turn, prompt: Prompt) -> None:
        self._services = services
        self._commit = services.journal.commit
        self._turn = turn
        self._prompt = prompt
        self._engines: dict[str, Engine] = {}
        self._check_was_considered = False

    async def run(self) -> None:
        while True:
            await anyio.lowlevel.checkpoint()
            await self._services.heed_repository()
            match step := next_step(self._turn):
                case Inspect(agent):
                    settings = self._services.config.settings.agents[agent]
                    engine = engine_for(agent, settings, self._services.workspace.root)
                    self._engines[agent] = engine
                    await self._commit(await engine.inspect())
                case CandidateSkipped() | Fallback():
                    await self._commit(step)
                case Try() if not self._check_was_considered:  # It may bring in a new limit.
                    self._check_was_considered = True
                    await run_first_check(self._services, self._turn, self._prompt.check)
                case Try(leg):
                    await self._attempt(self._engines[leg.agent])
                case TurnFinished():
                    return await self._commit(*closing_events(self._turn, step))
                case _:
                    assert_never(step)

    async def _attempt(self, engine: Engine) -> None:
        services, turn = self._services, self._turn
        redactor = await redactor_for(services, turn) if turn.leaves_machine else None
        terms = await terms_for(services, turn, engine)
        brief = await self._brief(engine, redactor, terms.reach.copy)
        # A local tool loop needs no text for a preview, and a long history makes that one slow.
        needs_text = redactor or not engine.wants.own_loop
        handoff = engine.compose(brief) if needs_text else Handoff(brief, "", 0)
        grant = await services.gate.clear(turn, self._prompt.text, handoff, redactor, terms.reach)
        if grant is None:
            return

        attempt = turn.attempts[-1]
        services.journal.bus.publish(Progress(f"Waiting for {grant.agent}"))
        ending = await AttemptHost(services, turn, grant, terms, redactor).run(engine)
        await self._commit(*unfinished_tools(attempt))
        if turn.check and isinstance(ending, Done) and attempt.check is None:
            await run_turns_check(services, turn, turn.check.command, "after")
        # The next engine is told what was tried, though it never reached the workspace.
        changes = attempt.changes or (() if isinstance(ending, Failed) else attempt.held)
        files = [change.path for change in net(changes)]
        diff = await services.workspace.checkpoints.diff(changes) if files else ""
        await self._commit(judge(turn.route, grant.agent, ending, attempt.check, files, diff))
        await _roll_back(services, attempt)

    async def _brief(self, engine: Engine, redactor: Redactor | None, on_copy: bool) -> Brief:
        services, turn = self._services, self._turn
        own_loop, settings = engine.wants.own_loop, services.config.settings
        budget = None if own_loop else settings.agents[turn.leg.agent].handoff_bytes
        brief = await brief_for(services, turn, self._prompt.text, engine, on_copy)
        if redactor:
            return redactor.brief(brief, budget)
        await self._commit(*await in_brief(services, turn.leg.agent, brief))
        return brief if budget is None else within_budget(brief, budget)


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
            await _roll_back(services, turn.attempts[-1])
        await journal.commit(*closing_events(turn, finish(turn, outcome, message)))


async def _roll_back(services: Services, attempt: Attempt) -> None:
    if attempt.tried and attempt.changes and not attempt.rolled_back:
        with anyio.CancelScope(shield=True):
            result = await services.workspace.checkpoints.revert(attempt.changes)
            await services.journal.commit(
                RolledBack(attempt.leg.agent, result.restored, result.kept)
            )
