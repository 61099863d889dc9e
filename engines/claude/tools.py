"""Reading a call to one of Claude Code's tools, so that it can be judged."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec

from ...events import ToolKind
from ...workspace.paths import locate
from ..base import Host
from ..judging import FILE_KINDS, Use, judge_call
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


def assess(host: Host, tool: str, arguments: Input) -> Use:
    encoded, kind = msgspec.json.encode(arguments).decode(), _KINDS.get(tool, "other")
    # A subagent's own calls come to us one by one, and are tracked then.
    use = Use(kind, f"{tool} {encoded}", encoded, writes=() if tool in _SUBAGENTS else None)
    return judge_call(
        host,
        use,
        _paths(kind, tool, arguments),
        pattern=arguments.get("pattern"),
        command=arguments.get("command"),
        may_be_glob=tool != "Grep",
    )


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


def _paths(kind: ToolKind, tool: str, arguments: Input) -> list[str]:
    if kind == "search":
        path = arguments.get("path") or "."
    else:
        path = arguments.get("notebook_path" if tool == "NotebookEdit" else "file_path")
    return [path] if kind in FILE_KINDS and isinstance(path, str) else []
