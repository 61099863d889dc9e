"""The file in which Codex keeps a thread, read for what its stream leaves out.

The stream gives usage only for a turn that succeeds, and only as the thread's total. It does not
mention a command that the sandbox blocked, although the model is sent that command's output.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct

from ..state import find_record
from .frames import Usage

_THREAD: Final = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _Part(Struct, frozen=True):
    text: str = ""


class _Info(Struct, frozen=True):
    total_token_usage: Usage


class _Payload(Struct, frozen=True):
    info: _Info | None = None
    output: str | list[_Part] | None = None


class _Line(Struct, frozen=True):
    payload: _Payload


@dataclass(frozen=True, slots=True)
class Rollout:
    end: int = 0
    """The offset up to which the file was read."""
    usage: Usage | None = None
    outputs: tuple[str, ...] = ()
    """The results of tools, as the model got them."""


def find_rollout(home: Path, thread: str | None) -> Path | None:
    if not (thread and _THREAD.fullmatch(thread)):
        return None
    return find_record(home, f"sessions/*/*/*/rollout-*-{thread}.jsonl")


def read_rollout(home: Path, thread: str | None, start: int = 0) -> Rollout:
    if not (path := find_rollout(home, thread)):
        return Rollout()
    usage: Usage | None = None
    outputs: list[str] = []
    with path.open("rb") as file:
        file.seek(start)
        for line in file:
            # The file has many other kinds of line, and a crash can cut its last.
            with suppress(ValueError, RecursionError):
                match msgspec.json.decode(line, type=_Line).payload:
                    case _Payload(info=_Info(total)):
                        usage = total
                    case _Payload(output=str(text)):
                        outputs.append(text)
                    case _Payload(output=list(parts)):
                        outputs.append("".join(part.text for part in parts))
                    case _:
                        pass
        return Rollout(file.tell(), usage, tuple(outputs))
