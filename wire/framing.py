"""JSON, one value a line: the one line framer, and JSON-RPC's encoding on top of it.

This uses the standard library's JSON because msgspec's rejects half a surrogate pair. An editor
that slices a string can send one, and the request must still get an answer under its own id.
"""

import json
from collections import deque
from collections.abc import AsyncIterable
from enum import IntEnum
from typing import Final

import msgspec

MAX_FRAME_BYTES: Final = 64_000_000
_HEAD_BYTES: Final = 256


class Code(IntEnum):
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    CANCELLED = -32800
    AUTH_REQUIRED = -32000
    NOT_FOUND = -32002


class RpcError(Exception):
    """A JSON-RPC error: a handler raises one to answer with it, and a failed call gets one."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.code, self.data = code, data


class ClosedError(RpcError):
    """The other end went away without answering."""

    def __init__(self) -> None:
        super().__init__(Code.INTERNAL_ERROR, "The connection has closed.")


class BadFrameError(Exception):
    """A line that breaks the protocol."""


class OversizedError(BadFrameError):
    """A line past the limit, of which only the start was kept."""

    def __init__(self, head: bytes, limit: int) -> None:
        super().__init__(f"a frame of more than {limit:,} bytes")
        self.head, self.limit = head, limit


class Lines:
    """The lines of a stream that are not blank. A wait that is cancelled loses none of them.

    A long line ends the reading, and a last line with no newline is dropped, as its writer died
    in it. A `forgiving` reader goes on after a long line, and gets that last one.
    """

    def __init__(
        self, chunks: AsyncIterable[bytes], limit: int | None = None, *, forgiving: bool = False
    ) -> None:
        self._chunks, self._forgiving = aiter(chunks), forgiving
        self._limit = limit or MAX_FRAME_BYTES
        self._ready: deque[bytes | OversizedError] = deque()
        self._line, self._skipping = bytearray(), False

    async def receive(self) -> bytes | None:
        """The next line, or None at the end. Raises `OversizedError` once one passes the limit."""
        while not self._ready:
            try:
                self._split(await anext(self._chunks))
            except StopAsyncIteration:
                if not (self._forgiving and self._line):
                    return None
                self._split(b"\n")
        if isinstance(line := self._ready.popleft(), bytes):
            return line
        if not self._forgiving:
            self._ready.appendleft(line)
        raise line

    def _split(self, chunk: bytes) -> None:
        for index, piece in enumerate(chunk.split(b"\n")):
            if index:
                if self._line.strip():
                    self._ready.append(bytes(self._line))
                self._line, self._skipping = bytearray(), False
            if not self._skipping:
                self._line += piece
            if len(self._line) > self._limit:
                self._ready.append(OversizedError(bytes(self._line[:_HEAD_BYTES]), self._limit))
                self._line, self._skipping = bytearray(), True


def too_large(code: Code) -> RpcError:
    limit = f"{MAX_FRAME_BYTES // 1_000_000} MB"
    return RpcError(code, f"A frame is larger than the limit of {limit}. Send less at a time.")


def encode(message: dict[str, object]) -> bytes:
    value = msgspec.to_builtins({"jsonrpc": "2.0", **message})
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    line = text.encode(errors="backslashreplace")
    if len(line) > MAX_FRAME_BYTES:
        raise too_large(Code.INTERNAL_ERROR)
    return line + b"\n"


def decode(line: bytes) -> object:
    try:
        return json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        message = f"A line is not JSON ({error}). Send one JSON-RPC message a line, in UTF-8."
        raise RpcError(Code.PARSE_ERROR, message) from error
    except MemoryError:
        # Millions of tiny values take many times the room of their text.
        message = "A frame holds more values than fit in memory. Send less at a time."
        raise RpcError(Code.PARSE_ERROR, message) from None
