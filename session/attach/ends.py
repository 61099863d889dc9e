"""The two ends of the socket: a `Link` for the guest, and for the owner one more surface.

A guest has no reader task. Whoever is waiting, for an update or for a reply, reads the next frame
for both. So a surface can send in the middle of its loop over updates, and one that stops reading
holds no growing buffer.
"""

from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Final, Protocol

import anyio
import msgspec
from anyio.abc import SocketStream, TaskGroup
from msgspec import Struct

from ...config import Home
from ...events import Command, Query, Receipt, SaysoError, SurfaceInfo, Update
from ...wire.framing import MAX_FRAME_BYTES, OversizedError
from ..surface import Link, Surface
from .socket import (
    COMMANDS,
    GONE,
    TOO_LARGE,
    Channel,
    CommandFrame,
    FromGuest,
    FromOwner,
    Hello,
    ReceiptFrame,
    socket_path,
)

_HELLO_S: Final = 10
_FAREWELL_S: Final = 1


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


class AddSurface(Protocol):
    async def __call__(self, surface: Surface, *, history: bool, answers: bool) -> None: ...


@asynccontextmanager
async def listen(add: AddSurface, path: Path, *, answers: bool) -> AsyncGenerator[None]:
    """Let other processes attach during the block. Without `answers` they can only watch."""
    path.unlink(missing_ok=True)  # This process holds the log's lock, so any socket is stale.
    try:
        async with (
            await anyio.create_unix_listener(path, mode=0o600) as listener,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(listener.serve, partial(_welcome, add, answers), tasks)
            yield
            tasks.cancel_scope.cancel()
    finally:
        path.unlink(missing_ok=True)


async def _welcome(add: AddSurface, answers: bool, stream: SocketStream) -> None:
    channel = Channel(stream, msgspec.json.Decoder[FromGuest](FromGuest))
    with anyio.move_on_after(_HELLO_S), suppress(*GONE):
        if isinstance(hello := await channel.receive(), Hello):
            await add(_Guest(hello.info, channel, answers), history=True, answers=answers)
            return
    await anyio.aclose_forcefully(stream)


class _Guest(Struct, frozen=True):
    info: SurfaceInfo
    _channel: Channel[FromGuest]
    _may_act: bool

    async def run(self, link: Link) -> None:
        async with self._channel.stream, anyio.create_task_group() as tasks:
            tasks.start_soon(self._take_calls, link, tasks)
            with suppress(*GONE):
                async with aclosing(link.updates()) as updates:
                    async for update in updates:
                        await self._channel.send(update)
            tasks.cancel_scope.cancel()

    async def _take_calls(self, link: Link, tasks: TaskGroup) -> None:
        with suppress(*GONE):
            try:
                while True:
                    if isinstance(call := await self._channel.receive(), CommandFrame):
                        receipt = await _carry_out(call, link, self._may_act)
                        await self._channel.send(ReceiptFrame(call.id, receipt))
            except OversizedError:
                # The call's id was never read. A guest that does not read must still be let go.
                with anyio.move_on_after(_FAREWELL_S):
                    await self._channel.send(ReceiptFrame(0, TOO_LARGE))
        tasks.cancel_scope.cancel()


async def _carry_out(call: CommandFrame, link: Link, may_act: bool) -> Receipt:
    try:
        command = COMMANDS.decode(call.command)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return Receipt(False, f"The session's process does not know this command: {error}.")
    if not (may_act or isinstance(command, Query)):
        return Receipt(False, "This run was started without --remote, so you can only watch.")
    return await link.send(command)
