"""Putting together what an engine is told, and what must be kept from it."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import filterfalse, product
from pathlib import Path
from typing import Final

import msgspec
from anyio import to_thread

from ..core.handoff import Attachment, Brief, Excerpt
from ..core.state import Turn
from ..core.text import clip
from ..core.tool_policy import Zone
from ..engines.base import Engine, Wants
from ..events import SaysoError, Used
from ..privacy import Redactor
from ..textfile import open_text
from ..workspace.changes import name_of
from ..workspace.ignore import walk
from ..workspace.paths import locate
from ..workspace.repository import folders_down, top_of
from .services import Services
from .workspace import Workspace

_INSTRUCTION_BYTES: Final = 8_000
_ATTACHMENT_BYTES: Final = 50_000
_LISTING_BYTES: Final = 20_000
_STAND_INS: Final = {"AGENTS.md": "CLAUDE.md"}
_UNREADABLE: Final = (OSError, ValueError, SaysoError)
_MAX_MENTIONS: Final = 20
_MENTION: Final = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')


async def brief_for(
    services: Services, turn: Turn, prompt: str, engine: Engine, on_copy: bool
) -> Brief:
    wants, conversation = engine.wants, services.journal.state.conversation
    workspace = services.workspace
    mentions = (
        [quoted or bare.rstrip(".,;:!?)") for quoted, bare in _MENTION.findall(prompt)]
        if wants.own_loop
        else []
    )
    instructions = await to_thread.run_sync(_instructions, workspace, wants)
    basis = _basis(services, turn, instructions) + "+copy" * on_copy
    thread = conversation.threads.get(turn.leg.agent)
    if thread and not (thread.basis == basis and await engine.remembers(thread.id)):
        thread = None
    attached = await to_thread.run_sync(
        _read, workspace, mentions[:_MAX_MENTIONS], ("inside", "protected"), _ATTACHMENT_BYTES
    )
    return Brief(
        prompt=prompt,
        history=conversation.missed_by(thread) if thread else tuple(conversation),
        thread=thread.id if thread else None,
        tried=tuple(tried for attempt in turn.attempts if (tried := attempt.tried)),
        check=turn.check,
        basis=basis,
        on_copy=on_copy and not wants.copy,
        instructions=() if thread else instructions,
        attached=attached,
        evidence=await _evidence(workspace, turn, prompt, attached) if wants.own_loop else (),
        listing=await to_thread.run_sync(_listing, workspace) if wants.listing else "",
        tools=await services.mcp.tools() if wants.own_loop else (),
    )


async def _evidence(
    workspace: Workspace, turn: Turn, prompt: str, attached: Sequence[Attachment]
) -> tuple[Excerpt, ...]:
    from ..agent.evidence import gather
    from ..agent.project import Project

    failure = turn.check.output if turn.check and not turn.check.passed else ""
    project = Project(workspace.root, workspace.privacy)
    found = await to_thread.run_sync(gather, project, prompt, failure, abandon_on_cancel=True)
    return tuple(each for each in found if all(each.path != file.path for file in attached))


def _basis(services: Services, turn: Turn, instructions: tuple[Attachment, ...]) -> str:
    """Resuming sends the old conversation again, so it must go where it went, on the same terms."""
    config, agent = services.config, turn.leg.agent
    where = config.settings.agents[agent].target, turn.found[agent].destination, turn.leaves_machine
    root, hidden = str(services.workspace.root), config.settings.sandbox.hidden
    terms = root, config.private, hidden, instructions
    return sha256(msgspec.json.encode((where, terms))).hexdigest()


def _listing(workspace: Workspace) -> str:
    paths = (name_of(path) for path, _ in walk(workspace.root))
    public = filterfalse(workspace.privacy.is_private, paths)
    return clip("\n".join(sorted(public, key=lambda path: path.count("/"))), _LISTING_BYTES)


async def redactor_for(services: Services, turn: Turn) -> Redactor:
    secrets = services.workspace.secrets
    await to_thread.run_sync(partial(secrets.refresh, history=True), abandon_on_cancel=True)
    # A private file may have changed or gone since the model read it.
    steps = (entry for attempt in turn.attempts for entry in attempt.entries)
    for used in (*services.journal.state.conversation, *steps):
        if isinstance(used, Used):
            for path in filter(secrets.privacy.is_private, used.files):
                secrets.learn(used.output, path)
    return Redactor(secrets, services.workspace.keys)


def _instructions(workspace: Workspace, wants: Wants) -> tuple[Attachment, ...]:
    """sayso's own loop gets those of each folder from the top of the repository down."""
    root, privacy = workspace.root, workspace.privacy
    if not wants.own_loop:
        return _read(workspace, wants.instructions, ("inside",), _INSTRUCTION_BYTES)
    top = top_of(root) or root
    found: dict[str, str] = {}
    for folder, name in product(folders_down(top, root), wants.instructions):
        file = folder / name
        if not os.path.lexists(file):
            file = folder / _STAND_INS.get(name, name)
        with suppress(*_UNREADABLE):
            place = locate(root, str(file))
            if place.zone == "inside":
                found[place.known_as(privacy)] = _start_of(place.path, _INSTRUCTION_BYTES)
            elif locate(top, str(file)).zone == "inside":
                # Only by its full name is a file above the workspace known to be private.
                known = place.known_as(privacy)
                known = known if privacy.is_private(known) else os.path.relpath(place.path, root)
                found[known] = _start_of(place.path, _INSTRUCTION_BYTES)
    return tuple(Attachment(*item) for item in found.items())


def _read(
    workspace: Workspace, names: Iterable[str], zones: Collection[Zone], limit: int
) -> tuple[Attachment, ...]:
    """The text files among these that are in the workspace. Anything else is only a word."""
    found: dict[str, str] = {}
    for name in names:
        with suppress(*_UNREADABLE):
            place = locate(workspace.root, name)
            if place.zone in zones:
                found[place.known_as(workspace.privacy)] = _start_of(place.path, limit)
    return tuple(Attachment(*item) for item in found.items())


def _start_of(path: Path, limit: int) -> str:
    with open_text(path) as file:
        text = file.read(limit + 1)
    return text if len(text) <= limit else f"{text[:limit]}\n[The file goes on.]"
