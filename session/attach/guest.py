"""The guest's end of the socket: a `Link` like any other.

There is no reader task. Whoever is waiting, for an update or for a reply, reads the next frame for
both. So a surface can send in the middle of its loop over updates, and one that stops reading holds
no growing buffer.
"""

from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count

import anyio
import msgspec

from ...config import Home
from ...events import Command, Receipt, SaysoError, SurfaceInfo, Update
from ...wire.framing import MAX_FRAME_BYTES
from ..surface import Link
from .socket import (
    GONE,
    TOO_LARGE,
    Channel,
    CommandFrame,
    FromOwner,
    Hello,
    ReceiptFrame,
    socket_path,
)


@asynccontextmanager
async def attach(home: Home, session: str, info: SurfaceInfo) -> AsyncGenerator[Link]:
    """Link to a session that another process owns."""
    path = socket_path(home, session)
    try:
        stream = await anyio.connect_unix(path)
    except OSError as error:
        message = f"Session {session} is not live. `sayso resume {session}` takes it up again."
        raise SaysoError(message) from error
    async with stream:
        channel = Channel(stream, msgspec.json.Decoder[FromOwner](FromOwner))
        with suppress(*GONE):  # The link then finds itself ended.
            await channel.send(Hello(info))
        yield _SocketLink(session, channel)


class _SocketLink:
    def __init__(self, session: str, channel: Channel[FromOwner]) -> None:
        self.session = session
        self._channel = channel
        self._updates: deque[Update] = deque()
        self._receipts: dict[int, Receipt] = {}
        self._ids = count(1)
        self._reading = anyio.Lock(fast_acquire=True)

    async def updates(self) -> AsyncGenerator[Update]:
        while await self._read_until(lambda: bool(self._updates)):
            yield self._updates.popleft()

    async def send(self, command: Command) -> Receipt:
        call = CommandFrame(next(self._ids), msgspec.Raw(msgspec.json.encode(command)))
        if len(msgspec.json.encode(call)) > MAX_FRAME_BYTES:
            return TOO_LARGE  # Sending it would cost the connection.
        with suppress(*GONE):
            await self._channel.send(call)
        await self._read_until(lambda: call.id in self._receipts)
        return self._receipts.pop(call.id, Receipt(False, "The session has ended."))

    async def _read_until(self, arrived: Callable[[], bool]) -> bool:
        with suppress(*GONE):
            while not arrived():
                async with self._reading:
                    match None if arrived() else await self._channel.receive():
                        case None:
                            pass
                        case ReceiptFrame(id, receipt):
                            self._receipts[id] = receipt
                        case update:
                            self._updates.append(update)
        return arrived()
