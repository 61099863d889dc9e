"""What becomes of the edits in a copy: merged if the attempt is done, and otherwise only kept."""

import re
from pathlib import Path
from typing import Final

import anyio

from ..core.endings import Declined, Done, Ending
from ..core.tool_policy import Ask
from ..core.turn import Turn
from ..events import EditsHeld, FilesChanged, MergedBack
from ..sandbox.layout import HAS_NAMESPACES
from ..sandbox.needs import View
from ..workspace.changes import net, path_of
from ..workspace.copy import Changes
from .check import run_turns_check
from .services import Services

_NO_WRITING: Final = re.compile(
    r"Read-only file system|EROFS|readonly database|Operation not permitted|EPERM"
)


async def settle(services: Services, turn: Turn, ending: Ending | None) -> Declined | None:
    """The engine must be gone. The check runs on the copy first, so that a miss touches nothing.

    Returns what the ending becomes if a review turns the edits down.
    """
    workspace, agent, commit = services.workspace, turn.leg.agent, services.journal.commit
    copy, checkpoints = workspace.copy, workspace.checkpoints
    changes = Changes((), ())
    with anyio.CancelScope(shield=True):
        changes = await copy.changes()
    edits, is_good, refusal = changes.edits, False, None
    try:
        if isinstance(ending, Done) and turn.check and edits:
            paths = filter(Path.exists, map(Path, workspace.privacy.kept_back))
            root = workspace.privacy.root
            unticked = [str(path.relative_to(root)) for path in paths if root in path.parents]
            view = View(copy.folder, (*copy.dependencies, *unticked))
            check = await run_turns_check(services, turn, turn.check.command, "after", view)
            # If it could not write to what is lent, only the workspace can tell.
            is_good = check.passed or bool(view.lent and _NO_WRITING.search(check.output))
            is_good |= bool(unticked) and not HAS_NAMESPACES  # Only a mount could lend those.
        else:
            is_good = isinstance(ending, Done) and turn.mode != "plan"
        if is_good and edits and turn.mode == "review":
            is_good = False  # Should the question be withdrawn.
            question = Ask("edit", await checkpoints.diff(edits), "It was made in a copy.")
            if await services.gate.clear_call(turn, question):
                refusal = Declined("no_change", "Its edits were turned down in review.")
            is_good = refusal is None
    finally:
        if edits and not is_good:
            with anyio.CancelScope(shield=True):
                await commit(EditsHeld(agent, edits, await checkpoints.diff(edits)))
    if not (is_good and (edits or changes.left)):
        return refusal
    with anyio.CancelScope(shield=True):
        # Held first: after a crash in the middle of the merge, `restore` can finish it.
        await commit(EditsHeld(agent, edits, merging=True))
        mark = await checkpoints.mark([workspace.root / path_of(c.path) for c in net(edits)])
        result = await checkpoints.reapply(edits)
        made = await checkpoints.changes_since(mark)
        await commit(
            MergedBack(agent, result.restored, result.kept, changes.left),
            *[FilesChanged(agent, None, made, await checkpoints.diff(made))] * bool(made),
        )
    return None
