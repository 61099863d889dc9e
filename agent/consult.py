"""Both ends of a consult: asking a model for advice, and applying a patch that advice holds."""

from collections.abc import Sequence
from typing import Final

from anyio.to_thread import run_sync

from ..core.handoff.brief import Brief, Excerpt
from ..core.routing.endings import Done, Ending
from ..events import PatchTried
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
    """Apply an adviser's code to the excerpts it was `shown`. Returns whether there was any."""
    if not brief.advice or MARK in brief.advice.text:
        return False
    blocks = BlockEdits(brief.prompt, host.masks.unmask_text)
    for excerpt in shown:
        blocks.saw(excerpt.path, excerpt.text)
    project = Project(host.root, host.shell.privacy)
    calls = (await run_sync(blocks.edits, brief.advice.text, project)).calls
    if calls:
        await host.record(PatchTried(brief.advice.adviser))
    toolbox = Toolbox(agent, host, brief)
    for call in calls:
        await toolbox.use(call, _RESULT_BYTES)
    return bool(calls)
