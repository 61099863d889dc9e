"""What the fuzzers of the parsers have in common."""

import json
import sys

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from sayso import events as ev

from .session import of, stored

PATIENCE_S = 20


class Lines:
    """Our end of a connection that carries JSON lines."""

    def __init__(self, stream):
        self._stream, self._lines = stream, BufferedByteReceiveStream(stream)

    async def send(self, *lines):
        await self._stream.send(b"".join(line + b"\n" for line in lines))

    async def until(self, wanted):
        with anyio.fail_after(PATIENCE_S):
            while not wanted(frame := json.loads(await self._lines.receive_until(b"\n", 10**8))):
                pass
        return frame


def depths_near_the_limit():
    """Somewhere here a value is just shallow enough for one step, and too deep for the next."""
    return range(sys.getrecursionlimit() - 120, sys.getrecursionlimit())


def assert_unharmed(cloud):
    assert cloud.requests == []
    assert not of(stored(), ev.PermissionApproved)
    assert not [warned for warned in of(stored(), ev.Warned) if "stopped" in warned.text]
