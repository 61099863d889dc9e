"""A named pipe that tells when the processes that hold it have started, and when all have ended."""

import os

import anyio


class Lifeline:
    def __init__(self, folder):
        self.path = folder / "lifeline"
        os.mkfifo(self.path)
        self._end = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        self.hold = f"exec 9>{self.path}; echo >&9"
        """Shell code after which that shell, and all that it starts, hold the line."""

    async def started(self):
        assert await self._read() == b"\n"

    async def ended(self):
        while await self._read():
            pass
        os.close(self._end)

    async def _read(self):
        with anyio.fail_after(30):
            await anyio.wait_readable(self._end)
        return os.read(self._end, 1)
