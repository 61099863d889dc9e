"""Keeping a team's archives up with the log. A required one has each egress beforehand."""

from collections.abc import Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, Final

import anyio
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync

from ... import events as ev
from ...config import Config, Home
from ...config.settings import ArchiveSettings
from ...core.limits import cited
from ...store.schema import LogError
from ..journal import Journal

if TYPE_CHECKING:
    from ...archive.push import Witness

_PATIENCE_S: Final = 10
_FAREWELL_S: Final = 3
_AFTER: Final = (ev.AttemptFinished, ev.TurnFinished, ev.ChatSent)


class UnwitnessedError(ev.SaysoError):
    pass


class Witnesses:
    def __init__(self, home: Home, journal: Journal, tasks: TaskGroup) -> None:
        self._home, self._journal, self._tasks = home, journal, tasks
        self._archives: Sequence[ArchiveSettings] = ()
        self._open: dict[str, Witness] = {}
        self._joined: set[str] = set()
        self._warned: set[str] = set()
        self._following: anyio.CancelScope | None = None
        self._why_required = ""

    def adopt(self, config: Config) -> None:
        self._archives = config.archives
        self._why_required = cited(config.policy, "required", lambda each: each.archive_required)
        if self._archives and self._following is None:
            self._following = anyio.CancelScope()
            self._tasks.start_soon(self._follow, self._following)

    async def require(self, seq: int | None = None) -> None:
        """Raises unless each required archive has the chain up to this event, or to its end."""
        for archive in (each for each in self._archives if each.required):
            witness = self._open.get(archive.dsn)
            if not (seq and witness and witness.has >= seq) and (
                problem := await self._push(archive)
            ):
                why = f"{problem} Nothing leaves without the archive. {self._why_required}"
                raise UnwitnessedError(why.strip())

    async def aclose(self) -> None:
        if self._following:
            self._following.cancel()
            with anyio.move_on_after(_FAREWELL_S), suppress(LogError):
                await self._push_all(with_backlog=True)
                for witness in self._open.values():
                    await run_sync(witness.wait_for_backlog, abandon_on_cancel=True)
            for witness in self._open.values():
                witness.close()

    async def _follow(self, scope: anyio.CancelScope) -> None:
        bus = self._journal.bus
        with scope, suppress(LogError):
            async with aclosing(bus.follow(bus.head, bus.head)) as updates:
                async for update in updates:
                    if isinstance(update, ev.Record) and isinstance(update.event, _AFTER):
                        await self._push_all(with_backlog=isinstance(update.event, ev.TurnFinished))

    async def _push_all(self, *, with_backlog: bool) -> None:
        state = self._journal.state
        if state.local_only and not state.last_egress:
            return
        for archive in self._archives:
            problem = await self._push(archive)
            if problem and problem not in self._warned:
                self._warned.add(problem)
                await self._journal.commit(ev.Warned(f"{problem} The log will follow later."))
            elif with_backlog and not (problem or state.local_only):
                self._open[archive.dsn].push_backlog()

    async def _push(self, archive: ArchiveSettings) -> str:
        """Push the log to one archive. Returns what went wrong, if anything did."""
        state, call = self._journal.state, partial(run_sync, abandon_on_cancel=True)
        try:
            with anyio.move_on_after(_PATIENCE_S):
                if archive.dsn not in self._open:
                    self._open.setdefault(archive.dsn, await call(self._new, archive.dsn))
                witness = self._open[archive.dsn]
                if archive.dsn not in self._joined:
                    destination = await call(witness.connect)
                    self._joined.add(archive.dsn)
                    await self._journal.commit(ev.ArchiveJoined(destination, archive.required))
                await call(
                    witness.push, state.last_egress if state.local_only else self._journal.bus.head
                )
                return ""
        except ev.SaysoError as error:
            if self._journal.halted:
                raise
            return str(error)
        return f"The archive did not answer within {_PATIENCE_S} s."

    def _new(self, dsn: str) -> "Witness":
        from ...archive.push import Witness

        return Witness(self._home, self._journal.path, dsn)
