"""One end of a JSON-RPC 2.0 connection. Both ends can call, notify and cancel.

Handlers start in the order of their messages and run concurrently. A response is queued as its
handler returns, with no checkpoint between, so a task that the handler starts last runs after it.
Nothing that the other end sends can end the connection, except the end of its stream.
"""

import json
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any, Final, Generic, TypeAlias, cast

import anyio
from anyio.abc import AnyByteSendStream, TaskGroup
from anyio.lowlevel import checkpoint

from . import framing
from .framing import ClosedError, Code, RpcError
from .shapes import Method, Notification, P, R, Shape, read

_ROOM_BYTES: Final = 1_000_000
_RequestId: TypeAlias = int | str | None
_Handler: TypeAlias = Callable[[Any], Awaitable[object]]

_FAREWELL_S: Final = 5
"""How long handlers get to finish, and the other end to read their responses."""
_MAX_BACKLOG_BYTES: Final = 64_000_000
"""How much the other end may leave unread before reading stops, as each line adds a reply."""
_HEAD: Final = re.compile(
    rb'\{\s*(?:"jsonrpc":\s*"2.0",\s*)?"id":\s*(0|[1-9]\d*|"[\w-]*"),\s*"(method|result)"'
)
_log: Final = logging.getLogger(__name__)


class _CancelRequest(Shape, frozen=True):
    request_id: int | str


_CANCEL_REQUEST: Final = Notification("$/cancel_request", _CancelRequest)


@asynccontextmanager
async def open_peer(stream: AnyByteSendStream) -> AsyncGenerator["Peer"]:
    outbox = _Outbox()

    async def deliver() -> None:
        await outbox.deliver(stream)
        peer.hang_up()

    async with anyio.create_task_group() as writer:
        async with anyio.create_task_group() as handlers:
            peer = Peer(outbox, handlers)
            writer.start_soon(deliver)
            yield peer
            writer.cancel_scope.deadline = anyio.current_time() + _FAREWELL_S
        outbox.close()


class Peer:
    def __init__(self, outbox: "_Outbox", tasks: TaskGroup) -> None:
        self.room = outbox.room
        self._outbox = outbox
        self._tasks = tasks
        self._methods: dict[str, tuple[type[Any], _Handler]] = {}
        self._notifications: dict[str, tuple[type[Any], _Handler]] = {}
        self._ids = count(1)
        self._calls: dict[_RequestId, PendingRequest[Any]] = {}
        self._running: dict[_RequestId, anyio.CancelScope] = {}
        self._listening = anyio.CancelScope()
        self.on(_CANCEL_REQUEST, self._cancel)

    def serve(self, method: Method[P, R], handler: Callable[[P], Awaitable[R]]) -> None:
        self._methods[method.name] = method.params, handler

    def on(self, notification: Notification[P], handler: Callable[[P], Awaitable[None]]) -> None:
        self._notifications[notification.name] = notification.params, handler

    def notify(self, notification: Notification[P], params: P) -> None:
        self._send(method=notification.name, params=params)

    def call(self, method: Method[P, R], params: P) -> "PendingRequest[R]":
        if self._listening.cancel_called:
            raise ClosedError()
        id = next(self._ids)
        self._send(id=id, method=method.name, params=params)
        call = PendingRequest(
            method.result, lambda: self.notify(_CANCEL_REQUEST, _CancelRequest(id))
        )
        self._calls[id] = call
        return call

    async def listen(self, chunks: AsyncIterable[bytes]) -> None:
        """Take messages until the other end goes, or this one hangs up. Open calls then fail."""
        lines = framing.Lines(chunks, forgiving=True)
        with self._listening, suppress(anyio.BrokenResourceError, OSError):
            while True:
                try:
                    if not (line := await lines.receive()):
                        break
                    self._take(framing.decode(line))
                except framing.OversizedError as error:
                    self._refuse(error.head)
                except RpcError as error:
                    self._fail(None, error)
                await checkpoint()  # Even the last message's handler starts before the end.
                await self.room(_MAX_BACKLOG_BYTES)
        self.hang_up()
        self._fail_calls(ClosedError())

    def hang_up(self) -> None:
        self._listening.cancel()

    def _take(self, value: object) -> None:
        message = cast(dict[str, object], value) if isinstance(value, dict) else {}
        id, method, params = message.get("id"), message.get("method"), message.get("params")
        if isinstance(id, bool) or not isinstance(id, int | str | None):
            raise RpcError(Code.INVALID_REQUEST, "An id must be an integer or a string.")
        if isinstance(method, str) and "id" in message:
            scope = self._running[id] = anyio.CancelScope()
            self._tasks.start_soon(self._respond, id, method, params, scope)
        elif isinstance(method, str):
            if method in self._notifications:
                self._tasks.start_soon(_run_notification, *self._notifications[method], params)
        elif "result" in message or "error" in message:
            # A stray response, such as an error with a null id, gets no reply: that could loop.
            if call := self._calls.pop(id, None):
                error = message.get("error")
                call.settle(message.get("result") if error is None else _error_from(error))
        else:
            problem = "A message must be one object with a method, a result or an error."
            self._fail(id, RpcError(Code.INVALID_REQUEST, problem))

    def _refuse(self, start: bytes) -> None:
        """Fail the call that an oversized frame is for, or all if its start is no clue."""
        error = framing.too_large(Code.INVALID_REQUEST)
        if not (head := _HEAD.match(start)):
            self._fail_calls(error)
            self._fail(None, error)
        elif head[2] == b"method":
            self._fail(json.loads(head[1]), error)
        elif call := self._calls.pop(json.loads(head[1]), None):
            call.settle(error)

    async def _respond(
        self, id: _RequestId, method: str, params: object, scope: anyio.CancelScope
    ) -> None:
        try:
            if method not in self._methods:
                raise RpcError(Code.METHOD_NOT_FOUND, f"{method[:100]!r} is not supported.")
            with scope:
                self._send(id=id, result=await _run(*self._methods[method], params))
            if scope.cancelled_caught:
                raise RpcError(Code.CANCELLED, "The request was cancelled.")
        except RpcError as error:
            self._fail(id, error)
        finally:
            self._running.pop(id, None)

    async def _cancel(self, params: _CancelRequest) -> None:
        if scope := self._running.get(params.request_id):
            scope.cancel()

    def _fail(self, id: _RequestId, error: RpcError) -> None:
        with suppress(RpcError):  # Only an id of nearly a frame's size leaves no way to answer.
            self._send(id=id, error={"code": error.code, "message": str(error)[:100_000]})

    def _fail_calls(self, error: RpcError) -> None:
        while self._calls:
            self._calls.popitem()[1].settle(error)

    def _send(self, **message: object) -> None:
        self._outbox.put(framing.encode(message))


class PendingRequest(Generic[R]):
    """A JSON-RPC request that was sent, whose result can be awaited."""

    def __init__(self, shape: type[R], send_cancel: Callable[[], None]) -> None:
        self._shape = shape
        self._send_cancel = send_cancel
        self._response: object = None
        self._settled = anyio.Event()
        self._withdrawn = False

    def withdraw(self) -> None:
        """Ask the other end to drop the request. It may still respond with a result."""
        if not (self._settled.is_set() or self._withdrawn):
            self._withdrawn = True
            self._send_cancel()

    async def result(self) -> R:
        """Wait for the result, or an `RpcError`. Cancelling the wait withdraws the request."""
        try:
            await self._settled.wait()
        finally:
            self.withdraw()
        if isinstance(self._response, RpcError):
            raise self._response
        try:
            return read(self._response, self._shape)
        except ValueError as error:
            raise RpcError(Code.INTERNAL_ERROR, f"The result is malformed: {error}.") from error

    def settle(self, response: object) -> None:
        self._response = response
        self._settled.set()


class _Outbox:
    """The frames to send. Queueing one never waits, so they leave in the order of the code."""

    def __init__(self) -> None:
        self._queued = bytearray()
        self._closed = False
        self._filled = anyio.Event()
        self._taken = anyio.Event()

    def put(self, frame: bytes) -> None:
        if not self._closed:
            self._queued += frame
            self._filled.set()

    async def room(self, backlog: int = _ROOM_BYTES) -> None:
        """Wait until no more than `backlog` bytes are queued for the other end."""
        while len(self._queued) > backlog:
            await self._taken.wait()

    def close(self) -> None:
        self._closed = True
        self._filled.set()

    async def deliver(self, stream: AnyByteSendStream) -> None:
        """Write until the outbox is closed and empty, or the other end has gone."""
        try:
            while self._queued or not self._closed:
                await self._filled.wait()
                self._filled = anyio.Event()
                if frames := self._take():
                    await stream.send(frames)
        except (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
            self.close()
            self._take()

    def _take(self) -> bytes:
        frames, self._queued = bytes(self._queued), bytearray()
        self._taken.set()
        self._taken = anyio.Event()
        return frames


async def _run(shape: type[P], handler: Callable[[P], Awaitable[R]], params: object) -> R:
    try:
        given = read(params, shape)
    except ValueError as error:
        raise RpcError(Code.INVALID_PARAMS, f"The params are wrong: {error}.") from error
    try:
        return await handler(given)
    except RpcError:
        raise
    except Exception as error:
        _log.exception("A handler failed")
        raise RpcError(Code.INTERNAL_ERROR, f"{type(error).__name__}: {error}") from error


async def _run_notification(shape: type[Any], handler: _Handler, params: object) -> None:
    with suppress(RpcError):  # A notification has no response to carry it.
        await _run(shape, handler, params)


def _error_from(value: object) -> RpcError:
    match value:
        case {"code": int(code), "message": str(message)}:
            return RpcError(code, message, cast(dict[str, object], value).get("data"))
        case _:
            return RpcError(Code.INTERNAL_ERROR, "The other end sent a malformed error.")
