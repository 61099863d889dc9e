"""Taking edits back and bringing them back, never at the cost of a person's own."""

from pathlib import Path

from ..core.edits import Edit
from ..core.state import State
from ..events import Restore, Restored, SaysoError, Undo, Undone
from .moves import Mover


class NothingToDoError(SaysoError):
    pass


def choose_edit(order: Undo | Restore, state: State, root: Path) -> Edit:
    if isinstance(order, Undo):
        edit = state.edits.to_undo()
    else:
        edit = state.edits.to_restore(order.agent and order.agent.lower())
    if edit is None:
        raise NothingToDoError(
            f"There are no edits to {'undo' if isinstance(order, Undo) else 'restore'}."
        )
    if edit.workspace != str(root):
        raise NothingToDoError(f"Those edits were made in {edit.workspace}. Run this there.")
    return edit


async def move_edits(
    order: Undo | Restore, state: State, root: Path, mover: Mover
) -> Undone | Restored:
    """Change the files, and return the event to log."""
    edit = choose_edit(order, state, root)
    if isinstance(order, Undo):
        moved = await mover.move(edit, "undo")
        return Undone(edit.turn, edit.agent, moved.files, moved.kept, moved.unattributed)
    moved = await mover.move(edit, "restore")
    return Restored(edit.turn, edit.agent, moved.files, moved.kept)
