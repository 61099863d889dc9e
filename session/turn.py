"""Carrying out a turn. The decisions are in `core.walk`; this is only the doing."""

from typing import Final, Literal, assert_never

import anyio
import anyio.lowlevel

from ..core.closing import closing_events, loose_ends, unfinished_tools
from ..core.endings import Done, judge
from ..core.handoff import Brief
from ..core.state import Attempt, Turn
from ..core.text import one_line
from ..core.walk import Inspect, Try, finish, next_step
from ..engines import Engine, engine_for
from ..events import (
    CandidateSkipped,
    Fallback,
    PermissionRequest,
    Progress,
    Prompt,
    RolledBack,
    SaysoError,
    TurnFinished,
    TurnOutcome,
    Warned,
)
from ..workspace.check import run_check
from ..workspace.checkpoints import net
from .asking import new_request_id
from .hosting import AttemptHost
from .services import Services

_CANNOT_RUN: Final = (126, 127)
"""The shell's codes for a command that is not executable, or not found."""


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
            match step := next_step(self._turn):
                case Inspect(agent):
                    settings = self._services.config.settings.agents[agent]
                    engine = self._engines[agent] = engine_for(agent, settings, self._services.root)
                    await self._commit(await engine.inspect())
                case CandidateSkipped() | Fallback():
                    await self._commit(step)
                case Try(leg):
                    await self._attempt(self._engines[leg.agent])
                case TurnFinished():
                    return await self._commit(*closing_events(self._turn, step))
                case _:
                    assert_never(step)

    async def _attempt(self, engine: Engine) -> None:
        services, turn = self._services, self._turn
        if not self._check_was_considered:
            self._check_was_considered = True
            if command := await self._choose_check():
                await self._check(command, "before")

        brief = Brief(
            prompt=self._prompt.text,
            history=tuple(services.journal.state.conversation),
            tried=tuple(tried for attempt in turn.attempts if (tried := attempt.tried)),
            check=turn.check,
        )
        handoff = engine.compose(brief)
        grant = await services.gate.clear(turn, handoff, reads_workspace=engine.reads_workspace)
        if grant is None:
            return

        attempt = turn.attempts[-1]
        services.journal.bus.publish(Progress(f"Waiting for {grant.agent}"))
        ending = await AttemptHost(services, turn).run(engine, grant)
        await self._commit(*unfinished_tools(attempt))
        if turn.check and isinstance(ending, Done):
            await self._check(turn.check.command, "after")
        files = [change.path for change in net(attempt.changes)]
        diff = await services.checkpoints.diff(attempt.changes) if files else ""
        await self._commit(judge(turn.route, grant.agent, ending, attempt.check, files, diff))
        await _roll_back(services, attempt)

    async def _choose_check(self) -> str | None:
        config, task = self._services.config, self._turn.route.signals.task
        if not task:
            return None
        if own := self._prompt.check or config.check_for(task):
            return own
        if not (suggested := config.suggested_check):
            return None
        request = PermissionRequest(
            request=new_request_id(), kind="check", agent=self._turn.leg.agent, subject=suggested
        )
        if await self._services.coordinator.ask_permission(request):
            return suggested
        await self._commit(Warned("The repository's check was not run, so nothing is verified."))
        return None

    async def _check(self, command: str, phase: Literal["before", "after"]) -> None:
        services = self._services
        services.journal.bus.publish(Progress("Running the check"))
        timeout_s = services.config.settings.check_timeout_s
        check = await run_check(command, services.root, phase, timeout_s, services.environ)
        await self._commit(check)
        if phase == "before" and check.exit_code in _CANNOT_RUN:
            raise SaysoError(f"The check cannot be run: {one_line(check.output, 300)}")


async def close_interrupted(
    services: Services, why: Literal["cancelled", "crashed"], outcome: TurnOutcome, message: str
) -> None:
    """Close the open turn, if there is one, without taking up any of its work again."""
    journal = services.journal
    if (turn := journal.state.turn) is None:
        return
    with anyio.CancelScope(shield=True):
        await journal.commit(*loose_ends(journal.state, why, message))
        if turn.attempts and journal.state.workspace == str(services.root):
            await _roll_back(services, turn.attempts[-1])
        await journal.commit(*closing_events(turn, finish(turn, outcome, message)))


async def _roll_back(services: Services, attempt: Attempt) -> None:
    if attempt.tried and attempt.changes and not attempt.rolled_back:
        with anyio.CancelScope(shield=True):
            result = await services.checkpoints.revert(attempt.changes)
            await services.journal.commit(
                RolledBack(attempt.leg.agent, result.restored, result.kept)
            )
