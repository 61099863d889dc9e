"""One try's work on a copy of the view, and the merge of its edits into the workspace.

The check then runs in the workspace, where it sees all that it saw before, and a miss is rolled
back as any other is.
"""

import os
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from stat import S_ISLNK
from tempfile import mkdtemp
from typing import NamedTuple

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct

from ...core.consent.tool_policy import BEYOND_BOUNDS, Access, Ask
from ...core.routing.endings import Declined, Done, Ending
from ...core.text import one_line
from ...engines.base import EngineTraits
from ...events import EditsHeld, Event, FileChange, FilesChanged, FileState, MergedBack
from ...privacy.repository import top_of
from ...sandbox.layout import HAS_NAMESPACES, MountedCopy, ViewMounts
from ...sandbox.shell import Shell
from ...sandbox.supervisor import Recorded
from ...workspace.copy.edits import in_old_style
from ...workspace.history.changes import path_of, text_of
from ...workspace.history.history import doing
from ...workspace.history.writes import Observer
from ...workspace.paths import remove_tree
from ..context import TurnContext
from ..egress.gate import Gate


class Settled(NamedTuple):
    refusal: Declined | None
    """What the try's ending becomes if a review turns its edits down."""
    unmerged: tuple[str, ...] = ()


class Answers(Struct):
    """What has been settled about paths of the copy in one try, so that none comes up twice."""

    allowed: set[str] = set()
    refused: set[str] = set()
    named: set[str] = set()

    def unnamed(self, left: Iterable[str]) -> tuple[str, ...]:
        """The unmerged paths that the person has not been told of. They then count as told."""
        news = tuple(path for path in dict.fromkeys(left) if path not in self.named)
        self.named.update(news)
        return news


async def in_its_style(
    context: TurnContext, edits: Sequence[FileChange], traits: EngineTraits
) -> tuple[FileChange, ...]:
    if not traits.old_style:
        return tuple(edits)
    mend = partial(in_old_style, store=context.workspace.history.store)
    return await doing("save the edits", lambda: tuple(map(mend, edits)))


async def settle(
    context: TurnContext,
    gate: Gate,
    ending: Ending | None,
    traits: EngineTraits,
    answers: Answers,
) -> Settled:
    """Merge the copy's edits if the try is done, and else log them as held. No program may run."""
    turn, history = context.turn, context.workspace.history
    edits, left, refusal = tuple[FileChange, ...](), tuple[str, ...](), None
    with anyio.CancelScope(shield=True):
        changes = await context.workspace.copy.changes(history.limit, leaves_built=traits.is_live)
        edits = await in_its_style(context, changes.edits, traits)
        refused = [each.path for each in edits if each.path in answers.refused]
        edits = tuple(each for each in edits if each.path not in answers.refused)
        left = answers.unnamed([*changes.left, *refused])
        if changes.built:
            await context.journal.commit(EditsHeld(turn.leg.agent, changes.built))
    is_good = isinstance(ending, Done) and turn.mode != "plan"
    try:
        with anyio.CancelScope(shield=True):
            await context.live_config.heed_limits()  # git may run something else by now.
        whole, guarded = edits, needing_a_yes(context, edits, answers)
        edits = tuple(each for each in whole if each not in guarded)
        if is_good and guarded:
            is_good = False  # Should the question be withdrawn.
            if await gate.clear_call(turn, question_about(context, guarded)):
                left += tuple(each.path for each in guarded)
            else:
                edits = whole
                context.workspace.open_view(turn.leg.agent)
            is_good = True
        if is_good and edits and turn.mode == "review":
            is_good = False  # Should the question be withdrawn.
            question = Ask(
                "edit", await history.diff(edits, shows_ignored=True), "It was made in a copy."
            )
            if await gate.clear_call(turn, question):
                refusal = Declined("no_change", "Its edits were turned down in review.")
            is_good = refusal is None
    finally:
        if edits and not is_good:
            with anyio.CancelScope(shield=True):
                held = EditsHeld(turn.leg.agent, edits, await history.diff(edits))
                await context.journal.commit(held)
    if is_good and (edits or left):
        return Settled(None, (*await merge(context, edits, left), *left))
    return Settled(refusal)


def needing_a_yes(
    context: TurnContext, edits: Sequence[FileChange], answers: Answers
) -> list[FileChange]:
    """The edits that need a yes: beyond the view, widening it, or to protected files."""
    view, store = context.workspace.view, context.workspace.history.store

    def content(after: FileState | None) -> bytes | None:
        return b"" if after is None else None if S_ISLNK(after.mode) else text_of(after, store)

    steering = {
        each.path: content(each.after)
        for each in edits
        if context.turn.leaves_machine and view.depends_on(each.path)
    }
    widening = steering if view.revealed_by(steering) else {}

    def is_protected(edit: FileChange) -> bool:
        is_in_the_way = not edit.is_folder and view.privacy.leads_to_protected(edit.path)
        if not view.covers(edit.path) and view.holds_if_whole(edit.path):
            return True
        return is_in_the_way or view.privacy.is_protected(edit.path) or edit.path in widening

    found = list(filter(is_protected, edits))
    arrived = {each.after.blob for each in found if each.after and each.after.blob}
    removed = (each for each in edits if not each.after and each not in found)
    found += [each for each in removed if each.before and each.before.blob in arrived]
    answered = answers.allowed | answers.refused
    return [each for each in found if each.path not in answered]


def question_about(context: TurnContext, edits: Sequence[FileChange]) -> Ask:
    view, named = context.workspace.view, [each for each in edits if not each.is_folder] or edits
    beyond = [view.root / path_of(each.path) for each in named if not view.covers(each.path)]
    reasons = [f"It was made in a copy. {BEYOND_BOUNDS}"] if beyond else []
    if any(view.covers(each.path) or view.privacy.is_protected(each.path) for each in named):
        reasons += [
            "It was changed in a copy, and git, an editor or an agent acts on it by itself."
        ]
    # A new file stays in the view. One that the person has under that name was never in it.
    opens = tuple(str(path) for path in beyond if not os.path.lexists(path))
    return Ask("write", ", ".join(each.path for each in named), " ".join(reasons), opens=opens)


async def merge(
    context: TurnContext,
    edits: Sequence[FileChange],
    left: tuple[str, ...] = (),
    *,
    is_last: bool = True,
) -> tuple[str, ...]:
    """Put edits in the workspace, beside what the person has done since. Returns the conflicts.

    Only the last merge of a try can bring ignored files, which then stay in the view.
    """
    turn, journal = context.turn, context.journal
    agent = turn.leg.agent
    with anyio.CancelScope(shield=True):
        await journal.commit(EditsHeld(agent, tuple(edits), merging=True))
        edit = journal.state.edits.find(turn.number, agent, applied=False)
        moved = await context.workspace.mover.move(edit if edits else None, "merge")
        if turn.leaves_machine and is_last:
            await run_sync(context.workspace.view.add_made, [path_of(s.path) for s in moved.steps])
        events: list[Event] = [MergedBack(agent, moved.files, moved.kept, left)]
        if moved.steps:
            diff = await context.workspace.history.diff(moved.steps)
            events.append(FilesChanged(agent, None, moved.steps, diff))
        await journal.commit(*events)
        return moved.kept
    raise AssertionError("nothing cancels this scope")


class AgentFiles:
    """The files that one try works on: the copy, and what a person adds to the view."""

    def __init__(self, context: TurnContext, gate: Gate) -> None:
        self._gate = gate
        self._context, self._turn, self._workspace = context, context.turn, context.workspace
        self.copy: MountedCopy | None = None
        """The copy, while an engine's program is at work in it."""
        self._ground: Path | None = None
        self._has_run = False

    async def make_copy(self, *, is_confined: bool) -> Path:
        """Bring the copy up to date, and return the path at which the program will see it."""
        self.copy = await self._refreshed(is_mounted := HAS_NAMESPACES and is_confined)
        return self._workspace.root if is_mounted else self.copy.folder

    def view_mounts(self) -> ViewMounts:
        """What to mount for the program that works on the copy."""
        self._ground = Path(mkdtemp(prefix="root-", dir=self._workspace.folder))
        return ViewMounts(self.copy, self._added_outside(), self._ground)

    async def widen(self, paths: Iterable[str]) -> None:
        """Put paths that the person has just allowed into a running sandbox, by copying them."""
        from ...workspace.copy.mirror import hand_in

        workspace = self._workspace
        workspace.open_view(self._turn.leg.agent)
        await run_sync(workspace.view.refresh)
        for path in map(Path, paths if self.copy else ()):
            if path.is_relative_to(workspace.root):
                await workspace.copy.add(path)
            elif self._ground:
                await run_sync(hand_in, path, self._ground, workspace.privacy, workspace.masks)

    @asynccontextmanager
    async def command_shell(
        self, access: Access, writes: Recorded | None, notes: list[str]
    ) -> AsyncGenerator[tuple[Shell, Recorded | None]]:
        """A shell on the copy, for a command of sayso's own loop. Its edits merge at its end."""
        workspace, added = self._workspace, self._added_outside()
        shell, shared = workspace.shell, workspace.shared_in_view
        if access == "git":
            self._has_run = False
            # git would take a part of its work tree that it cannot see for deleted.
            whole = top_of(workspace.root) or workspace.root
            yield shell.within(ViewMounts(None, (*added, whole)), shared), writes
            return
        copy = await self._refreshed(
            HAS_NAMESPACES and await shell.is_sandboxed(), self._turn.leg.agent
        )
        self._has_run, ending = True, None
        observer = workspace.history.watching_installs() if await shell.is_watched() else None
        try:
            yield shell.within(ViewMounts(copy, added), shared), _OnCopy(observer)
            ending = Done()
        finally:
            if access == "write":
                refusal, unmerged = await settle(
                    self._context, self._gate, ending, EngineTraits(), Answers()
                )
                if refusal:
                    notes.append("The user turned its changes down, so they are gone.")
                if unmerged:
                    names = one_line(", ".join(unmerged), 300)
                    notes.append(f"These did not reach the user's folder: {names}")

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True), suppress(OSError):
            if self._ground:
                await run_sync(remove_tree, self._ground)

    async def _refreshed(self, is_mounted: bool, builder: str = "") -> MountedCopy:
        copy = self._workspace.copy
        await copy.refresh(
            link_dependencies=not is_mounted, builder=builder, keeps_head=self._has_run
        )
        return MountedCopy(copy.folder, copy.dependencies)

    def _added_outside(self) -> tuple[Path, ...]:
        view = self._workspace.view
        return tuple(path for path in view.added if not path.is_relative_to(view.root))


class _OnCopy:
    """The recording of a command whose writes are found afterwards, by comparing the copy."""

    is_asking = False
    notes: Sequence[str] = ()

    def __init__(self, observer: Observer | None) -> None:
        self.observer = observer

    async def report(self) -> None:
        pass

    become_job = close = report
