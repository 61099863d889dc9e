"""The one way that sayso moves edits: planned, logged, and only then carried out.

Rollback, undo, rewind, restore, the merge from a copy and the control run all come through here.
"""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, TypeAlias

import anyio

from ...core.state.edits import Edit
from ...core.state.session import State
from ...core.text import counted
from ...events import (
    FileChange,
    MoveStarted,
    Purpose,
    Restore,
    Restored,
    Rewind,
    Rewound,
    SaysoError,
    Undo,
    Undone,
)
from ...workspace.history.history import History

Commit: TypeAlias = Callable[..., Awaitable[None]]


class Moved(NamedTuple):
    steps: tuple[FileChange, ...] = ()
    """The changes that were carried out."""
    kept: tuple[str, ...] = ()
    unattributed: tuple[str, ...] = ()

    @property
    def files(self) -> tuple[str, ...]:
        """The paths of the files that were moved, or of the folders if there were no files."""
        files = sorted(step.path for step in self.steps if not step.is_folder)
        return tuple(files or sorted(step.path for step in self.steps))


class Mover:
    def __init__(self, history: History, state: State, commit: Commit) -> None:
        self._history, self._state, self._commit = history, state, commit

    async def move(
        self, edit: Edit | None, purpose: Purpose, changes: Sequence[FileChange] | None = None
    ) -> Moved:
        """Take an edit back or put it in place, whatever cancels. The caller logs the end.

        `changes` stand in for the edit's own.
        """
        with anyio.CancelScope(shield=True):
            if edit:
                return await self._move(edit, purpose, changes)
        return Moved()

    async def _move(
        self, edit: Edit, purpose: Purpose, changes: Sequence[FileChange] | None
    ) -> Moved:
        history, unattributed = self._history, edit.unattributed(purpose)
        if edit.is_torn:
            await history.clear_up(edit.changes)
        changes = edit.to_move(purpose) if changes is None else changes
        # What the person has committed or checked out meanwhile is theirs.
        theirs = await history.moved_by_git(edit.turn) if purpose in ("try", "rollback") else ()
        steps, kept = await history.plan(
            [change for change in changes if change.path not in theirs],
            self._state.edits.changes,
            sets_aside=purpose in ("try", "rollback", "undo"),
        )
        kept = tuple(sorted({*kept, *(change.path for change in changes if change.path in theirs)}))
        if not steps:
            return Moved((), kept, unattributed)
        await self._commit(MoveStarted(purpose, edit.turn, edit.agent, steps, kept))
        left = set(await history.carry_out(steps))
        done = tuple(step for step in steps if step.path not in left)
        return Moved(done, tuple(sorted({*kept, *left})), unattributed)


async def recover(folder: Path, limit: int, state: State, commit: Commit) -> None:
    """Log what the programs of a killed session had changed, in the workspace that it had."""
    history = History(Path(state.workspace), folder, limit)
    with anyio.CancelScope(shield=True):
        for intents in [*state.intents.values()]:
            alive_at = datetime.fromisoformat(state.intended_at).timestamp()
            await commit(await history.recover(intents, alive_at))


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
    _require_made_in(root, edit)
    return edit


def _require_made_in(root: Path, *edits: Edit) -> None:
    for edit in edits:
        if edit.workspace != str(root):
            raise NothingToDoError(f"Those edits were made in {edit.workspace}. Run this there.")


async def move_edits(
    order: Undo | Restore, state: State, root: Path, mover: Mover
) -> Undone | Restored:
    """Carry out an undo or a restore, and return the event to log."""
    edit = choose_edit(order, state, root)
    if isinstance(order, Undo):
        return await _undo(edit, mover)
    moved = await mover.move(edit, "restore")
    return Restored(edit.turn, edit.agent, moved.files, moved.kept)


async def _undo(edit: Edit, mover: Mover) -> Undone:
    moved = await mover.move(edit, "undo")
    return Undone(edit.turn, edit.agent, moved.files, moved.kept, moved.unattributed)


async def rewind(
    order: Rewind, surface: str, state: State, root: Path, mover: Mover, commit: Commit
) -> None:
    """Log a rewind, and then undo its turns' edits. After a kill, plain undos finish that."""
    turns = _turns_to_rewind(order, state.rewindable)
    _require_made_in(root, *state.edits.since(turns[0]))
    await commit(Rewound(turns, surface, state.sticky and state.sticky_since >= turns[0]))
    for edit in state.edits.since(turns[0]):
        await commit(await _undo(edit, mover))


def _turns_to_rewind(order: Rewind, turns: Sequence[int]) -> tuple[int, ...]:
    if not turns:
        raise NothingToDoError("There is no turn to rewind.")
    if order.first is not None:
        if order.first not in turns:
            raise NothingToDoError(f"Turn {order.first} is not in the conversation.")
        return tuple(turns[turns.index(order.first) :])
    if not 1 <= order.turns <= len(turns):
        raise NothingToDoError(
            f"{counted(order.turns, 'turn')} cannot be rewound. The conversation has {len(turns)}."
        )
    return tuple(turns[-order.turns :])
