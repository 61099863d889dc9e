"""The owner's end of the socket. To the session, each connection is one more surface."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Final, Protocol

import anyio
import msgspec
from anyio.abc import SocketStream, TaskGroup
from msgspec import Struct

from ...events import Query, Receipt, SurfaceInfo
from ...wire.framing import OversizedError
from ..surface import Link, Surface
from .socket import COMMANDS, GONE, TOO_LARGE, Channel, CommandFrame, FromGuest, Hello, ReceiptFrame

_HELLO_S: Final = 10
_FAREWELL_S: Final = 1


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
