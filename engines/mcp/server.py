"""One server's life. Whatever goes wrong with it becomes its `problem`, and is never raised."""

import math
import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Self

import anyio
from anyio import to_thread
from anyio.abc import ByteReceiveStream
from msgspec import Struct

from ...config.settings import McpSettings
from ...core.failures import first_cause
from ...core.handoff import ToolSpec
from ...core.text import one_line
from ...events import SaysoError, ToolServer, ToolStatus
from ...workspace.process import spawn
from ..executable import absolute_path, find_program

if TYPE_CHECKING:
    from .client import Connection

START_S: Final = 30
CALL_S: Final = 600
# A key can have any name, so a server inherits only what is known not to be one.
_INHERITED: Final = ("HOME", "LANG", "LC_ALL", "LOGNAME", "SHELL", "TMPDIR", "TZ", "USER")


class Launch(Struct, frozen=True):
    """How a server is started: its program, its folder and its environment."""

    name: str
    command: tuple[str, ...]
    env: Mapping[str, str]
    local: bool
    source: str
    """Where the user can change it."""

    @classmethod
    def configured(cls, name: str, server: McpSettings) -> Self:
        return cls(name, server.command, server.env, server.egress == "local", f"[mcp.{name}]")

    @classmethod
    def offered(cls, server: ToolServer) -> Self:
        return cls(server.name, server.command, server.env, False, "your editor's settings")

    def argv(self, root: Path) -> list[str]:
        if not any(self.command[:1]):
            raise SaysoError("its command is empty")
        program = find_program(self.command, self.env, root)
        if program is None:
            raise SaysoError(f"{self.command[0]} is not installed")
        return [program, *self.command[1:]]

    def folder(self, root: Path) -> Path:
        """Even the workspace's path is the user's data."""
        return root if self.local else Path("/")

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        inherited = {name: base[name] for name in _INHERITED if name in base}
        # Through a relative entry, `#!/usr/bin/env node` would find a file of the workspace.
        return {**inherited, "PATH": absolute_path(base) or os.defpath, **self.env}


class Server:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.tools: list[ToolSpec] = []
        self.problem = ""
        """Why it is not running, once it has ended."""
        self.settled = anyio.Event()
        """It has listed its tools, or it never will."""
        self._life = anyio.CancelScope()
        self._ended = anyio.Event()
        self._connection: Connection | None = None

    async def run(self, root: Path, environ: Mapping[str, str]) -> None:
        try:
            with self._life:
                await self._serve(root, environ)
            self._end(f"it did not answer within {START_S} seconds")
        except Exception as error:
            self._end(_cause(error))
        finally:
            self.stop()
            self.settled.set()

    def stop(self) -> None:
        self._end("it was stopped")
        self._life.cancel()

    async def call(self, tool: str, arguments: dict[str, Any]) -> tuple[ToolStatus, str]:
        why = f"no answer came within {CALL_S} seconds"
        if self._connection:
            try:
                with anyio.move_on_after(CALL_S):
                    return await self._connection.call(tool, arguments)
            except Exception as error:
                why = _cause(error)
        return "failed", f"Error from the MCP server {self.launch.name}: {self.problem or why}"

    async def _serve(self, root: Path, environ: Mapping[str, str]) -> None:
        launch = self.launch
        argv = launch.argv(root)
        # More than a second, in which every surface would freeze.
        await to_thread.run_sync(import_module, ".client", __package__, abandon_on_cancel=True)
        from .client import connect

        self._life.deadline = anyio.current_time() + START_S
        async with (
            spawn(argv, cwd=launch.folder(root), env=launch.environment(environ)) as process,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(_discard, process.stderr)
            async with connect(process.stdout, process.stdin, self._end) as connection:
                self.tools, self._connection = await connection.tools(), connection
                self._life.deadline = math.inf
                self.settled.set()
                await self._ended.wait()
            tasks.cancel_scope.cancel()

    def _end(self, problem: str) -> None:
        self.problem = self.problem or problem
        self._connection = None
        self._ended.set()


async def _discard(stream: ByteReceiveStream) -> None:
    async for _ in stream:
        pass


def _cause(error: BaseException) -> str:
    error = first_cause(error)
    return one_line(str(error), 500).rstrip(".") or type(error).__name__
