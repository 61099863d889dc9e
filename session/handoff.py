"""Putting together what an engine is told, and what must be kept from it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import filterfalse, product
from typing import Final

import msgspec
from anyio import to_thread
from msgspec.structs import replace

from ..core.consult import failure_in
from ..core.handoff import Attachment, Brief, left_out
from ..core.text import clip, file_start
from ..core.turn import Turn
from ..engines.base import Engine, Wants
from ..events import Image, SaysoError, Tried, Used
from ..privacy import Redactor
from ..privacy.ignore import walk
from ..privacy.repository import folders_down, top_of
from ..textfile import open_text
from ..workspace.history.changes import name_of
from ..workspace.paths import locate
from .mentions import Mentioned, has_mentions, mentioned
from .services import Services
from .workspace import Workspace

_INSTRUCTION_CHARS: Final = 8_000
_LISTING_BYTES: Final = 20_000
_STAND_INS: Final = {"AGENTS.md": "CLAUDE.md"}


async def brief_for(
    services: Services,
    turn: Turn,
    prompt: str,
    given: Sequence[Image],
    engine: Engine,
    *,
    on_copy: bool,
    afresh: bool,
) -> Brief:
    """`afresh`, it resumes no conversation of the engine's, and starts none to resume later."""
    wants, conversation = engine.wants, services.journal.state.conversation
    workspace = services.workspace
    named = Mentioned()
    if has_mentions(prompt):
        named = await to_thread.run_sync(mentioned, workspace, prompt)
    if (images := (*given, *named.images)) and not wants.images:
        named.notices.append(left_out(turn.leg.agent, images))
    instructions = await to_thread.run_sync(_instructions, workspace, wants)
    basis = "" if afresh else _basis(services, turn, instructions) + "+view" * on_copy
    thread = None if afresh else conversation.threads.get(turn.leg.agent)
    if thread and not (thread.basis == basis and await engine.remembers(thread.id)):
        thread = None
    brief = Brief(
        prompt=prompt,
        history=conversation.missed_by(thread) if thread else tuple(conversation),
        thread=thread.id if thread else None,
        tried=turn.tried,
        advice=turn.advice,
        check=turn.check,
        basis=basis,
        on_copy=on_copy and not wants.copy,
        instructions=() if thread else instructions,
        attached=tuple(named.attached) if wants.own_loop else (),
        images=images if wants.images else (),
        is_plan=turn.mode == "plan",
        notices=tuple(named.notices),
        listing=await to_thread.run_sync(_listing, workspace) if wants.listing else "",
        tools=(*await services.mcp.tools(), *services.recipes.tools()) if wants.own_loop else (),
    )
    return await _with_evidence(workspace, brief) if wants.own_loop else brief


async def consult_brief(workspace: Workspace, turn: Turn, prompt: str, *tried: Tried) -> Brief:
    """All that an adviser's question is made from. `tried` is what earlier turns tried."""
    brief = Brief(prompt, tried=(*tried, *turn.tried), check=turn.check)
    recent = [path for each in brief.tried for path in each.files]
    return await _with_evidence(workspace, brief, by_words=True, recent=recent)


async def _with_evidence(
    workspace: Workspace, brief: Brief, *, by_words: bool = False, recent: Sequence[str] = ()
) -> Brief:
    from ..agent.evidence import gather
    from ..agent.project import Project

    project = Project(workspace.root, workspace.privacy)
    clues = f"{brief.prompt}\n{brief.advice.text}" if brief.advice else brief.prompt
    look = partial(gather, project, clues, failure_in(brief), by_words=by_words, recent=recent)
    found = await to_thread.run_sync(look, abandon_on_cancel=True)
    attached = {file.path for file in brief.attached}
    return replace(brief, evidence=tuple(each for each in found if each.path not in attached))


def _basis(services: Services, turn: Turn, instructions: tuple[Attachment, ...]) -> str:
    """Resuming sends the old conversation again, so it must go where it went, on the same terms."""
    config, agent = services.config, turn.leg.agent
    where = config.settings.agents[agent].target, turn.found[agent].destination, turn.leaves_machine
    root, hidden = str(services.workspace.root), config.settings.sandbox.hidden
    terms = root, services.workspace.privacy.patterns, hidden, instructions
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
    services.open_view()
    await to_thread.run_sync(services.workspace.look_at_view, abandon_on_cancel=True)
    return services.workspace.redactor()


def _instructions(workspace: Workspace, wants: Wants) -> tuple[Attachment, ...]:
    """sayso's own loop gets those of each folder from the top of the repository down."""
    root, privacy = workspace.root, workspace.privacy
    top = (top_of(root) or root) if wants.own_loop else root
    found: dict[str, str] = {}
    for folder, name in product(folders_down(top, root), wants.instructions):
        file = folder / name
        if wants.own_loop and not os.path.lexists(file):
            file = folder / _STAND_INS.get(name, name)
        if not os.path.lexists(file):
            continue
        with suppress(OSError, ValueError, SaysoError):
            place = locate(root, str(file))
            known = place.known_as(privacy)
            if place.zone != "inside":
                if locate(top, str(file)).zone != "inside":
                    continue
                # Only by its full name is a file above the workspace known to be private.
                known = known if privacy.is_private(known) else os.path.relpath(place.path, root)
            with open_text(place.path) as opened:
                found[known] = file_start(opened.read(_INSTRUCTION_CHARS + 1), _INSTRUCTION_CHARS)
    return tuple(Attachment(*item) for item in found.items())
