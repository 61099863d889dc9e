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

from ...events import SaysoError, ToolFinished, ToolKind, ToolStarted, ToolStatus, Used
from ...workspace import files
from ...workspace.ignore import walk
from ...workspace.paths import Place, is_protected_name, locate
from ..base import Host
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
        self._calls = 0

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

    async def admit(self, name: str, kind: ToolKind) -> int | None:
        """Let aider have a file, which need not exist yet. Its size, or None if it may not."""
        try:
            place = self._locate(name)
            original = await run_sync(_content, place.path)
            self._check_for_secrets(place, original)
            if original is not None:
                copy = self._folder / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(original)
        except (OSError, ValueError) as error:
            await self._finish(await self._begin(kind, name), "denied", str(error))
            return None
        self._copies[name] = _Copy(place, original)
        if original is not None:
            call = await self._begin("read", place.name)
            await self._host.sending(len(original), [place.name])
            await self._finish(call, "ok", "Added to the chat.", place.name)
        return len(original or b"")

    async def copy_back(self) -> list[str]:
        """Make aider's edits in the workspace. Returns why any could not be made."""
        problems: list[str] = []
        for name, copy in self._copies.items():
            edited = await run_sync(_content, self._folder / name)
            if edited is None or edited == copy.original:
                continue
            call, place = await self._begin("edit", copy.place.name), copy.place
            try:
                await self._write(call, copy, edited)
            except (OSError, ValueError, SaysoError) as error:
                problems.append(f"{place.name}: {error}")
                await self._finish(call, "failed", str(error))
            else:
                await self._finish(call, "ok", "Edited.", place.name)
        return problems

    async def _write(self, call: str, copy: _Copy, edited: bytes) -> None:
        place, original = copy.place, copy.original
        if self._locate(place.name) != place or await run_sync(_content, place.path) != original:
            raise ValueError("It was changed while aider worked, and is left as it is.")
        if original and 0 < original.count(b"\r\n") == original.count(b"\n"):
            edited = edited.replace(b"\n", b"\r\n")
        async with self._host.editing(call, [place.path]):
            await files.write(place.path, edited.decode())

    def _names(self) -> list[str]:
        return [
            name
            for name, _ in walk(self._host.root, ignored_files=False)
            if _is_plain(name) and not self._is_withheld(name)
        ]

    def _locate(self, name: str) -> Place:
        # The name has to be harmless here as well as in the workspace, since aider writes to it.
        if not _is_plain(name) or (place := locate(self._host.root, name)).zone != "inside":
            raise ValueError("It is outside the workspace, or belongs to git or to an agent.")
        if self._is_withheld(name) or self._is_withheld(place.name):
            raise ValueError("It is private.")
        return place

    def _is_withheld(self, name: str) -> bool:
        privacy = self._host.shell.walls.privacy
        return privacy.is_private(name) if self._host.off_machine else privacy.is_guarded(name)

    def _check_for_secrets(self, place: Place, content: bytes | None) -> None:
        """A copy with its secrets masked would come back with the masks in it."""
        text = (content or b"").decode()
        used = Used(self._agent, "", "add", place.name, "{}", text, (place.name,))
        if self._host.outgoing(used).output != text:
            raise ValueError("It holds a secret.")

    async def _begin(self, kind: ToolKind, name: str) -> str:
        self._calls += 1
        call = f"{self._folder.parent.name}-{self._calls}"
        tool = "add" if kind == "read" else "edit"
        await self._host.record(
            ToolStarted(self._agent, call, kind, tool, name, json.dumps({"path": name}))
        )
        return call

    async def _finish(self, call: str, status: ToolStatus, output: str, *names: str) -> None:
        await self._host.record(ToolFinished(call, status, output, names))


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
