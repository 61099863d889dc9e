"""`sayso undo` and `sayso restore`: they find the session, whether it is live or stored."""

from contextlib import aclosing, suppress
from pathlib import Path

from ..config import Home
from ..events import Record, Restore, Restored, SaysoError, SurfaceInfo, Undo, Undone
from ..session.attach.guest import attach
from ..session.attach.socket import is_live
from ..session.stored import directory, offline
from ..session.stored.undo import NothingToDoError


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
        return await offline.move_edits(home, session, root, order)
    offline.require_edits(home, session, root, order)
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
