"""Putting together what an engine is told, and what must be kept from it."""

from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from itertools import filterfalse, product
from pathlib import Path
from typing import Final

import msgspec
from anyio import to_thread
from msgspec.structs import replace

from ...agent.repair.evidence import BUDGET, with_evidence
from ...agent.repair.project import Project
from ...config.agents import EmbeddedAgent, OpenAIAgent
from ...config.paths import find_home
from ...core.check.suspects import Suspects
from ...core.handoff.brief import LARGE_WINDOW, Attachment, Brief, instructions_within, left_out
from ...core.handoff.consult import CODE_BYTES
from ...core.line_numbers import without_numbers
from ...core.routing.route import CHECKED_TASK
from ...core.text import clip
from ...engines.base import Engine, EngineTraits
from ...events import Changed, Entry, Image, Tried, Used
from ...privacy import PRIVATE_TEXT, Privacy, Redactor
from ...privacy.ignore import walk
from ...privacy.repository import folders_down, top_of
from ...workspace.files.instructions import InstructionReader, own_file
from ...workspace.history.changes import name_of
from ..context import TurnContext
from ..recipes import Recipes
from ..workspace import Workspace
from .briefing import briefing
from .mentions import Mentioned, has_mentions, mentioned

_INSTRUCTION_BYTES: Final = 128_000
_LISTING_BYTES: Final = 20_000
_OF_OTHER_AGENTS: Final = (".claude/CLAUDE.md", ".codex/AGENTS.md")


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
    instructions, cuts = await to_thread.run_sync(_instructions, context, traits)
    basis = "" if afresh else _basis(context, instructions) + ("+view" if on_copy else "")
    thread = None if afresh else conversation.threads.get(turn.leg.agent)
    if thread and not (thread.basis == basis and await engine.remembers(thread.id)):
        thread = None
    brief = Brief(
        prompt=prompt,
        typed=context.typed,
        only=workspace.view.only or (),
        asks_by_command=not traits.own_loop,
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
        notices=(*named.notices, *(() if thread else cuts)),
        briefing=await _briefing(context),
        listing=await to_thread.run_sync(_listing, workspace) if traits.listing else "",
        tools=await recipes.tools() if traits.own_loop else (),
        may_fetch=not turn.route.policy.local_only,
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
    view = workspace.view if workspace.view.only else None
    project = Project(workspace.root, workspace.privacy, view)
    look = partial(with_evidence, project, brief, budget, by_words=by_words, recent=recent)
    return await to_thread.run_sync(look, abandon_on_cancel=True)


def _basis(context: TurnContext, instructions: tuple[Attachment, ...]) -> str:
    """A digest of the destination and the limits. A thread resumes only if that is unchanged."""
    config, turn = context.config, context.turn
    agent = turn.leg.agent
    where = config.settings.agents[agent].target, turn.found[agent].destination, turn.leaves_machine
    root, hidden = str(context.workspace.root), config.settings.sandbox.hidden
    terms = root, context.workspace.privacy.patterns, hidden, instructions
    if only := context.workspace.view.only:  # A wider thread would send its files again.
        terms = *terms, only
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
                secrets.learn(without_numbers(used.output), path)
    context.workspace.open_view(context.turn.leg.agent)
    await to_thread.run_sync(context.workspace.look_at_view, abandon_on_cancel=True)
    return context.workspace.redactor()


def _instructions(
    context: TurnContext, traits: EngineTraits
) -> tuple[tuple[Attachment, ...], list[str]]:
    """The workspace's instruction files, and notices of what was left out of them.

    sayso's own loop gets the parent folders' too, and on this machine the person's own.
    """
    workspace, leaves = context.workspace, context.turn.leaves_machine
    root, is_seen = workspace.root, workspace.view.holds if leaves else None
    top = (top_of(root) or root) if traits.own_loop else root
    reader = InstructionReader(root, top, workspace.privacy, is_seen)
    if traits.own_loop and not leaves:
        reader.add_personal(find_home().config.with_name("AGENTS.md"))
        for name in _OF_OTHER_AGENTS:
            reader.add_personal(Path.home() / name)
    for folder, name in product(folders_down(top, root), traits.instructions):
        reader.add(own_file(folder) if traits.own_loop else folder / name)
    agent = context.config.settings.agents[context.turn.leg.agent]
    if isinstance(agent, OpenAIAgent | EmbeddedAgent):
        room = min(agent.context_tokens or _INSTRUCTION_BYTES, _INSTRUCTION_BYTES)
    else:
        room = min(agent.handoff_bytes // 2, _INSTRUCTION_BYTES)
    instructions, cuts = instructions_within(reader.found, room)
    return instructions, [*reader.notices, *cuts]


async def _briefing(context: TurnContext) -> str:
    """The briefing, unless the agent is off the machine or its config shows that it gets none."""
    agent = context.config.settings.agents[context.turn.leg.agent]
    if context.turn.leaves_machine or not isinstance(agent, OpenAIAgent | EmbeddedAgent):
        return ""
    is_small = (agent.context_tokens or LARGE_WINDOW) < LARGE_WINDOW
    check = context.config.check_for(CHECKED_TASK) or context.config.suggested_check
    return "" if is_small else await briefing(context.workspace, check)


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
        briefing="",  # It is written once, perhaps for an agent that may list those folders.
        history=tuple(map(entry, brief.history)),
        tried=tuple(map(tried, brief.tried)),
        attached=tuple(each for each in brief.attached if not is_barred(each.path)),
        instructions=tuple(each for each in brief.instructions if not is_barred(each.path)),
        images=tuple(each for each in brief.images if not is_barred(each.name)),
    )
