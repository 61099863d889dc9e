"""The one way that a session changes: an event goes to disk, then to the state, then to the bus."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio
import anyio.lowlevel

from ..core.consent.egress import Approvals
from ..core.consent.remembered_answers import RememberedAnswers
from ..core.state.session import State
from ..events import Event, Halted, RouteDecided
from ..events.bus import Bus
from ..store.schema import LogError
from ..store.writer import Writer


class Journal:
    def __init__(self, writer: Writer, state: State) -> None:
        self.state = state
        self.approvals = Approvals()
        self.remembered_answers = RememberedAnswers()
        self.bus = Bus(writer.head.seq, writer.read_after)
        self.halted: Halted | None = None
        self.path = writer.path
        self._writer = writer
        self._lock = anyio.Lock(fast_acquire=True)

    @property
    def with_a_yes(self) -> list[str]:
        """The agents that have an approval, or a remembered answer."""
        answers = self.remembered_answers.given
        return [*dict.fromkeys([*self.approvals, *(each.agent for each in answers)])]

    async def commit(self, *events: Event) -> None:
        """Log events that have happened. Cancellation waits until they are in."""
        with anyio.CancelScope(shield=True):
            async with self._lock:
                await self._append(*events)

    @asynccontextmanager
    async def deciding(self) -> AsyncGenerator[Callable[..., Awaitable[int]]]:
        """Hold the state still, so that nothing can come between a decision and its events."""
        async with self._lock:
            await anyio.lowlevel.checkpoint_if_cancelled()
            yield self._append

    async def _append(self, *events: Event) -> int:
        """Write, fold and publish the events. Returns the `seq` of the last."""
        if not events:
            return self._writer.head.seq
        with anyio.CancelScope(shield=True):
            try:
                records = await self._writer.append(events, self._turn_number(events[0]))
            except LogError as error:
                self.halted = Halted(str(error))
                self.bus.publish(self.halted)
                raise
            for event, record in zip(events, records, strict=True):
                self.approvals.apply(event, self.state.requests)
                self.remembered_answers.apply(event, self.state.requests)
                self.state.apply(record)
                self.bus.publish(record)
        return self._writer.head.seq

    def _turn_number(self, first: Event) -> int:
        if isinstance(first, RouteDecided):
            return self.state.latest.number + 1 if self.state.latest else 1
        return self.state.turn.number if self.state.turn else 0
