"""Holding the one session that the TUI shows.

Each link lives in a task of its own, so the next can be opened before the last is let go, and a
session that fails to open costs the person nothing.
"""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Final

import anyio
from anyio.abc import TaskGroup, TaskStatus

from ...config import Home
from ...events import SurfaceInfo
from ...session.attach.ends import attach
from ...session.surface import Link
from ..share import connect

_INFO: Final = SurfaceInfo("tui")


class Sessions:
    def __init__(self, home: Home, workspace: Path, local_only: bool, tasks: TaskGroup) -> None:
        self.home = home
        self.workspace = workspace.resolve()
        self.link: Link | None = None
        self._local_only = local_only
        self._tasks = tasks
        self._released = anyio.Event()

    async def open(
        self, session: str | None, *, live: bool = False, local_only: bool = False
    ) -> Link:
        """Move to a stored or live session, or with None to a new one."""
        local_only = local_only or self._local_only
        opening = (
            attach(self.home, session, _INFO)
            if live and session
            else connect(self.home, self.workspace, _INFO, resume=session, local_only=local_only)
        )
        released = anyio.Event()
        link: Link = await self._tasks.start(_hold, opening, released)
        self.release()
        self.link, self._released = link, released
        return link

    def release(self) -> None:
        self._released.set()


@asynccontextmanager
async def open_sessions(
    home: Home, workspace: Path, *, local_only: bool = False
) -> AsyncGenerator[Sessions]:
    async with anyio.create_task_group() as tasks:
        sessions = Sessions(home, workspace, local_only, tasks)
        yield sessions
        sessions.release()


async def _hold(
    opening: AbstractAsyncContextManager[Link],
    released: anyio.Event,
    *,
    task_status: TaskStatus[Link],
) -> None:
    async with opening as link:
        task_status.started(link)
        await released.wait()
