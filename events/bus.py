"""Fan-out from one session to its surfaces.

Publishing never waits. Each subscriber has a bounded queue; one that falls behind loses the queue
and reads on from the log by position, so it misses live updates at most, and never an event.
"""

from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Final

import anyio

from .live import CaughtUp, Update
from .stored import Record

BACKLOG: Final = 4096


class _Subscription:
    def __init__(self, head: int) -> None:
        self.starts_after = head
        self.updates: deque[Update] = deque()
        self.filled = anyio.Event()

    def put(self, update: Update, head: int) -> None:
        if len(self.updates) >= BACKLOG:
            self.updates.clear()
            self.starts_after = head
        self.updates.append(update)
        self.filled.set()


class Bus:
    """Passes a session's events and live updates to each subscriber, in order."""

    def __init__(self, head: int, read_after: Callable[[int], Awaitable[Sequence[Record]]]) -> None:
        self.head = head
        self._read_after = read_after
        self._subscriptions: set[_Subscription] = set()
        self._closed = False

    def publish(self, update: Update) -> None:
        for subscription in self._subscriptions:
            subscription.put(update, self.head)
        if isinstance(update, Record):
            self.head = update.seq

    def close(self) -> None:
        """Let each subscriber end, once it has read all that was published."""
        self._closed = True
        for subscription in self._subscriptions:
            subscription.filled.set()

    async def follow(self, after: int, news_after: int) -> AsyncGenerator[Update]:
        """Yield each event past `after` once and in order, with `CaughtUp` past `news_after`."""
        subscription = _Subscription(self.head)
        self._subscriptions.add(subscription)
        try:
            async for record in self._stored(after, news_after):
                yield record
            yield CaughtUp()
            position = max(after, news_after)
            while True:
                if position < (missed := subscription.starts_after):
                    async for record in self._stored(position, missed):
                        yield record
                    position = missed
                elif subscription.updates:
                    update = subscription.updates.popleft()
                    if isinstance(update, Record):
                        position = update.seq
                    yield update
                elif self._closed:
                    return
                else:
                    subscription.filled = anyio.Event()
                    await subscription.filled.wait()
        finally:
            self._subscriptions.discard(subscription)

    async def _stored(self, after: int, last: int) -> AsyncGenerator[Record]:
        while after < last:
            page = await self._read_after(after)
            for record in page[: last - after]:
                yield record
            after = page[-1].seq
