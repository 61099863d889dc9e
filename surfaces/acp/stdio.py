"""The process's side of `sayso acp`: its standard streams and its signals."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from threading import Thread
from typing import Final, TypeVar

from anyio.abc import ByteSendStream

from ...config import Home
from ...wire.peer import open_peer
from ..signals import on_signal
from .agent import serve

_CHUNK_BYTES: Final = 1 << 20
_T = TypeVar("_T")


async def serve_stdio(home: Home, is_editor: bool) -> None:
    """Serve until stdin ends or a signal comes, and then close every session."""
    source, sink = _take_stdio()
    caught: list[signal.Signals] = []

    def hang_up(number: signal.Signals) -> None:
        caught.append(number)
        peer.hang_up()

    # Signals stay caught while the peer takes its leave.
    async with on_signal(hang_up), open_peer(_Sink(sink)) as peer:
        await serve(home, peer, _chunks(source), is_editor=is_editor)
    if signal.SIGINT in caught:
        raise KeyboardInterrupt


def _take_stdio() -> tuple[int, int]:
    """Move the protocol to private descriptors, out of reach of a stray print or a child."""
    source, sink = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    return source, sink


async def _blocking(call: Callable[[], _T]) -> _T:
    """Standard streams can be files, which no event loop watches, and so they need a thread.

    Not one of anyio's: the process could not exit while that waits on a silent client.
    """
    future = Future[_T]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except OSError as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


async def _chunks(source: int) -> AsyncIterator[bytes]:
    while chunk := await _blocking(partial(os.read, source, _CHUNK_BYTES)):
        yield chunk


@dataclass(frozen=True)
class _Sink(ByteSendStream):
    _descriptor: int

    async def send(self, item: bytes) -> None:
        rest = memoryview(item)
        while rest:
            rest = rest[await _blocking(partial(os.write, self._descriptor, rest)) :]

    async def aclose(self) -> None:
        os.close(self._descriptor)
