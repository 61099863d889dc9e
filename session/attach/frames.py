"""The socket's messages: JSON, one a line. A guest says `hello`, then calls; the owner replies."""

from typing import Final, Generic, TypeAlias, TypeVar

import anyio
import msgspec
from anyio.abc import ByteStream

from ...events import Command, Receipt, SurfaceInfo, Update
from ...wire.framing import MAX_FRAME_BYTES, Lines, OversizedError

TOO_LARGE: Final = Receipt(
    False, f"A frame is larger than the limit of {MAX_FRAME_BYTES // 1_000_000} MB. Send less."
)
GONE: Final = (
    anyio.EndOfStream,
    OversizedError,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    OSError,
)
"""The ways in which a connection ends. A frame past the limit ends it too."""


class _Frame(msgspec.Struct, frozen=True, tag_field="type"):
    pass


class Hello(_Frame, frozen=True, tag="hello"):
    info: SurfaceInfo


class Call(_Frame, frozen=True, tag="call"):
    id: int
    command: msgspec.Raw
    """Decoded apart, so that a command that the owner does not know still gets a reply."""


class Reply(_Frame, frozen=True, tag="reply"):
    id: int
    receipt: Receipt


FromGuest: TypeAlias = Hello | Call
FromOwner: TypeAlias = Reply | Update
COMMANDS: Final = msgspec.json.Decoder[Command](Command)

_In = TypeVar("_In")


class Channel(Generic[_In]):
    def __init__(
        self, stream: ByteStream, decoder: "msgspec.json.Decoder[_In]", limit: int | None = None
    ) -> None:
        self.stream = stream
        self._lines = Lines(stream, limit)
        self._decoder = decoder
        self._sending = anyio.Lock(fast_acquire=True)

    async def receive(self) -> _In | None:
        """The next frame; None for one that this version cannot read."""
        if not (line := await self._lines.receive()):
            raise anyio.EndOfStream
        try:
            return self._decoder.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None

    async def send(self, frame: msgspec.Struct | None) -> None:
        async with self._sending:
            await self.stream.send(msgspec.json.encode(frame) + b"\n")
