"""What a local model is told of its surroundings: the platform, the branch, the layout, the check.

It is part of the system prompt, and a server reads the whole conversation again if that changes.
So it is written once, kept in the session's folder, and says that it describes the start.
"""

import os
import platform
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from subprocess import SubprocessError
from typing import Final

import anyio
from anyio.to_thread import run_sync

from ...core.text import one_line, printable
from ...privacy.ignore import IgnoreRules
from ...privacy.repository import config_files, excludes_files, run_git, top_of
from ...tree import VERSION_CONTROL, is_remade, listing, name_in
from ...workspace.files.operations import legible
from ..workspace import Workspace

_GIT_S: Final = 1
_MAX_CHANGES: Final = 20
_MAX_ENTRIES: Final = 60
_MAX_INNER_ENTRIES: Final = 12
_LAYOUT_CHARS: Final = 2_500
_STATUS: Final = "status --porcelain -z --branch --no-renames --no-ahead-behind --ignore-submodules"


async def briefing(workspace: Workspace, check: str | None) -> str:
    """The session's briefing: the one that it was first given, in this process or an earlier."""
    kept = workspace.folder / "briefing"
    head = f"The project is in {printable(str(workspace.root))}."
    with suppress(OSError, ValueError):
        if (text := kept.read_text("utf-8")).startswith(f"{head}\n"):
            return text
    system = platform.system().replace("Darwin", "macOS")
    parts = [head, f"The platform is {system} on {platform.machine()}."]
    parts += [f"The project's check is: {printable(check)}"] if check else []
    with anyio.move_on_after(_GIT_S):
        parts += await run_sync(_repository, workspace, abandon_on_cancel=True)
    text = "\n".join([*parts, *await run_sync(_layout, workspace)])
    with suppress(OSError):
        for folder in (workspace.folder.parent, workspace.folder):
            folder.mkdir(0o700, exist_ok=True)
        kept.touch(0o600)
        kept.write_text(text, "utf-8")
    return text


def _repository(workspace: Workspace) -> list[str]:
    root = workspace.root
    if not (top := top_of(root)):
        return ["It is not in a git repository."]
    try:
        branch, *rows = os.fsdecode(_status(top, root)).split("\0")[:-1]
    except (OSError, ValueError, SubprocessError):
        return []
    named = ((row[:2], os.path.relpath(top / row[3:], root) + _slash(row)) for row in rows)
    changes = [f"{how} {_shown(p)}" for how, p in named if not workspace.privacy.is_private(p)]
    name = _shown(branch.removeprefix("## ").removeprefix("No commits yet on ").partition("...")[0])
    state = "with these changes not committed:" if changes else "with nothing to commit."
    return [f"The git branch is {name}, {state}", *_first(changes, _MAX_CHANGES)]


def _status(top: Path, root: Path) -> bytes:
    """git's status, with every setting turned off by which a repository could run a program."""
    keys = {key for _, pairs in config_files(top) for key, _ in pairs if key.startswith("filter.")}
    if any("=" in key for key in keys):
        raise ValueError("a filter cannot be turned off")
    ignores = [f"core.excludesFile={file}" for file in excludes_files(top) if file.is_file()]
    settings = ["core.fsmonitor=false", *(f"{key}=" for key in keys), *ignores[-1:]]
    options = (word for setting in settings for word in ("-c", setting))
    return run_git("-C", str(root), "--no-optional-locks", *options, *_STATUS.split(), "--", ".")


def _layout(workspace: Workspace) -> list[str]:
    """The top of the workspace, and as much as fits of what its folders hold."""
    root, lines, room = workspace.root, list[str](), _LAYOUT_CHARS
    rules = IgnoreRules().around(root, None).reading(root)
    for path in _first(_entries(workspace, "", rules), _MAX_ENTRIES):
        inner: list[str] = []
        if path.endswith("/") and room > 0:
            inner = _entries(workspace, path, rules.reading(root / path))
        names = _first([each.removeprefix(path) for each in inner], _MAX_INNER_ENTRIES)
        lines.append(" ".join(map(_shown, [path, *names])))
        room -= len(lines[-1])
    return ["Its files, with what each folder holds:", *lines] if lines else ["It has no files."]


def _entries(workspace: Workspace, folder: str, rules: IgnoreRules) -> list[str]:
    try:
        entries = listing(workspace.root, folder)
    except OSError:
        return []
    if is_remade(folder, entries):
        return []
    paths = sorted(path for path in entries if name_in(path) not in VERSION_CONTROL)
    shown = (path for path in paths[:1_000] if not rules.ignores(f"{workspace.root}/{path}"))
    return [path for path in shown if not workspace.privacy.is_private(path)]


def _first(lines: Iterable[str], limit: int) -> list[str]:
    lines = [*lines]
    return [*lines[:limit], "(and more)"] if lines[limit:] else lines


def _slash(path: str) -> str:
    return "/" if path.endswith("/") else ""


def _shown(name: str) -> str:
    return printable(one_line(legible(name)))
