"""The stand-in for the workspace that aider works in.

It is a new git repository whose index names the workspace's files, so that aider notices when one
is mentioned. A file's text is copied in only when it may be sent, and edits are copied back.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from subprocess import DEVNULL, CalledProcessError
from typing import Final

import anyio
from anyio.to_thread import run_sync

from ...core.tool_policy import ToolCall
from ...events import SaysoError, ToolKind, Used
from ...workspace import files
from ...workspace.ignore import walk
from ...workspace.paths import Place, is_protected_name
from ..base import Host, OpenCall
from .launch import GIT_VARIABLES

_EMPTY_BLOB: Final = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


@dataclass(frozen=True, slots=True)
class _Copy:
    place: Place
    original: bytes | None


class Stage:
    def __init__(self, agent: str, host: Host, folder: Path) -> None:
        self._agent, self._host, self._folder = agent, host, folder
        self._copies: dict[str, _Copy] = {}

    @property
    def files(self) -> tuple[str, ...]:
        """The workspace's files that aider has the text of."""
        return tuple(sorted(c.place.name for c in self._copies.values() if c.original is not None))

    async def build(self, env: Mapping[str, str]) -> None:
        names = await run_sync(self._names)
        self._folder.mkdir()
        index = "".join(f"100644 {_EMPTY_BLOB}\t{name}\0" for name in names).encode()
        git = partial(anyio.run_process, cwd=self._folder, env={**env, **GIT_VARIABLES})
        try:
            await git(["git", "init", "--template="], stdin=DEVNULL)
            if index:  # Given no input, git would wait for the terminal's.
                await git(["git", "update-index", "-z", "--index-info"], input=index)
        except (OSError, CalledProcessError) as error:
            raise SaysoError(f"aider needs git, which failed: {error}. Install git.") from error

    async def admit(self, name: str) -> int | None:
        """Let aider have a file, which need not exist yet. Its size, or None if it may not."""
        call = await self._begin("read", "add", name)
        if denial := await call.permit():
            return await call.finish("denied", denial.reason)
        try:
            original = await self._copy_in(name, call.place)
        except (OSError, ValueError) as error:
            return await call.finish("denied", str(error))
        self._copies[name] = _Copy(call.place, original)
        names = () if original is None else call.files
        if original is not None:
            await self._host.sending(len(original), names)
        await call.finish("ok", "Added to the chat.", names)
        return len(original or b"")

    async def copy_back(self) -> list[str]:
        """Make aider's edits in the workspace. Returns why any could not be made."""
        problems: list[str] = []
        for name, copy in self._copies.items():
            edited = await run_sync(_content, self._folder / name)
            if edited is None or edited == copy.original:
                continue
            call = await self._begin("edit", "edit", copy.place.name)
            denial = await call.permit()
            try:
                if denial:
                    raise SaysoError(denial.reason)
                await self._write(call.place, copy, edited)
            except (OSError, ValueError, SaysoError) as error:
                problems.append(f"{copy.place.name}: {error}")
                await call.finish("failed", str(error))
            else:
                await call.finish("ok", "Edited.", call.files)
        return problems

    async def _begin(self, kind: ToolKind, tool: str, name: str) -> OpenCall:
        arguments = json.dumps({"path": name})
        return await self._host.begin(
            ToolCall(kind, tool, arguments, name, runner="copy", paths=(name,))
        )

    async def _copy_in(self, name: str, place: Place) -> bytes | None:
        # The name has to be harmless here as well as in the workspace, since aider writes to it.
        if not _is_plain(name):
            raise ValueError("It is not a plain name within the workspace.")
        if (original := await run_sync(_content, place.path)) is None:
            return None
        # A copy with its secrets masked would come back with the masks in it.
        used = Used(self._agent, "", "add", place.name, "{}", original.decode(), (place.name,))
        if self._host.outgoing(used).output != used.output:
            raise ValueError("It holds a secret.")
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / name).write_bytes(original)
        return original

    async def _write(self, place: Place, copy: _Copy, edited: bytes) -> None:
        original = copy.original
        if place.path != copy.place.path or await run_sync(_content, place.path) != original:
            raise ValueError("It was changed while aider worked, and is left as it is.")
        if original and 0 < original.count(b"\r\n") == original.count(b"\n"):
            edited = edited.replace(b"\n", b"\r\n")
        await files.write(place.path, edited.decode())

    def _names(self) -> list[str]:
        privacy = self._host.shell.privacy
        is_left_out = privacy.is_private if self._host.off_machine else privacy.is_guarded
        names = (name for name, _ in walk(self._host.root))
        return [name for name in names if _is_plain(name) and not is_left_out(name)]


def _is_plain(name: str) -> bool:
    parts = PurePath(name).parts
    is_inside = not name.startswith((os.sep, "~")) and os.pardir not in parts
    return name.isprintable() and is_inside and not any(map(is_protected_name, parts))


def _content(path: Path) -> bytes | None:
    if not path.exists():
        return None
    if not path.is_file() or path.stat().st_size > files.MAX_FILE_BYTES:
        raise ValueError("It is not a regular file, or is too large.")
    return path.read_bytes()
