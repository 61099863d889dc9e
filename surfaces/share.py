"""Reaching a session, live or stored, and opening it to the socket, Telegram and plug-ins."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Final

import anyio

from ..config import Home
from ..core.text import describe
from ..events import Record, Restore, Restored, SaysoError, SurfaceInfo, Undo, Undone
from ..session.attach.ends import attach, listen
from ..session.attach.socket import is_live, socket_path
from ..session.runtime import Session, open_session
from ..session.stored import directory
from ..session.stored.undo import NothingToDoError
from ..session.surface import Link, Surface

ENTRY_POINTS: Final = "sayso.surfaces"


@asynccontextmanager
async def connect(
    home: Home,
    workspace: Path,
    info: SurfaceInfo,
    *,
    resume: str | None = None,
    local_only: bool = False,
) -> AsyncGenerator[Link]:
    """Link to a new session or a stored one, which this process then owns, or to a live one."""
    if resume is not None and is_live(home, live := directory.resolve(home, resume)):
        if local_only:
            raise SaysoError(f"Session {live} is live in another process, which sets its limits.")
        async with attach(home, live, info) as link:
            yield link
        return
    async with open_session(home, workspace, resume=resume, local_only=local_only) as session:
        with session.attach(info, history=True) as link:
            async with share(session, home, answers=True), anyio.create_task_group() as tasks:
                tasks.start_soon(session.inspect_primary)
                yield link
                session.cancel()  # Before the seat is left, so an open question ends as cancelled.
                tasks.cancel_scope.cancel()


@asynccontextmanager
async def share(session: Session, home: Home, *, answers: bool) -> AsyncGenerator[None]:
    """Let other surfaces join during the block. Without `answers`, only the socket, to watch."""
    async with AsyncExitStack() as stack:
        try:
            path = socket_path(home, session.path.stem)
            await stack.enter_async_context(listen(session.add, path, answers=answers))
        except (OSError, SaysoError) as error:
            await session.warn(f"No other process can attach to this session: {describe(error)}")
        if answers:
            await _add_configured(session, home)
        yield


async def _add_configured(session: Session, home: Home) -> None:
    settings = session.config.settings
    if settings.telegram:
        from .telegram.surface import TelegramSurface

        await session.add(TelegramSurface(settings.telegram, home))
    for name, options in settings.surfaces.items():
        try:
            await session.add(_plug_in(name, options))
        except Exception as error:
            await session.warn(f"The {name} surface did not start: {describe(error)}")


def _plug_in(name: str, options: dict[str, Any]) -> Surface:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        if entry.name.lower() == name:
            return entry.load()(options)
    raise SaysoError(f"No installed package has an entry point {name!r} in {ENTRY_POINTS}.")


async def move_edits(
    home: Home, workspace: Path, order: Undo | Restore, name: str | None
) -> Undone | Restored:
    """Undo or restore in the named session, or else in this folder's newest that has such edits."""
    root = workspace.resolve()
    if name is not None:
        return await _in_session(home, root, order, directory.resolve(home, name))
    for entry in directory.entries(home):
        if entry.workspace == str(root):
            with suppress(NothingToDoError):
                return await _in_session(home, root, order, entry.session)
    verb = "undo" if isinstance(order, Undo) else "restore"
    raise SaysoError(f"No session in {root} has edits to {verb}.")


async def _in_session(
    home: Home, root: Path, order: Undo | Restore, session: str
) -> Undone | Restored:
    if not is_live(home, session):
        return await directory.move_edits(home, session, root, order)
    directory.require_edits(home, session, root, order)
    async with (
        attach(home, session, SurfaceInfo("terminal")) as link,
        aclosing(link.updates()) as updates,
    ):
        receipt = await link.send(order)
        if receipt.ok:
            async for update in updates:
                if (
                    isinstance(update, Record)
                    and update.seq == receipt.seq
                    and isinstance(update.event, Undone | Restored)
                ):
                    return update.event
    raise SaysoError(f"Session {session}: {receipt.message}")
