"""A session's MCP servers: which of them run, what the model is offered, and where a call goes."""

import json
import math
import re
from collections.abc import Awaitable, Callable, Container, Generator, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    contextmanager,
)
from functools import cached_property
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Protocol

import anyio
from anyio import to_thread
from anyio.abc import ByteReceiveStream, TaskGroup
from msgspec.structs import replace

from ...config.mcp import McpSettings
from ...core.consent.egress import NetworkGrant
from ...core.consent.tool_policy import Deny, ToolCall
from ...core.handoff.brief import ToolSpec
from ...core.text import counted, first_cause, one_line
from ...events import Policy, SaysoError, ToolServer, ToolStatus, Warned
from ...patterns import regex
from ...workspace.process import spawn
from .launch import Launch

if TYPE_CHECKING:
    from httpx2 import AsyncBaseTransport

    from .client import Connection
    from .endpoint import Endpoint

START_S: Final = 30
CALL_S: Final = 600
# One server must not make every request fail: chat APIs take 128 tools, sayso's own included.
MAX_TOOLS: Final = 120
_MAX_SCHEMA_BYTES: Final = 20_000

_VALID_NAME: Final = regex(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
"""The form of a tool's name that every chat API accepts."""


class WayOut(Protocol):
    """The session's way off the machine, for servers over HTTP."""

    @property
    def is_open(self) -> bool:
        """Whether a turn is running. Nothing is sent between turns."""
        ...

    async def clear_listing(self, launch: Launch) -> NetworkGrant | Deny:
        """Get the grant for a server's handshake, and for the request for its tools."""
        ...

    def transport(self, grant: NetworkGrant) -> AbstractContextManager["AsyncBaseTransport"]: ...


class McpServer:
    """One MCP server's process or connection, from its start to its end."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.tools: list[ToolSpec] = []
        self.problem = ""
        """Why the server is not running, once it has ended."""
        self.has_forgotten = False
        """Whether a server over HTTP wants a new handshake, as after its restart."""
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
            self._end(self._cause(error))
        finally:
            self.stop()
            self.settled.set()

    def stop(self, why: str = "it was stopped") -> None:
        self._end(why)
        self._life.cancel()

    @cached_property
    def endpoint(self) -> "Endpoint":
        from .endpoint import Endpoint

        return Endpoint(self.launch)

    async def call(self, tool: str, arguments: dict[str, Any]) -> tuple[ToolStatus, str]:
        why = f"no answer came within {CALL_S} seconds"
        if connection := self._connection:
            try:
                with anyio.move_on_after(CALL_S):
                    return await connection.call(tool, arguments)
            except Exception as error:
                why, self.has_forgotten = self._cause(error), connection.is_forgotten(error)
        return "failed", f"Error from the MCP server {self.launch.name}: {self.problem or why}"

    async def _serve(self, root: Path, environ: Mapping[str, str]) -> None:
        launch = self.launch
        if launch.fault:
            raise SaysoError(launch.fault)
        argv = [] if launch.url else launch.argv(root)
        # More than a second, in which every surface would freeze.
        await to_thread.run_sync(import_module, ".client", __package__, abandon_on_cancel=True)
        from .client import HandshakeRefusedError, connect, connect_over_http

        async def on_stdio(*, is_modern: bool) -> None:
            async with (
                spawn(argv, cwd=launch.folder(root), env=launch.environment(environ)) as process,
                anyio.create_task_group() as tasks,
            ):
                tasks.start_soon(_discard, process.stderr)
                await self._hold(
                    connect(process.stdout, process.stdin, self._end, is_modern=is_modern)
                )
                tasks.cancel_scope.cancel()

        self._life.deadline = anyio.current_time() + START_S
        if launch.url:
            await self._hold(connect_over_http(launch, self.endpoint))
            return
        try:  # Older servers exit, or say nothing, if `initialize` does not come first.
            await on_stdio(is_modern=False)
        except* HandshakeRefusedError:
            await on_stdio(is_modern=True)

    async def _hold(self, connecting: AbstractAsyncContextManager["Connection"]) -> None:
        async with connecting as connection:
            self.tools, self._connection = await connection.tools(), connection
            self._life.deadline = math.inf
            self.settled.set()
            await self._ended.wait()

    def _cause(self, error: BaseException) -> str:
        error, has_endpoint = first_cause(error), "endpoint" in vars(self)
        text = (has_endpoint and self.endpoint.trouble) or str(error)
        return one_line(text, 500).rstrip(".") or type(error).__name__

    def _end(self, problem: str) -> None:
        self.problem = self.problem or problem
        self._connection = None
        self._ended.set()


async def _discard(stream: ByteReceiveStream) -> None:
    async for _ in stream:
        pass


class ToolServers:
    """A session's MCP servers, from its config and from its editor."""

    def __init__(
        self, root: Path, tasks: TaskGroup, warn: Callable[[Warned], Awaitable[None]]
    ) -> None:
        self.way_out: WayOut | None = None
        self._root, self._tasks, self._warn = root, tasks, warn
        self._environ: Mapping[str, str] = {}
        self._policy: Policy | None = None
        self._starting = anyio.Lock()
        self._configured: dict[str, Launch] = {}
        self._offered: dict[str, Launch] = {}
        self._started: dict[str, McpServer] = {}
        self._routes: dict[str, tuple[McpServer, str]] = {}
        self._warned: set[str] = set()

    def configure(
        self, servers: Mapping[str, McpSettings], environ: Mapping[str, str], policy: Policy
    ) -> None:
        """Put a config in force. A server that had failed gets another chance."""
        self._configured = {n: Launch.configured(n, s, environ) for n, s in servers.items()}
        self._environ, self._policy = environ, policy
        self._started = {name: s for name, s in self._started.items() if not s.problem}
        self._warned.clear()
        self._stop_unwanted()

    def add(self, servers: Sequence[ToolServer]) -> None:
        """Take the servers that an editor offers, from the next attempt on."""
        self._offered |= {server.name.lower(): Launch.offered(server) for server in servers}

    async def tools(self) -> tuple[ToolSpec, ...]:
        """Start the servers that have not been started, and list what those that run offer."""
        async with self._starting:
            servers = await self._start_wanted()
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
            host=server.launch.host,
            note=f"It runs in {title}, with no sandbox.",
            fault=f"{title} is gone: {server.problem}." if server.problem else "",
        )

    async def call(
        self, name: str, arguments: str, grant: NetworkGrant | None
    ) -> tuple[ToolStatus, str]:
        server, tool = self._routes[name]
        with self._under(grant, server):
            result = await server.call(tool, json.loads(arguments))
        if not server.has_forgotten or server.problem:
            return result
        server.stop()
        key = next(key for key, each in self._started.items() if each is server)
        new = self._start(key, server.launch)
        self._routes = {n: (new if s is server else s, t) for n, (s, t) in self._routes.items()}
        with self._under(grant, new):
            await new.settled.wait()
            return await new.call(tool, json.loads(arguments))

    def close(self) -> None:
        for server in self._started.values():
            server.stop()

    async def _start_wanted(self) -> list[McpServer]:
        self._stop_unwanted()
        wanted = self._wanted()
        new = {name: launch for name, launch in wanted.items() if name not in self._started}
        for name, launch in sorted(new.items(), key=lambda each: bool(each[1].host)):
            if not launch.host:
                self._start(name, launch)
            elif self.way_out and self.way_out.is_open:
                await self._reach(name, launch, await self.way_out.clear_listing(launch))
        servers = [self._started[name] for name in wanted if name in self._started]
        for server in servers:
            await server.settled.wait()
        return servers

    async def _reach(self, name: str, launch: Launch, answer: NetworkGrant | Deny) -> None:
        """List the tools of a server off the machine."""
        server = self._start(name, launch)
        if isinstance(answer, Deny):
            return server.stop("sayso was not allowed to ask it for its tools")
        try:
            with self._under(answer, server):
                await server.settled.wait()
        finally:
            if not server.settled.is_set():  # The turn was cancelled. The next one tries again.
                self._started.pop(name, server).stop()

    @contextmanager
    def _under(self, grant: NetworkGrant | None, server: McpServer) -> Generator[None]:
        """Let a server's requests go under a grant, if there is one."""
        with ExitStack() as stack:
            if grant and self.way_out:
                transport = stack.enter_context(self.way_out.transport(grant))
                stack.enter_context(server.endpoint.through(transport))
            yield

    def _known(self) -> dict[str, Launch]:
        """All servers. The user's come first, so an editor's cannot take a tool's name."""
        offered = sorted(self._offered.keys() - self._configured.keys())
        return self._configured | {name: self._offered[name] for name in offered}

    def _wanted(self) -> dict[str, Launch]:
        return {n: s for n, s in self._known().items() if not self._why_blocked(s)}

    def _why_blocked(self, launch: Launch) -> str:
        return launch.why_blocked(self._policy) if self._policy else ""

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
        yield from filter(None, map(self._why_blocked, self._known().values()))


def _fits(tool: ToolSpec) -> bool:
    return len(json.dumps(tool.parameters)) <= _MAX_SCHEMA_BYTES


def _failure(server: McpServer) -> str:
    return (
        f"The MCP server {server.launch.name} is left out: {server.problem}. "
        f"{server.launch.advice}, then /reload."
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
