"""Both ends of a consult: asking a model for advice, and applying a patch that advice holds."""

from collections.abc import Sequence
from functools import partial
from typing import Final

from anyio.to_thread import run_sync

from ..core.handoff.brief import Brief, Excerpt
from ..core.routing.endings import Done, Ending
from ..core.text import one_line
from ..events import PatchTried, Used, Warned
from ..privacy import MARK
from .host import ToolHost
from .loop import Model
from .parsing.reply import Reply
from .repair.code_blocks import BlockEdits
from .repair.project import Project
from .tools.toolbox import Toolbox

_RESULT_BYTES: Final = 1_000


async def advise(model: Model) -> Ending:
    """Ask an adviser's model once. Nothing that its reply asks for is done."""
    reply = await model.connect() or await model.ask()
    return Done() if isinstance(reply, Reply) else reply


async def apply_patch(agent: str, brief: Brief, shown: Sequence[Excerpt], host: ToolHost) -> bool:
    """Apply the patch in the advice, wherever it fits. Returns whether a file was changed."""
    if not (advice := brief.advice):
        return False
    blocks = BlockEdits(brief.prompt, host.masks.unmask_text)
    for excerpt in shown:
        blocks.saw(excerpt.path, excerpt.text)
    project = Project(host.root, host.shell.privacy)
    edits = await run_sync(partial(blocks.edits, advice.text, project, anywhere=True))
    problems = [f"it would break the syntax of {path}" for path in edits.broken]
    problems += edits.faults
    calls = [call for call in edits.calls if MARK not in call.arguments]
    if calls != edits.calls:
        problems.append("it would write the mark for withheld text into a file")
    if calls:
        await host.record(PatchTried(advice.adviser))
    toolbox, has_saved = Toolbox(agent, host, brief), False
    for call in calls:
        used = await toolbox.use(call, _RESULT_BYTES)
        if isinstance(used, Used) and used.saved:
            has_saved = True
        else:
            problems.append(one_line(used.output if isinstance(used, Used) else used.reason, 200))
    if "```" in advice.text and not (has_saved or problems):
        problems.append("its code has no place in the project, or changes nothing")
    if problems:
        how = "applied only in part" if has_saved else "not applied"
        why = "; ".join(dict.fromkeys(each.rstrip(".") for each in problems))
        await host.record(Warned(f"The patch from {advice.adviser} was {how}: {why}."))
    return has_saved
