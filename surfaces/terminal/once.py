"""A session that lasts for one turn."""

import signal
from pathlib import Path
from typing import Final

import anyio
from anyio.abc import TaskStatus
from msgspec.structs import replace

from ...config import Home
from ...core.result import Result, result_of
from ...core.routing import validate_prompt
from ...events import Prompt, SurfaceInfo
from ...session.lifecycle import open_session
from ...session.runtime import Session
from ..share import share
from .surface import Terminal

_SOMEONE_TO_COME: Final = SurfaceInfo("attach", local=False)


async def run_once(
    home: Home,
    workspace: Path,
    prompt: Prompt,
    *,
    resume: str | None = None,
    local_only: bool = False,
    silent: bool = False,
    remote: bool = False,
) -> Result:
    validate_prompt(prompt)  # Before a log is made for it.
    terminal = Terminal(prompt, silent=silent, remote=remote)
    async with (
        open_session(home, workspace, resume=resume, local_only=local_only) as session,
        share(session, home, answers=remote),
        anyio.create_task_group() as tasks,
    ):
        await tasks.start(_cancel_on_signal, session, terminal)
        # With no other surface set up, a seat that stays silent gives someone time to attach.
        settings = session.config.settings
        wait = remote and not (settings.telegram or settings.surfaces)
        with session.attach(_SOMEONE_TO_COME, answers=wait), session.attach(terminal.info) as link:
            await terminal.run(link)
        await session.finished()
        tasks.cancel_scope.cancel()
    assert session.state.latest
    result = result_of(session.id, session.state.latest)
    return replace(result, interrupted=True) if terminal.outlet.gave_up else result


async def _cancel_on_signal(
    session: Session, terminal: Terminal, *, task_status: TaskStatus[None]
) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        task_status.started()
        async for _ in signals:
            session.cancel()
            terminal.outlet.hurry()
