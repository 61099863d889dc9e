"""Recording what a call, the check or an engine's program writes: watched, or else compared."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import Self, TypeAlias

import anyio
from anyio import from_thread
from anyio.lowlevel import current_token

from ...core.consent.tool_policy import Ask, ToolCall
from ...core.text import printable
from ...events import Author, Event, FileChange, SaysoError, Warned
from ...events.values import JOB_CALL
from ...workspace.history.history import doing
from ...workspace.history.recording import Recording
from ...workspace.history.saving import Origin, Snapshot
from ...workspace.history.writes import Observer
from ..context import TurnContext
from ..editor import Buffers

Asker: TypeAlias = Callable[[Ask], Awaitable[object]]
"""Puts a question to the person, and returns a denial or None."""


class Writes:
    """One recording of writes. Its threads reach the session through this object too."""

    def __init__(self, context: TurnContext, origin: Origin, ask: Asker) -> None:
        self._context, self._history = context, context.workspace.history
        self._origin, self._ask = origin, ask
        self._token, self._asking = current_token(), anyio.CancelScope()
        self._recorder = self._history.recorder(self, origin)
        self._snapshot: Snapshot | None = None
        self._is_job = False
        self.is_asking = False
        self.observer: Recording | None = None
        """The recording that the watcher reports to, if the program can be watched."""

    @property
    def notes(self) -> Sequence[str]:
        return [f"[{refusal}]"] if (refusal := self._recorder.refusal) else []

    @property
    def changes(self) -> Sequence[FileChange]:
        return self._recorder.reported

    @asynccontextmanager
    async def of_program(self, author: Author = "agent") -> AsyncGenerator[Self]:
        await self._history.note_head(self._origin.turn)
        if await self._context.workspace.shell.is_watched():
            self.observer = self._history.watching(self._recorder, author)
        else:
            self._snapshot = await self._history.snapshot(self._recorder)
        try:
            yield self
        finally:
            if not self._is_job:
                await self.close()

    @asynccontextmanager
    async def unwatched(self, paths: Sequence[Path] | None = None) -> AsyncGenerator[Self]:
        """Record by comparison. A change at `paths` is the agent's, any other is nobody's."""
        await self._history.note_head(self._origin.turn)
        self._snapshot = await self._history.snapshot(self._recorder, paths)
        try:
            yield self
        finally:
            await self.close()

    async def report(self, call: str | None = None) -> None:
        """Log what a watched program has changed so far."""
        if observer := self.observer:
            await self._record(lambda: observer.report(call))

    async def become_job(self) -> None:
        """Go on recording for a background job, past the end of the block, until `close`."""
        await (self.report() if self.observer else self.close())
        if self.observer:
            self.observer.author = "job"
        else:
            self._recorder = self._history.recorder(self, self._origin._replace(call=JOB_CALL))
            self._snapshot = await self._history.snapshot(self._recorder)
        self._is_job = True

    async def close(self) -> None:
        recording, self.observer, self._snapshot = self.observer or self._snapshot, None, None
        if recording:
            await self._record(recording.close)
            if refusal := self._recorder.refusal:
                await self._context.journal.commit(Warned(printable(refusal)))

    async def _record(self, work: Callable[[], None]) -> None:
        with anyio.CancelScope(shield=True):
            await doing("record the changed files", work)
            await (
                self._context.live_config.heed_limits()
            )  # Before a rollback takes a new limit's file away.

    def commit(self, *events: Event) -> None:
        from_thread.run(self._context.journal.commit, *events, token=self._token)

    def may_go_unsaved(self, what: str, why: str) -> bool:
        return from_thread.run(self._may_go_unsaved, what, why, token=self._token)

    def withdraw(self) -> None:
        self._asking.cancel()

    async def _may_go_unsaved(self, what: str, why: str) -> bool:
        turn, self.is_asking = self._context.journal.state.turn, True
        try:
            with self._asking, suppress(SaysoError):
                is_open = turn is not None and turn.number == self._origin.turn
                return is_open and await self._ask(Ask("write", what, why)) is None
            return False
        finally:
            self.is_asking = False


class AttemptWrites:
    def __init__(self, context: TurnContext, buffers: Buffers, ask: Asker) -> None:
        self._buffers = buffers
        self._context, self._turn, self._ask = context, context.turn, ask
        self.is_in_place = True
        self._program: Writes | None = None
        """The recording of the engine's own program, while that is watched."""

    def of_engine(self) -> AbstractAsyncContextManager[object]:
        return self._new(None).unwatched() if self.is_in_place else nullcontext()

    @asynccontextmanager
    async def of_program(self, *, asks_first: bool) -> AsyncGenerator[Observer | None]:
        is_watched = self.is_in_place and await self._context.workspace.shell.is_watched()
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
        """Record one call's writes. A file tool gives `paths`; a command runs with the result."""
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
        """Save an editor's unsaved text as a change of its own, which no rollback takes."""
        if (text := await self._buffers.unsaved(path)) is not None:
            with anyio.CancelScope(shield=True):
                async with self._new(None, "your editor").unwatched([path]):
                    await self._buffers.save(path, text)

    def _new(self, call: str | None, agent: str = "") -> Writes:
        origin = Origin(self._turn.number, agent or self._turn.leg.agent, call)
        return Writes(self._context, origin, self._ask)
