"""Putting together what an engine is told, and what must be kept from it."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Final

from anyio import to_thread

from ..core.conversation import Thread
from ..core.handoff import Attachment, Brief
from ..core.privacy import Withholder, telltales
from ..core.state import Turn
from ..engines.base import Engine
from ..events import Used
from ..workspace.paths import locate
from ..workspace.private import private_texts
from .services import Services

_INSTRUCTION_BYTES: Final = 8_000
_ATTACHMENT_BYTES: Final = 50_000
_MAX_MENTIONS: Final = 20
_MENTION: Final = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')


async def brief_for(services: Services, turn: Turn, prompt: str, engine: Engine) -> Brief:
    wants, conversation = engine.wants, services.journal.state.conversation
    mentions = (
        [quoted or bare.rstrip(".,;:!?)") for quoted, bare in _MENTION.findall(prompt)]
        if wants.own_loop
        else []
    )
    thread = await _thread_to_resume(services, turn, engine)
    instructions = () if thread else wants.instructions
    return Brief(
        prompt=prompt,
        history=conversation.missed_by(thread) if thread else tuple(conversation),
        thread=thread.id if thread else None,
        tried=tuple(tried for attempt in turn.attempts if (tried := attempt.tried)),
        check=turn.check,
        instructions=await to_thread.run_sync(_read, services, instructions, _INSTRUCTION_BYTES),
        attached=await to_thread.run_sync(
            _read, services, mentions[:_MAX_MENTIONS], _ATTACHMENT_BYTES
        ),
        tools=await services.mcp.tools() if wants.own_loop else (),
    )


async def _thread_to_resume(services: Services, turn: Turn, engine: Engine) -> Thread | None:
    """Resuming sends the old conversation again, so it must go where it went before."""
    agent = turn.leg.agent
    thread = services.journal.state.conversation.threads.get(agent)
    here = (turn.found[agent].destination, turn.leaves_machine, str(services.root))
    if thread and (thread.destination, thread.off_machine, thread.workspace) == here:
        return thread if await engine.remembers(thread.id) else None
    return None


async def withholder_for(services: Services, turn: Turn) -> Withholder:
    privacy = services.privacy
    known = await to_thread.run_sync(private_texts, services.root, privacy)
    # A private file may have changed or gone since the model read it.
    steps = (entry for attempt in turn.attempts for entry in attempt.entries)
    for used in (*services.journal.state.conversation, *steps):
        if isinstance(used, Used):
            for path in filter(privacy.is_private, used.files):
                known |= dict.fromkeys(telltales(used.output), path)
    for name in services.secret_names:
        if len(value := os.environ.get(name, "").strip()) >= 8:
            known[value] = f"the value of {name}"
    return Withholder(privacy, known)


def _read(services: Services, names: Iterable[str], limit: int) -> tuple[Attachment, ...]:
    """The text files among these that are in the workspace. Anything else is only a word."""
    found: dict[str, str] = {}
    for name in names:
        with suppress(OSError, ValueError):
            place = locate(services.root, name)
            if place.zone != "outside" and place.path.is_file():
                with place.path.open(encoding="utf-8-sig", errors="replace") as file:
                    text = file.read(limit + 1)
                if "\0" not in text:
                    cut = "\n[The file goes on.]" if len(text) > limit else ""
                    found[place.known_as(services.privacy)] = text[:limit] + cut
    return tuple(Attachment(*item) for item in found.items())
