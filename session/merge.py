"""What becomes of the edits in a copy: merged if the try is done, and otherwise only held.

The check then runs in the workspace, where it sees all that it saw before, and a miss is rolled
back as any other is.
"""

from collections.abc import Sequence
from functools import partial

import anyio

from ..core.endings import Declined, Done, Ending
from ..core.tool_policy import Ask
from ..core.turn import Turn
from ..engines.base import Wants
from ..events import EditsHeld, Event, FileChange, FilesChanged, MergedBack
from ..workspace.copy import Changes
from ..workspace.copy.style import in_old_style
from ..workspace.history.history import doing
from .services import Services


async def settle(
    services: Services, turn: Turn, ending: Ending | None, wants: Wants
) -> Declined | None:
    """The engine must be gone. Returns what the ending becomes if a review turns the edits down."""
    history, changes = services.workspace.history, Changes((), ())
    with anyio.CancelScope(shield=True):
        changes = await services.workspace.copy.changes(limit=history.limit)
    edits, refusal = changes.edits, None
    if wants.old_style:
        with anyio.CancelScope(shield=True):
            mend = partial(in_old_style, store=history.store)
            edits = await doing("save the edits", lambda: tuple(map(mend, changes.edits)))
    is_good = isinstance(ending, Done) and turn.mode != "plan"
    try:
        if is_good and edits and turn.mode == "review":
            is_good = False  # Should the question be withdrawn.
            question = Ask(
                "edit", await history.diff(edits, shows_ignored=True), "It was made in a copy."
            )
            if await services.gate.clear_call(turn, question):
                refusal = Declined("no_change", "Its edits were turned down in review.")
            is_good = refusal is None
    finally:
        if edits and not is_good:
            with anyio.CancelScope(shield=True):
                held = EditsHeld(turn.leg.agent, edits, await history.diff(edits))
                await services.journal.commit(held)
    if is_good and (edits or changes.left):
        await merge(services, turn, edits, changes.left)
    return refusal


async def merge(
    services: Services, turn: Turn, edits: Sequence[FileChange], left: tuple[str, ...] = ()
) -> None:
    """Put edits in the workspace, beside whatever the person has done since they were begun."""
    agent, journal = turn.leg.agent, services.journal
    with anyio.CancelScope(shield=True):
        await journal.commit(EditsHeld(agent, tuple(edits), merging=True))
        edit = journal.state.edits.find(turn.number, agent, applied=False)
        moved = await services.mover.move(edit if edits else None, "merge")
        events: list[Event] = [MergedBack(agent, moved.files, moved.kept, left)]
        if moved.steps:
            diff = await services.workspace.history.diff(moved.steps)
            events.append(FilesChanged(agent, None, moved.steps, diff))
        await journal.commit(*events)
