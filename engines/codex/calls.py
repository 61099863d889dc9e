"""What one of Codex's items says that a tool did."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Final

import msgspec

from ...core.tool_policy import ToolCall
from ...events import ToolStatus
from ...workspace.paths import Place, locate
from .frames import Item
from .launch import GUARDED

_WORD: Final = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s'";|&<>()]+)""")
_MAX_WORDS: Final = 200
_SAMPLE_CHARS: Final = 200_000


@dataclass(frozen=True, slots=True)
class Call:
    made: ToolCall
    status: ToolStatus
    output: str = ""
    files: tuple[str, ...] = ()
    """The files whose text is in a command's output."""


def read_call(root: Path, item: Item) -> Call | None:
    """None for an item that is not a tool call. This reads files."""
    status: ToolStatus = "ok" if item.status == "completed" else "failed"
    match item.type:
        case "command_execution":
            command, output = _unwrap(item.command), item.aggregated_output
            files = tuple(_shown_files(root, command, output)) if output else ()
            call = Call(
                ToolCall("execute", "shell", _json(command=command), command), status, output, files
            )
            # A rejected command is reported as a failed one that never ran.
            is_rejected = item.status == "failed" and item.exit_code is None and not output
        case "file_change":
            places = [locate(root, change.path) for change in item.changes]
            paths = tuple(place.name for place in places)
            call = Call(ToolCall("edit", "apply_patch", _json(paths=paths), paths=paths), status)
            is_rejected = item.status == "failed" and any(map(_needs_approval, places))
        case "mcp_tool_call":
            tool = f"{item.server}.{item.tool}"
            output = item.error.message if item.error else msgspec.json.encode(item.result).decode()
            call = Call(
                ToolCall("other", tool, _json(arguments=item.arguments), tool), status, output
            )
            is_rejected = bool(item.error and re.search("approval|rejected|cancelled", output))
        case _:
            return None
    return replace(call, status="denied") if is_rejected or item.status == "declined" else call


def _json(**arguments: object) -> str:
    return msgspec.json.encode(arguments).decode()


def _needs_approval(place: Place) -> bool:
    return place.zone != "inside" or place.name.partition("/")[0] in GUARDED


def _unwrap(command: str) -> str:
    """The model's own words, without the `bash -lc` around them."""
    with suppress(ValueError):
        match shlex.split(command):
            case [shell, "-c" | "-lc", inner] if PurePath(shell).name.endswith("sh"):
                return inner
            case _:
                pass
    return command


def _shown_files(root: Path, command: str, output: str) -> Iterator[str]:
    """Codex reads through its shell. A file counts if it is named and a line of it came back."""
    words = dict.fromkeys(map("".join, _WORD.findall(command)))
    for word in list(words)[:_MAX_WORDS]:
        with suppress(OSError, ValueError):
            place = locate(root, word)
            if place.path.is_file():
                with place.path.open(encoding="utf-8", errors="replace") as file:
                    lines = set(map(str.strip, file.read(_SAMPLE_CHARS).splitlines()))
                if any(len(line) > 2 and line in output for line in lines):
                    yield place.name
