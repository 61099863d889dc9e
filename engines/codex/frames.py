"""The JSON that Codex writes: the stream of `codex exec --json`, and a thread's rollout file.

Only what sayso uses is declared. The CLI gains frames, items and fields with most releases, so a
frame's `type` says which fields are set, and the rest is passed over.

The stream gives usage only for a turn that succeeds, and only as the thread's total. It does not
mention a command that the sandbox blocked, although the model is sent that command's output.
"""

import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import msgspec
from anyio.abc import AnyByteReceiveStream
from msgspec import Struct

from ...wire.framing import BadFrameError, Lines
from ..agent_folder import find_record

_THREAD: Final = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class CodexUsage(Struct, frozen=True):
    """The tokens of a thread, over all of its turns."""

    input_tokens: int = 0
    output_tokens: int = 0


class Problem(Struct, frozen=True):
    message: str = ""


class ChangedPath(Struct, frozen=True):
    path: str


class CodexItem(Struct, frozen=True):
    id: str = ""
    type: str = ""
    status: str = ""
    text: str = ""
    message: str = ""
    command: str = ""
    aggregated_output: str = ""
    exit_code: int | None = None
    changes: tuple[ChangedPath, ...] = ()
    server: str = ""
    tool: str = ""
    arguments: Any = None
    result: Any = None
    error: Problem | None = None


class CodexFrame(Struct, frozen=True):
    type: str
    thread_id: str = ""
    message: str = ""
    item: CodexItem = CodexItem()
    usage: CodexUsage | None = None
    error: Problem = Problem()


async def read_frames(output: AnyByteReceiveStream) -> AsyncGenerator[CodexFrame]:
    lines = Lines(output)
    while line := await lines.receive():
        try:
            frame = msgspec.json.decode(line, type=CodexFrame)
        except (ValueError, RecursionError) as error:
            raise BadFrameError(str(error)) from None
        yield frame


class _RolloutPart(Struct, frozen=True):
    text: str = ""


class _Info(Struct, frozen=True):
    total_token_usage: CodexUsage


class _Payload(Struct, frozen=True):
    info: _Info | None = None
    output: str | list[_RolloutPart] | None = None


class _RolloutLine(Struct, frozen=True):
    payload: _Payload


@dataclass(frozen=True, slots=True)
class Rollout:
    """What was read from the file in which Codex records a thread."""

    end: int = 0
    """The offset up to which the file was read."""
    usage: CodexUsage | None = None
    outputs: tuple[str, ...] = ()
    """The results of tools, as the model got them."""


def find_rollout(home: Path, thread: str | None) -> Path | None:
    if not (thread and _THREAD.fullmatch(thread)):
        return None
    return find_record(home, f"sessions/*/*/*/rollout-*-{thread}.jsonl")


def read_rollout(home: Path, thread: str | None, start: int = 0) -> Rollout:
    if not (path := find_rollout(home, thread)):
        return Rollout()
    usage: CodexUsage | None = None
    outputs: list[str] = []
    with path.open("rb") as file:
        file.seek(start)
        for line in file:
            # The file has many other kinds of line, and a crash can cut its last.
            with suppress(ValueError, RecursionError):
                match msgspec.json.decode(line, type=_RolloutLine).payload:
                    case _Payload(info=_Info(total)):
                        usage = total
                    case _Payload(output=str(text)):
                        outputs.append(text)
                    case _Payload(output=list(parts)):
                        outputs.append("".join(part.text for part in parts))
                    case _:
                        pass
        return Rollout(file.tell(), usage, tuple(outputs))
