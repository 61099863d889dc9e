"""One network for a session's commands, so that each can reach a server that another has started.

It has nothing but loopback. A command that is given the relay never joins it, or a background
command could use a way out that was allowed for another.
"""

import os
import shutil
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import anyio

from ..workspace.child import Child
from ..workspace.process import spawn
from .discovery import Sandbox
from .layout import HAS_NAMESPACES


class Loopback:
    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._holder: Child | None = None
        self._entry: list[str] = []

    @property
    def entry(self) -> list[str]:
        """What to put before a sandbox's command line for it to start there, if it is open."""
        return self._entry if self._holder and self._holder.returncode is None else []

    async def open(self, sandbox: Sandbox) -> None:
        nsenter = shutil.which("nsenter", path=os.defpath)
        if self.entry or not (HAS_NAMESPACES and nsenter):
            return
        own = [str(sandbox.program), "--unshare-user", "--unshare-net", "--dev-bind", "/", "/"]
        argv = [*own, "/bin/sh", "-c", "echo $$; read never"]
        holder = await self._stack.enter_async_context(spawn(argv, cwd=Path("/"), env={}))
        with suppress(anyio.EndOfStream):
            pid = str(int(await holder.stdout.receive()))
            entry = [nsenter, "--target", pid, "--user", "--net", "--preserve-credentials", "--"]
            # Some systems allow no sandbox inside another.
            if (await anyio.run_process([*entry, *own, "/bin/true"], check=False)).returncode == 0:
                self._holder, self._entry = holder, entry

    async def aclose(self) -> None:
        await self._stack.aclose()
