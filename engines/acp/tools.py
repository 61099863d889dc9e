"""Reading an agent's account of a tool call, so that it can be judged."""

import json
from typing import Final, cast

from ...events import ToolKind
from ...wire.content import Diff, ToolFields
from ..base import Host
from ..judging import Use, judge_call

# To move or delete is no plain edit: it can be done to a folder, and need not name all it touches.
_KINDS: Final[dict[str | None, ToolKind]] = {
    "read": "read",
    "search": "search",
    "edit": "edit",
    "execute": "execute",
    "fetch": "fetch",
}
_PATH_KEYS: Final = ("path", "file_path", "filePath", "filepath")


def assess(host: Host, call: ToolFields) -> Use:
    raw: object = call.raw_input
    given = cast(dict[str, object], raw) if isinstance(raw, dict) else {"input": raw} if raw else {}
    arguments = json.dumps(given, ensure_ascii=False).encode(errors="replace").decode()
    subject = f"{call.title or 'A tool'} {arguments}".removesuffix(" {}")
    kind = _KINDS.get(call.kind, "other")
    if "command" in given and kind != "execute":
        kind = "other"
    paths = [location.path for location in call.locations or ()]
    paths += [part.path for part in call.content or () if isinstance(part, Diff)]
    paths += [path for key in _PATH_KEYS if isinstance(path := given.get(key), str)]
    if kind == "search" and not paths:
        paths = ["."]
    use = Use(kind, subject, arguments)
    return judge_call(host, use, paths, pattern=given.get("pattern"), command=given.get("command"))
