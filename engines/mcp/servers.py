"""A session's MCP servers: which of them run, what the model is offered, and where a call goes."""

import json
import math
import os
import re
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping, Sequence
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Self

import anyio
from anyio import to_thread
from anyio.abc import ByteReceiveStream, TaskGroup
from msgspec import Struct
from msgspec.structs import replace

from ...config.mcp import McpSettings
from ...core.consent.tool_policy import ToolCall
from ...core.handoff.brief import ToolSpec
from ...core.text import counted, first_cause, one_line
from ...events import SaysoError, ToolServer, ToolStatus, Warned
from ...patterns import regex
from ...workspace.process import spawn
from ..executable import absolute_path, find_program

if TYPE_CHECKING:
    from .client import Connection

START_S: Final = 30
CALL_S: Final = 600
# A key can have any name, so a server inherits only what is known not to be one.
_INHERITED: Final = ("HOME", "LANG", "LC_ALL", "LOGNAME", "SHELL", "TMPDIR", "TZ", "USER")


# One server must not make every request fail: chat APIs take 128 tools, sayso's own included.
MAX_TOOLS: Final = 120
_MAX_SCHEMA_BYTES: Final = 20_000

_VARIABLE: Final = regex(r"\$\{(\w+)(?::-([^}]*))?\}")
_VALID_NAME: Final = regex(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
"""The form of a tool's name that every chat API accepts."""


class Launch(Struct, frozen=True):
    """How an MCP server is started: its program, its folder and its environment."""

    name: str
    command: tuple[str, ...]
    env: Mapping[str, str]
    local: bool
    source: str
    """Where the user can change the server's settings, in words for a message."""
    is_configured: bool = False
    """Whether the user's own config has it. Only then may it name their variables."""

    @classmethod
    def configured(cls, name: str, server: McpSettings) -> Self:
        is_local = server.egress == "local"
        return cls(name, server.command, server.env, is_local, f"[mcp.{name}]", is_configured=True)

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
        """The folder to start in: the workspace only if local, as even its path is user data."""
        return root if self.local else Path("/")

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        inherited = {name: base[name] for name in _INHERITED if name in base}
        # Through a relative entry, `#!/usr/bin/env node` would find a file of the workspace.
        own = {name: self._expanded(value, base) for name, value in self.env.items()}
        return {**inherited, "PATH": absolute_path(base) or os.defpath, **own}

    def _expanded(self, value: str, base: Mapping[str, str]) -> str:
        def filled_in(found: re.Match[str]) -> str:
            if (text := base.get(found[1]) or found[2]) is None:
                raise SaysoError(f"{found[1]} is not set, and {self.source} names it")
            return text

        return _VARIABLE.sub(filled_in, value) if self.is_configured else value


class McpServer:
    """One MCP server's process, from its start to its end."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.tools: list[ToolSpec] = []
        self.problem = ""
        """Why the server is not running, once it has ended."""
        self.settled = anyio.Event()
        """Set once the server has listed its tools, or never will."""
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


class ToolServers:
    """A session's MCP servers, from its config and from its editor."""

    def __init__(
        self, root: Path, tasks: TaskGroup, warn: Callable[[Warned], Awaitable[None]]
    ) -> None:
        self._root, self._tasks, self._warn = root, tasks, warn
        self._environ: Mapping[str, str] = {}
        self._local_only = False
        self._configured: dict[str, Launch] = {}
        self._offered: dict[str, Launch] = {}
        self._started: dict[str, McpServer] = {}
        self._routes: dict[str, tuple[McpServer, str]] = {}
        self._warned: set[str] = set()

    def configure(
        self, servers: Mapping[str, McpSettings], environ: Mapping[str, str], *, local_only: bool
    ) -> None:
        """Put a config in force. A server that had failed gets another chance."""
        self._configured = {name: Launch.configured(name, s) for name, s in servers.items()}
        self._environ, self._local_only = environ, local_only
        self._started = {name: s for name, s in self._started.items() if not s.problem}
        self._warned.clear()
        self._stop_unwanted()

    def add(self, servers: Sequence[ToolServer]) -> None:
        """Take the servers that an editor offers, from the next attempt on."""
        self._offered |= {server.name.lower(): Launch.offered(server) for server in servers}

    async def tools(self) -> tuple[ToolSpec, ...]:
        """Start the servers that have not been started, and list what those that run offer."""
        self._stop_unwanted()
        wanted = self._wanted()
        servers = [self._started.get(name) or self._start(name, wanted[name]) for name in wanted]
        for server in servers:
            await server.settled.wait()

        self._routes = {}
        specs: list[ToolSpec] = []
        notes = list(self._passed_over())
        for server in servers:
            if server.problem:
                notes.append(_failure(server))
                continue
            fitting = list(filter(_fits, server.tools))[: MAX_TOOLS - len(specs)]
            for tool in fitting:
                name = tool_name(server.launch.name, tool.name, self._routes)
                self._routes[name] = server, tool.name
                specs.append(replace(tool, name=name))
            if left_out := len(server.tools) - len(fitting):
                notes.append(_surplus(server, left_out))
        for note in notes:
            if note not in self._warned:
                self._warned.add(note)
                await self._warn(Warned(note))
        return tuple(specs)

    def describe(self, name: str, arguments: str) -> ToolCall:
        call = ToolCall("other", name, arguments, subject=arguments, runner="sayso")
        if name not in self._routes:
            return replace(call, fault=f"there is no tool {name}.")
        server, tool = self._routes[name]
        title = f"the MCP server {server.launch.name}"
        return replace(
            call,
            text=f"{tool} {arguments}",
            destination="" if server.launch.local else title,
            note=f"It runs in {title}, with no sandbox.",
            fault=f"{title} is gone: {server.problem}." if server.problem else "",
        )

    async def call(self, name: str, arguments: str) -> tuple[ToolStatus, str]:
        server, tool = self._routes[name]
        return await server.call(tool, json.loads(arguments))

    def close(self) -> None:
        for server in self._started.values():
            server.stop()

    def _wanted(self) -> dict[str, Launch]:
        """The servers to run. The user's come first, so an editor's cannot take a tool's name."""
        offered = sorted(self._offered.keys() - self._configured.keys())
        launches = self._configured | {name: self._offered[name] for name in offered}
        return {name: s for name, s in launches.items() if s.local or not self._local_only}

    def _start(self, name: str, launch: Launch) -> McpServer:
        server = self._started[name] = McpServer(launch)
        self._tasks.start_soon(server.run, self._root, self._environ)
        return server

    def _stop_unwanted(self) -> None:
        wanted = self._wanted()
        for name in [name for name, s in self._started.items() if s.launch != wanted.get(name)]:
            self._started.pop(name).stop()

    def _passed_over(self) -> Iterator[str]:
        for name in sorted(self._offered.keys() & self._configured.keys()):
            yield f"Your editor's MCP server {name} is not used, as your config has [mcp.{name}]."
        for name in sorted({*self._configured, *self._offered} - self._wanted().keys()):
            yield f"local_only blocked the MCP server {name}, which is not declared local."


def _fits(tool: ToolSpec) -> bool:
    return len(json.dumps(tool.parameters)) <= _MAX_SCHEMA_BYTES


def _failure(server: McpServer) -> str:
    return (
        f"The MCP server {server.launch.name} is left out: {server.problem}. "
        f"Run its command by hand to see why, check {server.launch.source}, and /reload."
    )


def _surplus(server: McpServer, left_out: int) -> str:
    return (
        f"Left out {counted(left_out, 'tool')} of the MCP server {server.launch.name}: the limits "
        f"are {MAX_TOOLS} tools in all, and {_MAX_SCHEMA_BYTES // 1000} kB for a tool's schema."
    )


def tool_name(server: str, tool: str, taken: Container[str]) -> str:
    """The name a model sees: `server__tool`, or a likeness with a digest. No built-in has `__`."""
    name = f"{server}__{tool}"
    while name in taken or not _VALID_NAME.fullmatch(name):
        digest = sha256(repr((server, tool, name)).encode()).hexdigest()[:6]
        name = f"{_plain(server)[:20]}__{_plain(tool)[:35]}_{digest}"
    return name


def server_of(name: str) -> str:
    """The server of a tool, as it is spelled in the tool's name."""
    return name[0] + name[1:].partition("__")[0]


def _plain(text: str) -> str:
    return re.sub(r"^[0-9]|[^A-Za-z0-9]", "_", text)
