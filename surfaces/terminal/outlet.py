"""Text on its way to stdout and stderr, in order.

A plain `print` to a full pipe would stop the whole process: the turn, its timeouts, its other
surfaces and its signal handlers. The streams stay blocking, since the shell shares them.
"""

import os
import select
from collections import deque
from typing import Final, TextIO

import anyio

_TIMEOUT_S: Final = 1


class Outlet:
    def __init__(self) -> None:
        self.gave_up = False
        self._is_hurried = False
        self._queued: deque[tuple[int, bytes]] = deque()
        self._flushing = anyio.Lock(fast_acquire=True)

    def put(self, text: str, stream: TextIO) -> None:
        data = text.encode(stream.encoding, stream.errors or "strict")
        # A pipe that has any room takes this much without waiting.
        for start in range(0, len(data), select.PIPE_BUF):
            self._queued.append((stream.fileno(), data[start : start + select.PIPE_BUF]))

    def hurry(self) -> None:
        """From now on, give up on a reader that does not read."""
        self._is_hurried = True

    async def flush(self) -> None:
        async with self._flushing:
            while self._queued and not self.gave_up:
                descriptor, _ = self._queued[0]
                if select.select([], [descriptor], [], 0)[1]:
                    self._write(*self._queued.popleft())
                    continue
                with anyio.move_on_after(_TIMEOUT_S) as waiting:
                    await anyio.wait_writable(descriptor)
                self.gave_up = waiting.cancelled_caught and self._is_hurried

    def _write(self, descriptor: int, data: bytes) -> None:
        try:
            rest = data[os.write(descriptor, data) :]
        except BrokenPipeError:
            # A reader such as `head` may leave early. That is no reason to stop in mid-edit.
            return
        if rest:
            self._queued.appendleft((descriptor, rest))
