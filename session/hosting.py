"""The session's side of one attempt: what an engine reports to, and asks of."""

import math
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from ..core.consent import Grant
from ..core.endings import Declined, Ending, Failed
from ..core.state import Turn
from ..engines.base import Engine, Report
from ..events import Delta, FilesChanged, PermissionRequest, Progress, RequestKind
from .asking import new_request_id
from .failures import describe
from .services import Services


class AttemptHost:
    def __init__(self, services: Services, turn: Turn) -> None:
        self.root = services.root
        self.environ = services.environ
        self._services = services
        self._journal = services.journal
        self._turn = turn
        self._agent = turn.leg.agent
        self._clock = anyio.CancelScope()
        self._asking = anyio.Lock()

    async def run(self, engine: Engine, grant: Grant) -> Ending:
        timeout_s = self._services.config.settings.agents[self._agent].timeout_s
        self._clock.deadline = anyio.current_time() + (timeout_s or math.inf)
        with self._clock:
            try:
                return await engine.run(grant, self)
            except Exception as error:
                return Failed(describe(error))
        return Declined("timed_out", f"It took longer than its timeout_s of {timeout_s:g}.")

    def show(self, update: Delta | Progress) -> None:
        self._journal.bus.publish(update)

    async def record(self, *events: Report) -> None:
        await self._journal.commit(*events)

    async def permit(self, kind: RequestKind, subject: str, reason: str = "") -> bool:
        request = PermissionRequest(
            request=new_request_id(), kind=kind, agent=self._agent, subject=subject, reason=reason
        )
        async with self._asking:
            # The time that a person takes is not the engine's.
            time_left, self._clock.deadline = self._clock.deadline - anyio.current_time(), math.inf
            try:
                return await self._services.coordinator.ask_permission(request)
            finally:
                self._clock.deadline = anyio.current_time() + time_left

    async def sending(self, size: int, files: Sequence[str] = ()) -> None:
        await self._services.gate.clear_more(self._turn, size, files)

    @asynccontextmanager
    async def editing(
        self, call: str | None, paths: Sequence[Path] | None = None
    ) -> AsyncGenerator[None]:
        checkpoints = self._services.checkpoints
        mark = await checkpoints.mark(paths)
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                if changes := await checkpoints.changes_since(mark):
                    diff = await checkpoints.diff(changes)
                    await self._journal.commit(FilesChanged(self._agent, call, changes, diff))
