"""The attach socket: where a session listens, and the messages that pass, one JSON a line."""

import os
import socket
import stat
from hashlib import sha256
from pathlib import Path
from typing import Final, Generic, TypeAlias, TypeVar

import anyio
import msgspec
from anyio.abc import ByteStream

from ...config import Home
from ...events import Command, Receipt, SaysoError, SurfaceInfo, Update
from ...wire.framing import MAX_FRAME_BYTES, Lines, OversizedError

_MAX_PATH_BYTES: Final = 103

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
"""The errors that end a connection. A frame past the size limit is one."""


def socket_path(home: Home, name: str) -> Path:
    """A socket's place in a folder that only this user can enter, which is made if need be."""
    path = home.run.resolve() / f"{name}.sock"
    if len(bytes(path)) > _MAX_PATH_BYTES:
        path = home.spare_run / f"{sha256(bytes(path)).hexdigest()[:32]}.sock"
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = path.parent.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise SaysoError(f"{path.parent} must be a folder that only you can use (chmod 700).")
    return path


def is_live(home: Home, session: str) -> bool:
    """Whether a process listens for the session. One that was killed leaves its socket behind."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(socket_path(home, session))) == 0


class _AttachFrame(msgspec.Struct, frozen=True, tag_field="type"):
    pass


class Hello(_AttachFrame, frozen=True, tag="hello"):
    info: SurfaceInfo


class CommandFrame(_AttachFrame, frozen=True, tag="call"):
    id: int
    command: msgspec.Raw
    """The command, still as JSON, so that one which the owner does not know gets a reply."""


class ReceiptFrame(_AttachFrame, frozen=True, tag="reply"):
    id: int
    receipt: Receipt


FromGuest: TypeAlias = Hello | CommandFrame
FromOwner: TypeAlias = ReceiptFrame | Update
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
