"""Noticing that a local model is shown private text, by the file that it is from or by a quote."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import anyio
from anyio.to_thread import run_sync

from ..core.consent import grants
from ..core.handoff.brief import Brief
from ..core.state.session import State
from ..events import (
    CheckFinished,
    CommandFinished,
    Event,
    EvidenceShown,
    SaysoError,
    ToolFinished,
    Tried,
    Used,
)
from ..patterns import regex
from ..textfile import read_text
from .workspace import Workspace

_GIT: Final = regex(r"\bgit\b")


async def in_brief(workspace: Workspace, state: State, agent: str, brief: Brief) -> list[Event]:
    given, earlier = (*brief.instructions, *brief.attached), (*brief.history, *brief.tried)
    texts = [each.text for each in given if not workspace.privacy.is_private(each.path)]
    texts += (e.output for e in earlier if isinstance(e, Used) and e.agent != agent)
    texts += (f"{e.check_output}\n{e.failure}" for e in earlier if isinstance(e, Tried))
    texts += [brief.check.output] if brief.check else []
    texts += (each.text for each in brief.suspects.values)
    return await in_text(
        workspace,
        state,
        "\n".join(texts),
        [*(each.path for each in given), *(i.name for i in brief.images)],
    )


async def in_event(workspace: Workspace, state: State, event: Event) -> list[Event]:
    """The events to commit with this one, if it shows a local model private text."""
    turn = state.turn
    tools = turn.running.open_tools if turn and turn.running else {}
    match event:
        case ToolFinished(call, _, output, files) if tool := tools.get(call):
            has_run = tool.kind not in ("read", "search", "edit")
            return await in_text(
                workspace, state, output, files, tool.arguments if has_run else None
            )
        case ToolFinished():
            return await in_text(workspace, state, event.output, event.files)
        case CommandFinished():
            return await in_text(workspace, state, event.output, (), "git")
        case CheckFinished():
            return await in_text(workspace, state, event.output, (), event.command)
        case EvidenceShown(_, places):
            text = await run_sync(_text_at, workspace.root, places)
            return await in_text(workspace, state, text, ())
        case _:
            return []


async def in_text(
    workspace: Workspace, state: State, text: str, files: Iterable[str], command: str | None = None
) -> list[Event]:
    """The events to commit if the text or its files are private.

    The workspace is looked over once a turn, and again after a `command`, which could change it.
    """
    secrets = workspace.secrets
    read: list[str] = []
    with anyio.CancelScope(shield=True):  # The result has yet to be logged.
        if text.strip() and (command is not None or workspace.looked_in is not state.turn):
            workspace.looked_in = state.turn
            await run_sync(partial(secrets.refresh, history=bool(_GIT.search(command or ""))))
        read += filter(workspace.privacy.is_private, files)
        if text and not read:
            read += (await run_sync(secrets.find, text)).values()
    assert state.policy
    return grants.on_private_read(state.policy, state, read)


def _text_at(root: Path, places: Iterable[str]) -> str:
    lines: list[str] = []
    for place in places:
        part = re.fullmatch(r"(.*):(\d+)-(\d+)", place)
        span = slice(int(part[2]) - 1, int(part[3])) if part else slice(None)
        with suppress(OSError, SaysoError):
            lines += read_text(root / (part[1] if part else place)).split("\n")[span]
    return "\n".join(lines)
