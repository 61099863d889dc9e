"""Asking a person about a consult while a local model's tries go on.

The consult is drafted between two tries, when the files are as the person left them, from the turn
as it would stand if the tries had ended there. After a yes, that very draft goes to the gate.
"""

from collections.abc import Awaitable, Callable, Generator
from contextlib import contextmanager
from typing import Final

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from ...core.routing.walk import early_consult
from ...engines import Engine
from ...events import AttemptFinished, Tried
from ..context import TurnContext
from ..egress.drafts import Drafts
from ..egress.gate import Gate, Offered

_MISSES: Final = 3
_PATIENCE_S: Final = 45
"""After this long, one miss is a run of them."""


class EarlyConsult:
    """One attempt's question, which is opened at most once."""

    def __init__(
        self,
        context: TurnContext,
        gate: Gate,
        tasks: TaskGroup,
        inspected: Callable[[str], Awaitable[Engine]],
        drafts_for: Callable[[TurnContext, Engine], Drafts],
    ) -> None:
        self.approved: Offered | None = None
        self._context, self._gate, self._tasks = context, gate, tasks
        self._inspected, self._drafts_for = inspected, drafts_for
        self._due_at = anyio.current_time() + _PATIENCE_S
        self._was_considered = False
        self._running_try = anyio.CancelScope()

    async def after_miss(self, missed: Tried) -> None:
        """Open the question if it is due. The miss must have been taken back."""
        turn, gate = self._context.turn, self._gate
        misses = turn.attempts[-1].misses
        is_due = misses >= _MISSES or anyio.current_time() >= self._due_at
        if self._was_considered or not (is_due and gate.is_attended):
            return
        self._was_considered = True
        if not (leg := early_consult(turn)):
            return
        engine = await self._inspected(leg.agent)
        if not (early_consult(turn) and gate.would_ask(turn, leg)):
            return
        end = AttemptFinished(
            agent=missed.agent,
            outcome="declined",
            cause=missed.cause,
            reason=f"{missed.agent} has just missed with try {misses}.",
            diff=missed.diff,
            files=missed.files,
        )
        ended = replace(turn.attempts[-1], end=end)
        supposed = replace(turn, leg=leg, attempts=[*turn.attempts[:-1], ended])
        drafts = self._drafts_for(replace(self._context, turn=supposed), engine)
        self._tasks.start_soon(self._ask, await gate.offer(supposed, drafts, early=True))

    @contextmanager
    def until_approved(self) -> Generator[None]:
        """Cut the block short at a yes."""
        with anyio.CancelScope() as self._running_try:
            if self.approved:
                self._running_try.cancel()
            yield

    async def _ask(self, offered: Offered) -> None:
        if approved := await self._gate.ask(offered):
            self.approved = approved
            self._running_try.cancel()
