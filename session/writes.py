"""Recording what a call, the check or an engine's program writes, however that can be seen."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self, TypeAlias

import anyio
from anyio import from_thread
from anyio.lowlevel import current_token

from ..core.edits import JOB_CALL
from ..core.text import printable
from ..core.tool_policy import Ask
from ..events import Author, Event, FileChange, SaysoError, Warned
from ..workspace.history.history import doing
from ..workspace.history.recording import Recording
from ..workspace.history.saving import Origin
from ..workspace.history.snapshot import Snapshot
from .services import Services

Asker: TypeAlias = Callable[[Ask], Awaitable[object]]
"""Puts a question to the person, and returns a denial or None."""


class Writes:
    """One recording. It is the session as the recording's threads see it, too."""

    def __init__(self, services: Services, origin: Origin, ask: Asker) -> None:
        self._services, self._history = services, services.workspace.history
        self._origin, self._ask = origin, ask
        self._token, self._asking = current_token(), anyio.CancelScope()
        self._recorder = self._history.recorder(self, origin)
        self._snapshot: Snapshot | None = None
        self._is_job = False
        self.is_asking = False
        self.observer: Recording | None = None
        """What the program is to be watched by, if it can be watched."""

    @property
    def notes(self) -> Sequence[str]:
        return [f"[{refusal}]"] if (refusal := self._recorder.refusal) else []

    @property
    def changes(self) -> Sequence[FileChange]:
        return self._recorder.reported

    @asynccontextmanager
    async def of_program(self, author: Author = "agent") -> AsyncGenerator[Self]:
        await self._history.note_head(self._origin.turn)
        if await self._services.workspace.shell.is_watched():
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
        """What changes is the agent's if it is at `paths`, and else of unknown author."""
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
        """From here on it is a background job's, and outlasts its block until it is closed."""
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
                await self._services.journal.commit(Warned(printable(refusal)))

    async def _record(self, work: Callable[[], None]) -> None:
        with anyio.CancelScope(shield=True):
            await doing("record the changed files", work)
            await self._services.heed_limits()  # Before a rollback takes a new limit's file away.

    def commit(self, *events: Event) -> None:
        from_thread.run(self._services.journal.commit, *events, token=self._token)

    def may_go_unsaved(self, what: str, why: str) -> bool:
        return from_thread.run(self._may_go_unsaved, what, why, token=self._token)

    def withdraw(self) -> None:
        self._asking.cancel()

    async def _may_go_unsaved(self, what: str, why: str) -> bool:
        turn, self.is_asking = self._services.journal.state.turn, True
        try:
            with self._asking, suppress(SaysoError):
                is_open = turn is not None and turn.number == self._origin.turn
                return is_open and await self._ask(Ask("write", what, why)) is None
            return False
        finally:
            self.is_asking = False
