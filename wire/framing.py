"""JSON, one value a line.

This uses the standard library's JSON because msgspec's rejects half a surrogate pair. An editor
that slices a string can send one, and the request must still get an answer under its own id.
"""

import json
from collections.abc import AsyncGenerator, AsyncIterable
from dataclasses import dataclass
from typing import Final

import msgspec

from .errors import Code, RpcError

MAX_FRAME_BYTES: Final = 64_000_000
_HEAD_BYTES: Final = 256


@dataclass(frozen=True, slots=True)
class Oversized:
    """A line past the limit, of which only the start was kept."""

    head: bytes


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


async def lines(chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes | Oversized]:
    """Each line that is not blank. One past the limit is reported at once, and skipped."""
    line, skipping = bytearray(), False
    async for chunk in chunks:
        for index, piece in enumerate(chunk.split(b"\n")):
            if index:
                if line.strip():
                    yield bytes(line)
                line, skipping = bytearray(), False
            if not skipping:
                line += piece
            if len(line) > MAX_FRAME_BYTES:
                head, line, skipping = bytes(line[:_HEAD_BYTES]), bytearray(), True
                yield Oversized(head)
    if line.strip():
        yield bytes(line)
