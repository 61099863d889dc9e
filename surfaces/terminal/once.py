"""A session that lasts for one turn."""

from pathlib import Path
from typing import Final

from msgspec.structs import replace

from ...config import Home
from ...core.result import Result, result_of
from ...core.routing import validate_prompt
from ...events import Prompt, SurfaceInfo
from ...session.lifecycle import open_session
from ..share import share
from ..signals import on_signal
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

    def interrupt(_: object) -> None:
        session.cancel()
        terminal.outlet.hurry()

    async with (
        open_session(home, workspace, resume=resume, local_only=local_only) as session,
        share(session, home, answers=remote),
        on_signal(interrupt),
    ):
        # With no other surface set up, a seat that stays silent gives someone time to attach.
        settings = session.config.settings
        wait = remote and not (settings.telegram or settings.surfaces)
        with session.attach(_SOMEONE_TO_COME, answers=wait), session.attach(terminal.info) as link:
            await terminal.run(link)
        await session.finished()
    assert session.state.latest
    result = result_of(session.id, session.state.latest)
    return replace(result, interrupted=True) if terminal.outlet.gave_up else result
