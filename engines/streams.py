"""Reading a program that reports its work as JSON, one frame a line."""

from typing import Final

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from ..core.endings import Failed
from ..core.text import size_text

MAX_FRAME_BYTES: Final = 64_000_000


class BadFrameError(Exception):
    """A line that breaks the protocol."""


async def next_line(lines: BufferedByteReceiveStream) -> bytes | None:
    """The next line that is not blank, or None at the end of the output."""
    try:
        while not (line := await lines.receive_until(b"\n", MAX_FRAME_BYTES)).strip():
            pass
    except anyio.IncompleteRead:
        return None
    except anyio.DelimiterNotFound:
        raise BadFrameError(f"a frame of more than {size_text(MAX_FRAME_BYTES)}") from None
    return line


def unreadable(title: str, agent: str, error: BadFrameError) -> Failed:
    return Failed(
        f"{title} sent something that sayso cannot read: {error}. "
        f"Check that `command` under [agents.{agent}] starts a current version."
    )
