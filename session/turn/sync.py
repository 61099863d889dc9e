"""When the copy and the person's files are brought in step, and what of that is a question.

A live engine's are at each request, soon after each change, and at its end. Any other program's are
when it asks for the check, and what was merged for that is taken back unless its try is done.
"""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Final

import anyio
from anyio.to_thread import run_sync

from ...core.own_interface import require_no_cost_limit
from ...core.routing.endings import Declined, Done, Ending
from ...engines.base import EngineTraits
from ...events import EditsHeld, EditsKept, FileChange, RolledBack, SaysoError
from ...workspace.copy.sync import CopySync
from ..context import TurnContext
from ..egress.gate import Gate
from .clock import AttemptClock
from .copy import Answers, in_its_style, merge, needing_a_yes, question_about, settle

_PAUSE_S: Final = 0.25
"""The time from a change to its round, in which a command can finish what it is writing."""
_POLL_S: Final = 2
"""The time between rounds with no word from the kernel, which may not be watching everything."""


class InStep:
    """One try's syncs, and the end of its work on the copy."""

    def __init__(
        self, context: TurnContext, gate: Gate, traits: EngineTraits, clock: AttemptClock
    ) -> None:
        self._context, self._workspace, self._turn = context, context.workspace, context.turn
        self._gate, self._traits, self._clock = gate, traits, clock
        self._sync: CopySync | None = None
        self._lock, self._answers = anyio.Lock(), Answers()
        self._unasked: dict[str, FileChange] = {}
        self._follower: asyncio.Task[None] | None = None
        self._asker: asyncio.Task[None] | None = None
        self._following, self._asking = anyio.CancelScope(), anyio.CancelScope()
        self.merges = self._turn.mode not in ("plan", "review")
        """Whether edits reach the workspace while the engine is at work."""

    async def start(self) -> None:
        await self._workspace.history.note_head(self._turn.number)
        if self._traits.is_live:
            await self.sync()
            # Not a task group, which would hand the engine's exceptions back wrapped in a group.
            self._follower = asyncio.create_task(self._follow())

    async def sync(self) -> None:
        """Bring both sides in step. This never waits for a person, and no cancel cuts it short."""
        async with self._lock:
            with anyio.CancelScope(shield=True):
                self._sync = self._sync or await self._workspace.copy.follow()
                while await self._round(self._sync):
                    pass

    async def before_request(self) -> None:
        """Bring both sides in step for a live engine's request, unless a new limit stops that."""
        await self.sync()
        if self._traits.is_interactive and self._turn.leaves_machine:
            require_no_cost_limit(self._context.config.policy, self._turn.leg.agent)

    @asynccontextmanager
    async def for_check(self) -> AsyncGenerator[None]:
        """A block in which the workspace holds all the edits that it may."""
        await self.sync()
        await self._await_answers()
        # A round would take for the view's what the check sees of unticked files, or is writing.
        is_partial = self._workspace.privacy.kept_back or self._workspace.view.only
        async with self._lock if is_partial else nullcontext():
            yield

    async def finish(self, ending: Ending | None) -> Declined | None:
        """Settle the copy once its program is gone. Returns the refusal of a review, if any."""
        is_live, is_done = self._traits.is_live, isinstance(ending, Done)
        try:
            await _end(self._follower, self._following)
            if is_live and self._sync:
                with anyio.CancelScope(shield=True):
                    await self.sync()
            if is_done:
                await self._await_answers()
        finally:
            await _end(self._asker, self._asking)
            if self._sync:
                self._sync.close()
                await (self._keep(is_done) if is_live else self._take_back(is_done))
            settled = await settle(self._context, self._gate, ending, self._traits, self._answers)
        return settled.refusal

    async def _round(self, sync: CopySync) -> bool:
        """Returns whether there are edits that had to wait for this round's."""
        context, workspace = self._context, self._workspace
        do = partial(workspace.copy.do, "keep the copy of the workspace in step")
        if await do(sync.catch_up):
            await context.live_config.heed_limits()  # This looks for private files too.
        await do(sync.heed_rules)
        has_more = False
        if self.merges:
            changes = await do(partial(sync.edits, workspace.history.limit))
            if changes.edits or changes.left:
                edits = await self._pass_on(sync, changes.edits, changes.left)
                await do(partial(sync.accept, edits))
            has_more = changes.has_more
        await do(sync.bring_in)
        if sync.may_have_secrets and self._turn.leaves_machine:
            await run_sync(workspace.secrets.refresh)
        return has_more

    async def _pass_on(
        self, sync: CopySync, edits: Sequence[FileChange], left: Sequence[str]
    ) -> list[FileChange]:
        """Merge the edits that need no further yes, and ask. Returns those that are dealt with."""
        context, answers = self._context, self._answers
        edits = await in_its_style(context, edits, self._traits)
        for edit in edits:
            self._unasked.pop(edit.path, None)
        refused = [each for each in edits if each.path in answers.refused]
        guarded = await run_sync(needing_a_yes, context, edits, answers)
        self._unasked |= {each.path: each for each in guarded}
        barred = {*self._unasked, *answers.refused}
        free = [each for each in edits if each.path not in barred]
        if (news := answers.unnamed([*left, *(each.path for each in refused)])) or free:
            await merge(context, free, news, is_last=False)
        # What was refused stays in the copy, until the person's own save has to take its place.
        if replaced := tuple(each for each in refused if sync.is_saved_too(each.path)):
            await context.journal.commit(EditsHeld(self._turn.leg.agent, replaced))
        if self._has_question and not (self._asker and not self._asker.done()):
            self._asker = asyncio.create_task(self._ask(sync))
        return [*free, *replaced]

    @property
    def _has_question(self) -> bool:
        """A new folder is asked about with its first file."""
        return any(not each.is_folder for each in self._unasked.values())

    async def _ask(self, sync: CopySync) -> None:
        with self._asking, self._clock.paused():
            try:
                while self._has_question:
                    edits = [*self._unasked.values()]
                    denial = await self._gate.clear_call(
                        self._turn, question_about(self._context, edits)
                    )
                    async with self._lock:
                        paths = {each.path for each in edits}
                        (self._answers.refused if denial else self._answers.allowed).update(paths)
                        self._unasked = {p: e for p, e in self._unasked.items() if p not in paths}
                        self._workspace.open_view(self._turn.leg.agent)
                        sync.look_again(paths)
                    await self.sync()
            except SaysoError as error:
                self._clock.stop(str(error))

    async def _await_answers(self) -> None:
        if self._asker:
            await asyncio.wait([self._asker])

    async def _follow(self) -> None:
        async def wake(descriptor: int) -> None:
            await anyio.wait_readable(descriptor)
            waiting.cancel_scope.cancel()

        assert self._sync
        with self._following:
            try:
                while True:
                    async with anyio.create_task_group() as waiting:
                        for descriptor in self._sync.descriptors:
                            waiting.start_soon(wake, descriptor)
                        await anyio.sleep(_POLL_S)
                        waiting.cancel_scope.cancel()
                    await anyio.sleep(_PAUSE_S)
                    await self.sync()
            except SaysoError as error:
                self._clock.stop(str(error))

    async def _keep(self, is_done: bool) -> None:
        """The person has built on a live engine's edits, so no decline may take them back."""
        if self._turn.attempts[-1].changes and (self._turn.check or not is_done):
            await self._context.journal.commit(EditsKept(self._turn.leg.agent))

    async def _take_back(self, is_done: bool) -> None:
        agent, journal = self._turn.leg.agent, self._context.journal
        edit = journal.state.edits.find(self._turn.number, agent, applied=True)
        if edit and self._turn.attempts[-1].changes and not is_done:
            moved = await self._workspace.mover.move(edit, "rollback")
            await journal.commit(RolledBack(agent, moved.files, moved.kept, moved.unattributed))


async def _end(task: asyncio.Task[None] | None, scope: anyio.CancelScope) -> None:
    scope.cancel()
    if task:
        with anyio.CancelScope(shield=True):
            await task
