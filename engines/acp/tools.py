"""Translating an agent's account of a tool call."""

import json
import os
from pathlib import Path
from typing import Final, cast

from msgspec.structs import replace

from ...core.text import one_line
from ...core.tool_policy import ToolCall
from ...events import ToolKind
from ...wire.content import Diff, ToolFields
from .profile import Profile

# To move or delete is no plain edit: it can be done to a folder, and need not name all it touches.
_KINDS: Final[dict[str | None, ToolKind]] = {
    "read": "read",
    "search": "search",
    "edit": "edit",
    "execute": "execute",
    "fetch": "fetch",
}
_PATH_KEYS: Final = ("path", "file_path", "filePath", "filepath")


def translate(fields: ToolFields, profile: Profile, root: Path) -> ToolCall:
    raw: object = fields.raw_input
    given = cast(dict[str, object], raw) if isinstance(raw, dict) else {"input": raw} if raw else {}
    arguments = json.dumps(given, ensure_ascii=False).encode(errors="replace").decode()
    kind = _KINDS.get(fields.kind, "other")
    is_web = kind == "fetch" or "url" in given or fields.title == "websearch"
    paths = [location.path for location in fields.locations or ()]
    paths += [part.path for part in fields.content or () if isinstance(part, Diff)]
    paths += [path for key in _PATH_KEYS if isinstance(path := given.get(key), str)]
    call = ToolCall(
        kind="other" if "command" in given and kind != "execute" else kind,
        tool=fields.kind or one_line(fields.title or "tool"),
        arguments=arguments,
        text=f"{fields.title or 'A tool'} {arguments}".removesuffix(" {}"),
        paths=tuple(dict.fromkeys(paths)),
        destination="the web" if is_web else "",
        hears_why=False,
        is_tracked=not profile.asks_first,
    )
    match call.kind, given:
        case "execute", {"command": str(command)}:
            return replace(call, text=command)
        case "search", {"pattern": str(pattern)}:
            within = call.paths or (".",)
            subject = f"{pattern} in {', '.join(within)}"
            return replace(call, subject=subject, paths=within, glob=pattern)
        case "search", _:
            return replace(call, paths=call.paths or (".",), glob=None)
        case "read", _:
            read = (os.path.normpath(root / os.path.expanduser(path)) for path in call.paths)  # noqa: PTH111
            attached = (file for path in read for file in profile.attachments(root, Path(path)))
            return replace(call, attached=tuple(map(str, attached)))
        case _:
            return call
