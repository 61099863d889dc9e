"""How each part of an attempt has its writes recorded: watched where it can be, else compared."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path

import anyio

from ..core.tool_policy import ToolCall
from ..core.turn import Turn
from ..workspace.history.saving import Origin
from ..workspace.history.write import Observer
from .services import Services
from .writes import Asker, Writes


class AttemptWrites:
    def __init__(self, services: Services, turn: Turn, ask: Asker) -> None:
        self._services, self._turn, self._ask = services, turn, ask
        self.is_in_place = True
        self._program: Writes | None = None
        """That of the engine's own program, while it is watched."""

    def of_engine(self) -> AbstractAsyncContextManager[object]:
        return self._new(None).unwatched() if self.is_in_place else nullcontext()

    @asynccontextmanager
    async def of_program(self, *, asks_first: bool) -> AsyncGenerator[Observer | None]:
        is_watched = self.is_in_place and await self._services.workspace.shell.is_watched()
        if not self.is_in_place or (asks_first and not is_watched):
            yield None
            return
        async with self._new(None).of_program() as writes:
            self._program = writes if is_watched else None
            try:
                yield writes.observer
            finally:
                self._program = None

    @asynccontextmanager
    async def of_call(
        self, key: str, call: ToolCall, paths: Sequence[Path] | None
    ) -> AsyncGenerator[Writes | None]:
        """`paths` are those of a file tool. The block gets what to run a command with."""
        for path in (paths or ()) if self.is_in_place else ():
            await self._save_buffer(path)
        if program := call.runner == "engine" and self._program:
            try:
                yield None
            finally:
                await program.report(key)
        elif call.is_tracked or not self.is_in_place:
            yield None
        else:
            is_command = (call.runner, call.kind) == ("sayso", "execute")
            writes = self._new(key)
            async with writes.of_program() if is_command else writes.unwatched(paths):
                yield writes

    async def _save_buffer(self, path: Path) -> None:
        """As a change of its own, so that no rollback takes the person's unsaved text."""
        if (text := await self._services.buffers.unsaved(path)) is not None:
            with anyio.CancelScope(shield=True):
                async with self._new(None, "your editor").unwatched([path]):
                    await self._services.buffers.save(path, text)

    def _new(self, call: str | None, agent: str = "") -> Writes:
        origin = Origin(self._turn.number, agent or self._turn.leg.agent, call)
        return Writes(self._services, origin, self._ask)
