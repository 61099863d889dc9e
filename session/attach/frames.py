"""The socket's messages: JSON, one a line. A guest says `hello`, then calls; the owner replies."""

from typing import Final, Generic, TypeAlias, TypeVar

import anyio
import msgspec
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from ...events import Command, Receipt, SurfaceInfo, Update

MAX_FRAME_BYTES: Final = 64_000_000
TOO_LARGE: Final = Receipt(
    False, f"A frame is larger than the limit of {MAX_FRAME_BYTES // 1_000_000} MB. Send less."
)
GONE: Final = (
    anyio.IncompleteRead,
    anyio.DelimiterNotFound,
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
    def __init__(self, stream: ByteStream, decoder: "msgspec.json.Decoder[_In]") -> None:
        self.stream = stream
        self._lines = BufferedByteReceiveStream(stream)
        self._decoder = decoder
        self._sending = anyio.Lock(fast_acquire=True)

    async def receive(self) -> _In | None:
        """The next frame; None for one that this version cannot read."""
        line = await self._lines.receive_until(b"\n", MAX_FRAME_BYTES + 1)
        try:
            return self._decoder.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None

    async def send(self, frame: FromGuest | FromOwner) -> None:
        async with self._sending:
            await self.stream.send(msgspec.json.encode(frame) + b"\n")
