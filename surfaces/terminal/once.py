"""A session that lasts for one turn."""

import signal
from pathlib import Path

import anyio
from anyio.abc import TaskStatus

from ...config import Home
from ...core.result import Result, result_of
from ...core.routing import validate_prompt
from ...events import Prompt
from ...session.opening import open_session
from ...session.runtime import Session
from .surface import Terminal


async def run_once(
    home: Home,
    workspace: Path,
    prompt: Prompt,
    *,
    resume: str | None = None,
    local_only: bool = False,
    silent: bool = False,
) -> Result:
    validate_prompt(prompt)  # Before a log is made for it.
    terminal = Terminal(prompt, silent=silent)
    async with (
        open_session(home, workspace, resume=resume, local_only=local_only) as session,
        anyio.create_task_group() as tasks,
    ):
        await tasks.start(_cancel_on_signal, session)
        with session.attach(terminal.info) as link:
            await terminal.run(link)
        await session.finished()
        tasks.cancel_scope.cancel()
    assert session.state.latest
    return result_of(session.id, session.state.latest)


async def _cancel_on_signal(session: Session, *, task_status: TaskStatus[None]) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        task_status.started()
        async for _ in signals:
            session.cancel()
