"""What a call to one of Claude Code's tools would do, and whether a person must be asked first.

Only a file tool aimed inside the workspace goes unasked. Whatever is not understood is a question,
and is taken to be able to change any file.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, assert_never

import msgspec

from ...events import RequestKind, ToolKind
from ...workspace.paths import Place, locate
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
_LEAVES_ITS_FOLDER: Final = re.compile(r"(^|[{,])\s*[/~]|\.\.")
_MAX_PATH_CHARS: Final = 1_024
_OUTSIDE: Final = "It is outside the workspace."


@dataclass(frozen=True, slots=True)
class Use:
    kind: ToolKind
    subject: str
    arguments: str
    question: RequestKind | None = "tool"
    reason: str = ""
    writes: tuple[Path, ...] | None = None
    """What it may change in the workspace; None is anything."""
    files: tuple[str, ...] = ()
    """The files whose text is in the call or its result."""
    reads: int | None = None
    """The size of its result, where that can be estimated beforehand."""
    target: str | None = None
    """The path that a file tool is aimed at, as it was written."""
    quotes: bool = False
    """Its result holds lines of files that are not known beforehand."""


def assess(root: Path, tool: str, arguments: Input) -> Use:
    encoded = msgspec.json.encode(arguments).decode()
    kind, quotes = _KINDS.get(tool, "other"), arguments.get("output_mode") == "content"
    target = _target(kind, tool, arguments)
    use = Use(kind, f"{tool} {encoded}", encoded, target=target, quotes=tool == "Grep" and quotes)
    with suppress(ValueError, OSError):
        match use.kind, arguments:
            case "read", _:
                return _read(use, _locate(root, target))
            case "search", {"pattern": str(pattern)}:
                if tool == "Grep" or not _LEAVES_ITS_FOLDER.search(pattern):
                    return _search(use, pattern, _locate(root, target))
            case "edit", _:
                return _edit(use, _locate(root, target))
            case "execute", {"command": str(command)}:
                return replace(use, subject=command, question="shell")
            case _:
                # A subagent's own calls come to us one by one, and are tracked then.
                if use.kind == "fetch" or tool in _SUBAGENTS:
                    return replace(use, writes=())
    return use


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


def _target(kind: ToolKind, tool: str, arguments: Input) -> str | None:
    if kind == "search":
        path = arguments.get("path") or "."
    else:
        path = arguments.get("notebook_path" if tool == "NotebookEdit" else "file_path")
    return path if kind in ("read", "search", "edit") and isinstance(path, str) else None


def _read(use: Use, place: Place) -> Use:
    size = place.path.stat().st_size if place.path.is_file() else 0
    use = replace(use, subject=place.name, writes=(), files=(place.name,), reads=size)
    return _ask_if_outside(use, place)


def _search(use: Use, pattern: str, place: Place) -> Use:
    files = (place.name,) if place.path.is_file() else ()
    use = replace(use, subject=f"{pattern} in {place.name}", writes=(), files=files, reads=0)
    return _ask_if_outside(use, place)


def _ask_if_outside(use: Use, place: Place) -> Use:
    if place.zone == "outside":
        return replace(use, question="read", reason=_OUTSIDE)
    return replace(use, question=None)


def _edit(use: Use, place: Place) -> Use:
    use = replace(use, subject=place.name, writes=(place.path,), files=(place.name,))
    match place.zone:
        case "inside":
            return replace(use, question=None)
        case "protected":
            return replace(use, question="write", reason="It belongs to git or to an agent.")
        case "outside":
            reason = f"{_OUTSIDE} The change cannot be rolled back."
            return replace(use, question="write", reason=reason, writes=())
        case _:
            assert_never(place.zone)


def _locate(root: Path, path: str | None) -> Place:
    if path is None:
        raise ValueError("not a path")
    place = locate(root, path)
    # Claude Code may tidy a path's text first, and "link/.." then leads somewhere else.
    if place.path != locate(root, os.path.normpath(path.strip())).path:
        raise ValueError("the path can be read in two ways")
    return place
