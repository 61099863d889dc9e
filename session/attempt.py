"""The session's side of one attempt: what an engine reports to, and asks of."""

import math
from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec.structs import replace

from ..agent.host import OpenCall, Servers
from ..core import grants
from ..core.consent import Grant
from ..core.endings import Declined, Ending, Failed
from ..core.failures import describe
from ..core.state import Turn
from ..core.tool_policy import Ask, AskEgress, ToolCall
from ..engines.base import Engine
from ..events import (
    CheckFinished,
    Delta,
    Event,
    FilesChanged,
    Progress,
    ThreadOpened,
    ToolFinished,
    UsageReported,
    Used,
)
from ..privacy import Redactor
from .check import run_turns_check
from .private_reads import in_event
from .services import Services
from .tool_calls import ToolCalls
from .tries import Tries


class AttemptHost:
    def __init__(self, services: Services, turn: Turn, redactor: Redactor | None) -> None:
        self.shell = services.workspace.shell
        self.off_machine = redactor is not None
        self.check_retries = services.config.settings.check_retries
        self._redactor = redactor
        self.root = services.workspace.root
        self.scratch = services.workspace.folder
        self.servers: Servers = services.mcp
        self._calls = ToolCalls(self)
        self._services = services
        self._journal = services.journal
        self._turn = turn
        self.agent = turn.leg.agent
        self._clock = anyio.CancelScope()
        self._asking = anyio.Lock()
        self._tries = Tries(services, turn)
        self._basis = ""

    @property
    def local_only(self) -> bool:
        return self._turn.route.policy.local_only

    async def run(self, engine: Engine, grant: Grant) -> Ending:
        self._basis = grant.handoff.brief.basis
        timeout_s = self._services.config.settings.agents[self.agent].timeout_s
        self._clock.deadline = anyio.current_time() + (timeout_s or math.inf)
        with self._clock:
            try:
                ending = await self._try(engine, grant)
                while await self.start_over(ending, 1):
                    ending = await self._try(engine, grant)
                return ending
            except Exception as error:
                return Failed(describe(error))
        return Declined("timed_out", f"It took longer than its timeout_s of {timeout_s:g}.")

    async def _try(self, engine: Engine, grant: Grant) -> Ending:
        async with aclosing(self._calls):
            return await engine.run(grant, self)

    def show(self, update: Delta | Progress) -> None:
        self._journal.bus.publish(update)

    async def record(self, *events: Event) -> None:
        stamped = (
            replace(event, basis=self._basis) if isinstance(event, ThreadOpened) else event
            for event in events
        )
        await self._journal.commit(*stamped, *await self._consequences(events))

    async def cost_unknown(self) -> None:
        policy, state = self._services.config.policy, self._journal.state
        if self.off_machine:
            await self._journal.commit(*grants.on_cost(policy, state, math.inf))

    async def _consequences(self, events: Sequence[Event]) -> list[Event]:
        policy, state = self._services.config.policy, self._journal.state
        if not self.off_machine:
            return [e for each in events for e in await in_event(self._services, each)]
        if any(isinstance(event, ToolFinished) for event in events):
            await self._learn_secrets()
        cost = sum(e.cost_usd or 0 for e in events if isinstance(e, UsageReported))
        return grants.on_cost(policy, state, cost) if cost else []

    async def _learn_secrets(self) -> None:
        """A private file may have been saved a moment before the result that quotes it."""
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(
                partial(self._services.workspace.secrets.refresh, history=True)
            )

    async def check(self) -> CheckFinished | None:
        if self._turn.check is None:
            return None
        with self._clock_stopped():
            check = await run_turns_check(
                self._services, self._turn, self._turn.check.command, "after"
            )
        if self._redactor is None:
            return check
        await self._learn_secrets()
        return self._redactor.check(check)

    async def start_over(self, ending: Ending, usual: int) -> bool:
        with self._clock_stopped():
            return await self._tries.start_over(ending, usual)

    def outgoing(self, used: Used) -> Used:
        return self._redactor.used(used) if self._redactor else used

    async def begin(self, call: ToolCall) -> OpenCall:
        return await self._calls.begin(call)

    async def ask(self, question: Ask | AskEgress) -> bool:
        async with self._asking:
            with self._clock_stopped():
                return await self._services.gate.clear_call(self._turn, question)

    async def sending(self, size: int, files: Sequence[str] = ()) -> None:
        await self._services.gate.clear_more(self._turn, size, files, self._redactor)

    @asynccontextmanager
    async def editing(
        self,
        call: str | None = None,
        paths: Sequence[Path] | None = None,
        command: str | None = None,
    ) -> AsyncGenerator[None]:
        """Log what changes inside the block, at `paths` or by `command`, as the agent's work."""
        checkpoints = self._services.workspace.checkpoints
        mark = await checkpoints.mark(paths, command)
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                if changes := await checkpoints.changes_since(mark):
                    diff = await checkpoints.diff(changes)
                    await self._journal.commit(FilesChanged(self.agent, call, changes, diff))
                await self._services.heed_repository()  # Before a rollback takes the file away.

    @contextmanager
    def _clock_stopped(self) -> Generator[None]:
        """The time that a person or the check takes is not the engine's."""
        time_left, self._clock.deadline = self._clock.deadline - anyio.current_time(), math.inf
        try:
            yield
        finally:
            self._clock.deadline = anyio.current_time() + time_left
