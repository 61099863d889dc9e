"""A session's servers: which of them run, what the model is offered, and where a call goes."""

import json
import re
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Final

from anyio.abc import TaskGroup
from msgspec.structs import replace

from ...config.settings import McpSettings
from ...core.handoff import ToolSpec
from ...core.text import counted
from ...core.tool_policy import ToolCall
from ...events import ToolServer, ToolStatus, Warned
from ...patterns import regex
from .server import Launch, Server

# One server must not make every request fail: chat APIs take 128 tools, sayso's own included.
MAX_TOOLS: Final = 120
_MAX_SCHEMA_BYTES: Final = 20_000

_VALID_NAME: Final = regex(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
"""What every chat API accepts."""


class ToolServers:
    def __init__(
        self, root: Path, tasks: TaskGroup, warn: Callable[[Warned], Awaitable[None]]
    ) -> None:
        self._root, self._tasks, self._warn = root, tasks, warn
        self._environ: Mapping[str, str] = {}
        self._local_only = False
        self._configured: dict[str, Launch] = {}
        self._offered: dict[str, Launch] = {}
        self._started: dict[str, Server] = {}
        self._routes: dict[str, tuple[Server, str]] = {}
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
        """Take a client's servers, from the next attempt on."""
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
        """The user's own first, so that a client's cannot take the name of one of their tools."""
        offered = sorted(self._offered.keys() - self._configured.keys())
        launches = self._configured | {name: self._offered[name] for name in offered}
        return {name: s for name, s in launches.items() if s.local or not self._local_only}

    def _start(self, name: str, launch: Launch) -> Server:
        server = self._started[name] = Server(launch)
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


def _failure(server: Server) -> str:
    return (
        f"The MCP server {server.launch.name} is left out: {server.problem}. "
        f"Run its command by hand to see why, check {server.launch.source}, and /reload."
    )


def _surplus(server: Server, left_out: int) -> str:
    return (
        f"Left out {counted(left_out, 'tool')} of the MCP server {server.launch.name}: the limits "
        f"are {MAX_TOOLS} tools in all, and {_MAX_SCHEMA_BYTES // 1000} kB for a tool's schema."
    )


def tool_name(server: str, tool: str, taken: Container[str]) -> str:
    """`server__tool`, or a likeness with a digest. No built-in tool has two underscores."""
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
