"""Frames on their way out. Queueing one never waits, so they leave in the order of the code."""

from typing import Final

import anyio
from anyio.abc import AnyByteSendStream

_ROOM_BYTES: Final = 1_000_000


class Outbox:
    def __init__(self) -> None:
        self._queued = bytearray()
        self._closed = False
        self._filled = anyio.Event()
        self._taken = anyio.Event()

    def put(self, frame: bytes) -> None:
        if not self._closed:
            self._queued += frame
            self._filled.set()

    async def room(self, backlog: int = _ROOM_BYTES) -> None:
        """Wait, but only if the other end is far behind."""
        while len(self._queued) > backlog:
            await self._taken.wait()

    def close(self) -> None:
        self._closed = True
        self._filled.set()

    async def deliver(self, stream: AnyByteSendStream) -> None:
        """Write until the outbox is closed and empty, or the other end has gone."""
        try:
            while self._queued or not self._closed:
                await self._filled.wait()
                self._filled = anyio.Event()
                if frames := self._take():
                    await stream.send(frames)
        except (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
            self.close()
            self._take()

    def _take(self) -> bytes:
        frames, self._queued = bytes(self._queued), bytearray()
        self._taken.set()
        self._taken = anyio.Event()
        return frames
