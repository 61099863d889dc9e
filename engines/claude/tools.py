"""Translating a call to one of Claude Code's tools."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import replace

from ...core.tool_policy import FILE_KINDS, ToolCall
from ...events import ToolKind
from ...workspace.paths import locate
from .frames import Input

_KINDS: Final[dict[str, ToolKind]] = {
    "Read": "read",
    "Glob": "search",
    "Grep": "search",
    "Edit": "edit",
    "MultiEdit": "edit",
    "NotebookEdit": "edit",
    "Write": "edit",
    "Bash": "execute",
    "WebFetch": "fetch",
    "WebSearch": "fetch",
}
_SUBAGENTS: Final = ("Agent", "Task")
_MAX_PATH_CHARS: Final = 1_024


def translate(tool: str, arguments: Input) -> ToolCall:
    encoded, kind = msgspec.json.encode(arguments).decode(), _KINDS.get(tool, "other")
    call = ToolCall(kind, tool, encoded, f"{tool} {encoded}", paths=_paths(kind, tool, arguments))
    match kind, arguments:
        case "execute", {"command": str(command)}:
            return replace(call, text=command)
        case "search", {"pattern": str(pattern)}:
            subject = " in ".join((pattern, *call.paths))
            return replace(call, subject=subject, glob="" if tool == "Grep" else pattern)
        case "search", _:
            return replace(call, glob=None)
        case _ if tool.startswith("mcp__"):  # sayso's config cannot declare such a server local.
            return replace(call, destination=f"the MCP server {tool.split('__')[1]}")
        case _:
            # A subagent's own calls come to us one by one.
            return replace(call, is_tracked=tool in _SUBAGENTS)


def quotes(tool: str, arguments: Input) -> bool:
    """Whether its result holds lines of files that are not known beforehand."""
    return tool == "Grep" and arguments.get("output_mode") == "content"


def quoted_files(root: Path, output: str) -> tuple[str, ...]:
    """The files that a search's result quotes, each match being a line that starts `path:`."""
    lines = (line[:_MAX_PATH_CHARS] for line in output.split("\n"))
    heads = {line[: colon.start()] for line in lines for colon in re.finditer(":", line)}
    names: set[str] = set()
    for head in heads:
        with suppress(ValueError, OSError):
            if (root / head).is_file():
                names.add(locate(root, head).name)
    return tuple(sorted(names))


def _paths(kind: ToolKind, tool: str, arguments: Input) -> tuple[str, ...]:
    if kind == "search":
        path = arguments.get("path") or "."
    else:
        path = arguments.get("notebook_path" if tool == "NotebookEdit" else "file_path")
    return (path,) if kind in FILE_KINDS and isinstance(path, str) else ()
