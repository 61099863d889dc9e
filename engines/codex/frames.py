"""The lines of JSON that `codex exec --json` writes.

Only what sayso uses is declared. The CLI gains frames, items and fields with most releases, so a
frame's `type` says which fields are set, and the rest is passed over.
"""

from collections.abc import AsyncGenerator
from typing import Any

import msgspec
from anyio.abc import AnyByteReceiveStream
from msgspec import Struct

from ...wire.framing import BadFrameError, Lines


class Usage(Struct, frozen=True):
    """The total of a thread, over all of its turns."""

    input_tokens: int = 0
    output_tokens: int = 0


class Problem(Struct, frozen=True):
    message: str = ""


class Change(Struct, frozen=True):
    path: str


class Item(Struct, frozen=True):
    id: str = ""
    type: str = ""
    status: str = ""
    text: str = ""
    message: str = ""
    command: str = ""
    aggregated_output: str = ""
    exit_code: int | None = None
    changes: tuple[Change, ...] = ()
    server: str = ""
    tool: str = ""
    arguments: Any = None
    result: Any = None
    error: Problem | None = None


class Frame(Struct, frozen=True):
    type: str
    thread_id: str = ""
    message: str = ""
    item: Item = Item()
    usage: Usage | None = None
    error: Problem = Problem()


async def read_frames(output: AnyByteReceiveStream) -> AsyncGenerator[Frame]:
    lines = Lines(output)
    while line := await lines.receive():
        try:
            frame = msgspec.json.decode(line, type=Frame)
        except (ValueError, RecursionError) as error:
            raise BadFrameError(str(error)) from None
        yield frame
