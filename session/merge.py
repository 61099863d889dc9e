"""What becomes of the edits in a copy: merged if the try is done, and otherwise only held.

The check then runs in the workspace, where it sees all that it saw before, and a miss is rolled
back as any other is.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import anyio
from anyio.to_thread import run_sync

from ..core.endings import Declined, Done, Ending
from ..core.tool_policy import Ask
from ..core.turn import Turn
from ..engines.base import Wants
from ..events import EditsHeld, Event, FileChange, FilesChanged, MergedBack
from ..privacy import Privacy
from ..workspace.copy import Changes
from ..workspace.copy.style import in_old_style
from ..workspace.history.changes import path_of
from ..workspace.history.history import doing
from .services import Services


class Settled(NamedTuple):
    refusal: Declined | None
    """What the ending becomes if a review turns the edits down."""
    unmerged: tuple[str, ...] = ()


async def settle(services: Services, turn: Turn, ending: Ending | None, wants: Wants) -> Settled:
    """The engine, or its command, must be gone."""
    history, changes = services.workspace.history, Changes((), ())
    with anyio.CancelScope(shield=True):
        changes = await services.workspace.copy.changes(limit=history.limit)
    edits, left, refusal = changes.edits, changes.left, None
    if wants.old_style:
        with anyio.CancelScope(shield=True):
            mend = partial(in_old_style, store=history.store)
            edits = await doing("save the edits", lambda: tuple(map(mend, changes.edits)))
    is_good = isinstance(ending, Done) and turn.mode != "plan"
    try:
        with anyio.CancelScope(shield=True):
            await services.heed_limits()  # git may have been set to run something else by now.
        whole, guarded = edits, _protected(services.workspace.privacy, edits)
        edits = tuple(each for each in whole if each not in guarded)
        if is_good and guarded:
            is_good = False  # Should the question be withdrawn.
            if await services.gate.clear_call(turn, _question_about(guarded)):
                left += tuple(each.path for each in guarded)
            else:
                edits = whole
            is_good = True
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
    if is_good and (edits or left):
        return Settled(None, (*await merge(services, turn, edits, left), *left))
    return Settled(refusal)


def _protected(privacy: Privacy, edits: Sequence[FileChange]) -> list[FileChange]:
    """With the removal of any file that was moved to a protected place, lest it be lost."""

    def is_protected(edit: FileChange) -> bool:
        is_in_the_way = not edit.is_folder and privacy.leads_to_protected(edit.path)
        return is_in_the_way or privacy.is_protected(edit.path)

    found = list(filter(is_protected, edits))
    arrived = {each.after.blob for each in found if each.after and each.after.blob}
    removed = (each for each in edits if not each.after and each not in found)
    return found + [each for each in removed if each.before and each.before.blob in arrived]


def _question_about(edits: Sequence[FileChange]) -> Ask:
    named = [each for each in edits if not each.is_folder] or edits
    reason = "It was changed in a copy, and git, an editor or an agent acts on it by itself."
    return Ask("write", ", ".join(each.path for each in named), reason)


async def merge(
    services: Services, turn: Turn, edits: Sequence[FileChange], left: tuple[str, ...] = ()
) -> tuple[str, ...]:
    """Put edits in the workspace, beside what the person has done since. Returns the conflicts."""
    agent, journal = turn.leg.agent, services.journal
    with anyio.CancelScope(shield=True):
        await journal.commit(EditsHeld(agent, tuple(edits), merging=True))
        edit = journal.state.edits.find(turn.number, agent, applied=False)
        moved = await services.mover.move(edit if edits else None, "merge")
        if turn.leaves_machine:
            await run_sync(services.workspace.view.add_made, [path_of(s.path) for s in moved.steps])
        events: list[Event] = [MergedBack(agent, moved.files, moved.kept, left)]
        if moved.steps:
            diff = await services.workspace.history.diff(moved.steps)
            events.append(FilesChanged(agent, None, moved.steps, diff))
        await journal.commit(*events)
        return moved.kept
    raise AssertionError("nothing cancels this scope")
