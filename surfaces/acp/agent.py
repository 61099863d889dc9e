"""The process behind `sayso acp`: its streams, the methods that a client calls, its sessions."""

import os
import re
import signal
import sys
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from os.path import realpath
from pathlib import Path
from typing import Final

import anyio
from anyio import to_thread
from anyio.abc import ByteSendStream, TaskGroup, TaskStatus

from ...config import Home, load_config
from ...core.text import describe, first_cause, one_line, printable
from ...events import SaysoError, SurfaceInfo
from ...version import __version__
from ...wire import acp
from ...wire.framing import Code, RpcError
from ...wire.peer import Peer, open_peer
from ...wire.shapes import Empty, Method, P, R
from ..process import in_daemon_thread, on_signal
from . import controls
from .client_session import ClientSession
from .prompts import interpret_blocks, is_codecompanion
from .setup import auth_methods, authenticate

_CLOSING_S: Final = 10
_CAPABILITIES: Final = acp.AgentCapabilities(
    load_session=True,
    mcp_capabilities=acp.McpCapabilities(http=True),
    prompt_capabilities=acp.PromptCapabilities(embedded_context=True, image=True),
    session_capabilities=acp.SessionCapabilities(list=Empty(), resume=Empty(), close=Empty()),
)

PAGE_SIZE: Final = 50
_CHUNK_BYTES: Final = 1 << 20


async def serve_stdio(home: Home, is_editor: bool) -> None:
    """Serve ACP until stdin ends or a signal comes, and then close every session."""
    source, sink = _take_stdio()
    caught: list[signal.Signals] = []

    def hang_up(number: signal.Signals) -> None:
        caught.append(number)
        peer.hang_up()

    # Signals stay caught while the peer takes its leave.
    async with on_signal(hang_up), open_peer(_StdoutStream(sink)) as peer:
        await serve(home, peer, _chunks(source), is_editor=is_editor)
    if signal.SIGINT in caught:
        raise KeyboardInterrupt


async def serve(
    home: Home, peer: Peer, chunks: AsyncIterable[bytes], *, is_editor: bool = False
) -> None:
    """Be the agent on one connection until it ends, and then close every session."""
    async with anyio.create_task_group() as tasks:
        agent = _AcpServer(home, peer, tasks, is_editor)
        await peer.listen(chunks)
        agent.stop()
        tasks.cancel_scope.deadline = anyio.current_time() + _CLOSING_S


class _AcpServer:
    def __init__(self, home: Home, peer: Peer, tasks: TaskGroup, is_editor: bool) -> None:
        self._is_editor, self._files = is_editor, acp.FileCapabilities()
        self._home = home
        self._peer = peer
        self._tasks = tasks
        self._client: str | None = None
        self._sessions: dict[str, ClientSession] = {}
        self._released: dict[str, anyio.Event] = {}
        self._open_locks = defaultdict[str, anyio.Lock](partial(anyio.Lock, fast_acquire=True))
        """Each session's lock, held while it opens or closes, so that it is never open twice."""
        self._stopped = False

        self._serve(acp.INITIALIZE, self._initialize)
        self._serve(acp.AUTHENTICATE, partial(authenticate, home))
        self._serve(acp.NEW, self._new)
        self._serve(acp.LOAD, partial(self._reopen, replay=True))
        self._serve(acp.RESUME, partial(self._reopen, replay=False))
        self._serve(acp.LIST, self._list)
        self._serve(acp.CLOSE, self._close)
        self._serve(acp.SET_OPTION, self._set_option)
        self._serve(acp.SET_MODE, self._set_mode)
        self._serve(acp.PROMPT, self._prompt)
        peer.on(acp.CANCEL, self._cancel)

    def stop(self) -> None:
        self._stopped = True
        for served in self._sessions.values():
            served.stop()

    def _serve(self, method: Method[P, R], handler: Callable[[P], Awaitable[R]]) -> None:
        async def explained(params: P) -> R:
            try:
                return await handler(params)
            except Exception as error:
                if isinstance(first_cause(error), SaysoError | OSError):
                    raise RpcError(Code.INTERNAL_ERROR, printable(describe(error))) from error
                raise

        self._peer.serve(method, explained)

    async def _initialize(self, params: acp.Initialize) -> acp.Initialized:
        self._client = params.client_info and printable(one_line(params.client_info.name, 40))
        # CodeCompanion reads the disk but writes the buffer, so an edit would wipe unsaved text.
        if not is_codecompanion(self._client):
            self._files = params.client_capabilities.fs
        about = acp.Implementation("sayso", __version__)
        methods = auth_methods(params.client_capabilities)
        return acp.Initialized(acp.VERSION, _CAPABILITIES, about, methods)

    async def _new(self, params: acp.NewSession) -> acp.SessionCreated:
        served = await self._open(_workspace(params.cwd), None)
        notes = await served.use_servers(params.mcp_servers)
        await served.list_models()
        self._tasks.start_soon(served.greet, served.latest_warnings() + notes)
        return acp.SessionCreated(served.id, served.options, controls.modes(served.status))

    async def _reopen(self, params: acp.OpenSession, *, replay: bool) -> acp.Options:
        session, workspace = params.session_id, _workspace(params.cwd)
        # The session layer would also take a prefix, a path or "last".
        if all(log.stem != session for log in self._home.sessions.glob("*.db")):
            raise _not_found(session, "does not exist. `sayso replay list` shows them all")
        async with self._open_locks[session]:
            served = self._sessions.get(session) or await self._open(workspace, session)
        notes = await served.use_servers(params.mcp_servers)
        await served.list_models()
        if replay:
            served.replay()
        warnings = [] if replay else served.latest_warnings()
        self._tasks.start_soon(served.greet, warnings + notes)
        return acp.Options(served.options, controls.modes(served.status))

    async def _list(self, params: acp.ListSessions) -> acp.SessionList:
        return await to_thread.run_sync(_page, self._home, params)

    async def _close(self, params: acp.SessionId) -> Empty:
        async with self._open_locks[params.session_id]:
            self._session(params.session_id).stop()
            await self._released[params.session_id].wait()
        return Empty()

    async def _set_option(self, params: acp.SetOption) -> acp.Options:
        order = controls.order_for(params.config_id, params.value)
        served = self._session(params.session_id)
        if not (receipt := await served.order(order)).ok:
            raise SaysoError(receipt.message)
        return acp.Options(served.options)

    async def _set_mode(self, params: acp.SetModeParams) -> Empty:
        await self._set_option(acp.SetOption(params.session_id, "mode", params.mode_id))
        return Empty()

    async def _prompt(self, params: acp.PromptParams) -> acp.Stopped:
        served = self._session(params.session_id)
        return acp.Stopped(
            await served.submit(interpret_blocks(params.prompt, served.status.commands))
        )

    async def _cancel(self, params: acp.SessionId) -> None:
        await self._session(params.session_id).cancel()

    def _session(self, session: str) -> ClientSession:
        if session not in self._sessions:
            raise _not_found(session, "is not open here. Load or resume it first")
        return self._sessions[session]

    async def _open(self, workspace: Path, resume: str | None) -> ClientSession:
        if self._stopped:
            raise SaysoError("sayso is shutting down.")
        return await self._tasks.start(self._hold, workspace, resume)

    async def _hold(
        self, workspace: Path, resume: str | None, *, task_status: TaskStatus[ClientSession]
    ) -> None:
        """Keep one session open. Once it has opened, its failure does not reach the others."""
        from ..share import connect  # Heavy, and `initialize` should not wait for it.

        allowed = load_config(self._home.config, workspace).settings.acp.may_approve_egress
        info = SurfaceInfo(
            "acp",
            self._client,
            may_approve_egress=bool(allowed),
            needs_person=self._is_editor or allowed == "person",
            reads_files=self._files.read_text_file,
            writes_files=self._files.write_text_file,
        )
        setting = partial(_may_approve_egress, self._home, workspace)
        released, opened = anyio.Event(), False
        try:
            async with (
                connect(self._home, workspace, info, resume=resume) as link,
                aclosing(link.updates()) as updates,
            ):
                tasks = anyio.create_task_group()
                served = ClientSession(self._peer, link, tasks, info, setting)
                await served.catch_up(updates)
                try:
                    async with tasks:
                        self._sessions[served.id], self._released[served.id] = served, released
                        opened = True
                        task_status.started(served)
                        if not self._stopped:
                            await served.follow(updates)
                        tasks.cancel_scope.cancel()
                finally:
                    del self._sessions[served.id], self._released[served.id]
                    await served.leave()
        except Exception as error:
            if not opened:
                raise
            print(f"sayso: a session ended badly: {printable(describe(error))}", file=sys.stderr)
        finally:
            released.set()


def _may_approve_egress(home: Home, workspace: Path) -> bool | str:
    try:
        return load_config(home.config, workspace).settings.acp.may_approve_egress
    except SaysoError:
        return False


def _workspace(cwd: str) -> Path:
    if not (Path(cwd).is_absolute() and Path(cwd).is_dir()):
        message = f"cwd must be the absolute path of a folder, and {cwd!r} is not."
        raise RpcError(Code.INVALID_PARAMS, message)
    return Path(cwd).resolve()


def _not_found(session: str, why: str) -> RpcError:
    return RpcError(Code.NOT_FOUND, f"Session {one_line(session)!r} {why}.")


def _page(home: Home, params: acp.ListSessions) -> acp.SessionList:
    """One page of the stored sessions, newest first, less erased ones, which have no folder."""
    from ...session.stored import directory  # Heavy, and `initialize` should not wait for it.

    if not re.fullmatch("[0-9]{0,9}", params.cursor or ""):
        raise RpcError(Code.INVALID_PARAMS, "That cursor is not from sayso. List again without it.")
    start = int(params.cursor or 0)
    try:
        folder = params.cwd and realpath(params.cwd)
    except ValueError as error:
        message = f"cwd must be the path of a folder, and {params.cwd!r} is not."
        raise RpcError(Code.INVALID_PARAMS, message) from error
    sessions = (
        acp.SessionInfo(e.session, e.workspace, printable(e.title) or None, e.updated)
        for e in directory.entries(home)
        if e.workspace and (not folder or e.workspace == folder)
    )
    found = tuple(islice(sessions, start, start + PAGE_SIZE + 1))
    more = len(found) > PAGE_SIZE
    return acp.SessionList(found[:PAGE_SIZE], str(start + PAGE_SIZE) if more else None)


def _take_stdio() -> tuple[int, int]:
    """Move the protocol to private descriptors, out of reach of a stray print or a child."""
    source, sink = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    return source, sink


async def _chunks(source: int) -> AsyncIterator[bytes]:
    """Read stdin in a thread, since it can be a file, which no event loop watches."""
    while chunk := await in_daemon_thread(partial(os.read, source, _CHUNK_BYTES)):
        yield chunk


@dataclass(frozen=True)
class _StdoutStream(ByteSendStream):
    _descriptor: int

    async def send(self, item: bytes) -> None:
        rest = memoryview(item)
        while rest:
            rest = rest[await in_daemon_thread(partial(os.write, self._descriptor, rest)) :]

    async def aclose(self) -> None:
        os.close(self._descriptor)
