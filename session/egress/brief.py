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

from ...agent.repair.evidence import BUDGET, with_evidence
from ...agent.repair.project import Project
from ...core.check.suspects import Suspects
from ...core.handoff.brief import Attachment, Brief, left_out
from ...core.handoff.consult import CODE_BYTES
from ...core.text import clip, file_start
from ...engines.base import Engine, EngineTraits
from ...events import Changed, Entry, Image, SaysoError, Tried, Used
from ...privacy import PRIVATE_TEXT, Privacy, Redactor
from ...privacy.ignore import walk
from ...privacy.repository import folders_down, top_of
from ...textfile import open_text
from ...workspace.history.changes import name_of
from ...workspace.paths import locate
from ..context import TurnContext
from ..recipes import Recipes
from ..workspace import Workspace
from .mentions import Mentioned, has_mentions, mentioned

_INSTRUCTION_CHARS: Final = 8_000
_LISTING_BYTES: Final = 20_000
_STAND_INS: Final = {"AGENTS.md": "CLAUDE.md"}


async def brief_for(
    context: TurnContext,
    recipes: Recipes,
    prompt: str,
    given: Sequence[Image],
    engine: Engine,
    *,
    on_copy: bool,
    afresh: bool,
) -> Brief:
    """All that an engine is to be told. `afresh`, it resumes no conversation of its own."""
    traits, conversation = engine.traits, context.journal.state.conversation
    turn, workspace = context.turn, context.workspace
    named = Mentioned()
    if has_mentions(prompt):
        named = await to_thread.run_sync(mentioned, workspace, prompt)
    if (images := (*given, *named.images)) and not traits.images:
        named.notices.append(left_out(turn.leg.agent, images))
    instructions = await to_thread.run_sync(_instructions, workspace, traits)
    basis = "" if afresh else _basis(context, instructions) + ("+view" if on_copy else "")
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
        suspects=_suspects(context),
        basis=basis,
        on_copy=on_copy and not traits.copy,
        instructions=() if thread else instructions,
        attached=tuple(named.attached) if traits.own_loop else (),
        images=images if traits.images else (),
        is_plan=turn.mode == "plan",
        notices=tuple(named.notices),
        listing=await to_thread.run_sync(_listing, workspace) if traits.listing else "",
        tools=await recipes.tools() if traits.own_loop else (),
    )
    return await _with_evidence(workspace, brief, BUDGET) if traits.own_loop else brief


async def consult_brief(context: TurnContext, prompt: str, *tried: Tried) -> Brief:
    """The brief that an adviser's question is made from. `tried` is from earlier turns."""
    turn = context.turn
    brief = Brief(
        prompt, tried=(*tried, *turn.tried), check=turn.check, suspects=_suspects(context)
    )
    recent = [path for each in brief.tried for path in each.files]
    return await _with_evidence(context.workspace, brief, CODE_BYTES, by_words=True, recent=recent)


def _suspects(context: TurnContext) -> Suspects:
    """The suspects, with values only if those can come from nothing that has to stay here.

    A field that was parsed out of such a file would not be recognised.
    """
    suspects, view = context.suspects, context.workspace.view
    if not context.turn.leaves_machine:
        return suspects
    is_in_view = all(path != "/" and view.holds(path) for path in suspects.sources)
    is_safe = is_in_view and not (context.has_opened or context.journal.state.private_read)
    return suspects if is_safe else replace(suspects, values=())


async def _with_evidence(
    workspace: Workspace,
    brief: Brief,
    budget: int,
    *,
    by_words: bool = False,
    recent: Sequence[str] = (),
) -> Brief:
    project = Project(workspace.root, workspace.privacy)
    look = partial(with_evidence, project, brief, budget, by_words=by_words, recent=recent)
    return await to_thread.run_sync(look, abandon_on_cancel=True)


def _basis(context: TurnContext, instructions: tuple[Attachment, ...]) -> str:
    """A digest of the destination and the limits. A thread resumes only if that is unchanged."""
    config, turn = context.config, context.turn
    agent = turn.leg.agent
    where = config.settings.agents[agent].target, turn.found[agent].destination, turn.leaves_machine
    root, hidden = str(context.workspace.root), config.settings.sandbox.hidden
    terms = root, context.workspace.privacy.patterns, hidden, instructions
    return sha256(msgspec.json.encode((where, terms))).hexdigest()


def _listing(workspace: Workspace) -> str:
    paths = (name_of(path) for path, _ in walk(workspace.root))
    public = filterfalse(workspace.privacy.is_private, paths)
    return clip("\n".join(sorted(public, key=lambda path: path.count("/"))), _LISTING_BYTES)


async def redactor_for(context: TurnContext) -> Redactor:
    secrets = context.workspace.secrets
    await to_thread.run_sync(partial(secrets.refresh, history=True), abandon_on_cancel=True)
    # A private file may have changed or gone since the model read it.
    steps = (entry for attempt in context.turn.attempts for entry in attempt.entries)
    for used in (*context.journal.state.conversation, *steps):
        if isinstance(used, Used):
            for path in filter(secrets.privacy.is_private, used.files):
                secrets.learn(used.output, path)
    context.workspace.open_view(context.turn.leg.agent)
    await to_thread.run_sync(context.workspace.look_at_view, abandon_on_cancel=True)
    return context.workspace.redactor()


def _instructions(workspace: Workspace, traits: EngineTraits) -> tuple[Attachment, ...]:
    """The workspace's instruction files. sayso's own loop gets its parent folders' too."""
    root, privacy = workspace.root, workspace.privacy
    top = (top_of(root) or root) if traits.own_loop else root
    found: dict[str, str] = {}
    for folder, name in product(folders_down(top, root), traits.instructions):
        file = folder / name
        if traits.own_loop and not os.path.lexists(file):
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


def without_barred(brief: Brief, privacy: Privacy) -> Brief:
    """A local agent's brief, less the files that a subfolder's limits deny that agent."""
    if not privacy.bars_any:
        return brief
    is_barred = privacy.is_barred

    def tried(each: Tried) -> Tried:
        return replace(each, diff=PRIVATE_TEXT) if any(map(is_barred, each.files)) else each

    def entry(each: Entry) -> Entry:
        match each:
            case Used(files=files) if any(map(is_barred, files)):
                return replace(each, arguments="{}", output=PRIVATE_TEXT, files=())
            case Changed(files=files) if any(map(is_barred, files)):
                return replace(each, diff=PRIVATE_TEXT)
            case Tried():
                return tried(each)
            case _:
                return each

    return replace(
        brief,
        history=tuple(map(entry, brief.history)),
        tried=tuple(map(tried, brief.tried)),
        attached=tuple(each for each in brief.attached if not is_barred(each.path)),
        instructions=tuple(each for each in brief.instructions if not is_barred(each.path)),
        images=tuple(each for each in brief.images if not is_barred(each.name)),
    )
