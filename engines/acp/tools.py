"""What an agent's tool call would do, and whether a person must be asked first.

Only a read, search or edit of named places inside the workspace goes unasked. Whatever is not
understood is a question, and is taken to be able to change any file.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, cast

from anyio.to_thread import run_sync

from ...core.text import one_line
from ...events import RequestKind, ToolKind
from ...wire.content import Diff, ToolFields
from ...workspace.paths import Place, locate
from ...workspace.sandbox.survey import survey
from ..base import Host

_KINDS: Final[dict[str | None, ToolKind]] = {
    "read": "read",
    "search": "search",
    "edit": "edit",
    "delete": "edit",
    "move": "edit",
    "execute": "execute",
    "fetch": "fetch",
}
_PATH_KEYS: Final = ("path", "file_path", "filePath", "filepath")
_LEAVES_ITS_FOLDER: Final = re.compile(r"(^|[{,])\s*[/~]|\.\./")
_WORD: Final = re.compile(r"""[^\s"'`;|&<>()=]+""")
_OUTSIDE: Final = "It is outside the workspace."


@dataclass(frozen=True, slots=True)
class Use:
    kind: ToolKind
    subject: str
    arguments: str
    question: RequestKind | None = "tool"
    reason: str = ""
    places: tuple[Place, ...] = ()

    @property
    def files(self) -> tuple[str, ...]:
        """The files whose text is in the call or its result."""
        has_text = self.kind in ("read", "search", "edit")
        return tuple(place.name for place in self.places if has_text and not place.path.is_dir())

    @property
    def writes(self) -> tuple[Path, ...] | None:
        """What it may change in the workspace; None is anything."""
        if self.kind == "edit" and self.places:
            return tuple(place.path for place in self.places if place.zone != "outside")
        return () if self.kind in ("read", "search", "fetch") else None

    @property
    def reads(self) -> int:
        """The size of its result, as far as that can be told beforehand."""
        paths = (place.path for place in self.places if self.kind == "read")
        return sum(path.stat().st_size for path in paths if os.path.isfile(path))  # noqa: PTH113


def assess(root: Path, call: ToolFields) -> Use:
    raw: object = call.raw_input
    given = cast(dict[str, object], raw) if isinstance(raw, dict) else {"input": raw} if raw else {}
    arguments = json.dumps(given, ensure_ascii=False).encode(errors="replace").decode()
    subject = f"{call.title or 'A tool'} {arguments}".removesuffix(" {}")
    use = Use(_KINDS.get(call.kind, "other"), subject, arguments)
    try:
        use = replace(use, places=tuple(dict.fromkeys(_places(root, call, given))))
    except (ValueError, OSError):
        return use
    names = ", ".join(place.name for place in use.places)
    match use.kind, given:
        case "execute", {"command": str(command)}:
            return replace(use, subject=command, question="shell")
        case _, {"command": _}:
            return replace(use, kind="execute" if use.kind == "execute" else "other")
        case "search", {"pattern": str(pattern)} if not _LEAVES_ITS_FOLDER.search(pattern):
            places = use.places or (locate(root, "."),)
            return _reading(replace(use, subject=f"{pattern} in {names or '.'}", places=places))
        case "read", _ if names:
            return _reading(replace(use, subject=names))
        case "edit", _ if names and call.kind == "edit":
            return _editing(replace(use, subject=names))
        case "edit", _:
            # A folder can be moved or deleted, and the call need not name all that it touches.
            return replace(use, kind="other")
        case _:
            return use


def names_private_file(host: Host, use: Use) -> bool:
    """A command can reach a file without naming it: only a sandbox stops that."""
    places = list(use.places)
    for word in _WORD.findall(use.subject) if use.question == "shell" else ():
        with suppress(ValueError, OSError):
            if (host.root / word).exists():
                places.append(locate(host.root, word))
    is_private = host.shell.walls.privacy.is_private
    return any(is_private(place.name + "/" * place.path.is_dir()) for place in places)


async def minding_private_files(host: Host, use: Use) -> Use:
    """With no sandbox, a search of a folder reads the private files in it too."""
    if use.kind != "search" or await host.shell.is_sandboxed():
        return use
    found = await run_sync(survey, host.root, host.shell.walls.privacy.is_private)
    within = (path for path in found.private for at in use.places if path.is_relative_to(at.path))
    if names := ", ".join(str(path.relative_to(host.root)) for path in within):
        reason = f"There is no sandbox, so it can read private files: {one_line(names, 300)}"
        return replace(use, question="read", reason=reason)
    return use


def _places(root: Path, call: ToolFields, given: dict[str, object]) -> Iterator[Place]:
    paths = [location.path for location in call.locations or ()]
    paths += [part.path for part in call.content or () if isinstance(part, Diff)]
    paths += [path for key in _PATH_KEYS if isinstance(path := given.get(key), str)]
    for path in paths:
        # An agent may tidy a path's text first, and "link/.." then leads somewhere else.
        yield from (locate(root, path), locate(root, os.path.normpath(path)))


def _reading(use: Use) -> Use:
    if any(place.zone == "outside" for place in use.places):
        return replace(use, question="read", reason=_OUTSIDE)
    return replace(use, question=None)


def _editing(use: Use) -> Use:
    zones = {place.zone for place in use.places}
    if "outside" in zones:
        reason = f"{_OUTSIDE} The change cannot be rolled back."
        return replace(use, question="write", reason=reason)
    if "protected" in zones:
        return replace(use, question="write", reason="It belongs to git or to an agent.")
    return replace(use, question=None)
