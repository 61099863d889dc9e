"""One run of a command, as the watcher sees it: what is denied, and the ports opened for it."""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress

import anyio
from anyio import from_thread
from anyio.lowlevel import current_token

from ..events import SaysoError
from ..workspace.process import Child
from .denials import Denials
from .openings import Openings
from .ports import Bridges
from .supervisor import Recorded
from .syscalls import Connect


class CommandWatch:
    def __init__(
        self, openings: Openings | None, writes: Recorded | None, notes: list[str] | None = None
    ) -> None:
        self.writes, self.notes = writes, [] if notes is None else notes
        self._openings, self._bridges, self._token = openings, Bridges(), current_token()
        self.denials = Denials(self._open_port, self._bridges)
        self._asking, self._is_over = anyio.CancelScope(), False

    @asynccontextmanager
    async def around(self, start: AbstractAsyncContextManager[Child]) -> AsyncGenerator[Child]:
        async with aclosing(self._bridges), start as process:
            try:
                yield process
            finally:
                self._is_over = True
                self._asking.cancel()
        self.notes += (
            f"[sayso's sandbox refused to let localhost:{port} be used as a proxy.]"
            for port in sorted(self._bridges.proxied)
        )
        if names := ", ".join(f"~/{name}" for name in self.denials.layered):
            self.notes.append(f"[Its changes in {names} last only for this session's commands.]")

    def _open_port(self, to: Connect) -> bool:
        return from_thread.run(self._opened, to, token=self._token)

    async def _opened(self, to: Connect) -> bool:
        if self._is_over or not self._openings:
            return False
        if self.writes:
            self.writes.is_asking = True
        try:
            with anyio.CancelScope() as self._asking, suppress(SaysoError, OSError):
                if await self._openings.may_connect(to.port):
                    await self._bridges.inward(to)
                    return True
            return False
        finally:
            if self.writes:
                self.writes.is_asking = False
