"""Serving a confined program, as its model's API and as its proxy at once.

| The request                | Goes to               | And is                     |
|----------------------------|-----------------------|----------------------------|
| `POST /v1/messages`        | The model's API       | Read whole, then forwarded |
| `GET http://host/path`     | That host             | The same                   |
| `CONNECT host:443`         | That host, unchanged  | Counted, piece by piece    |
| `POST` to `sayso.invalid`  | Nowhere               | Answered by the session    |

A connection carries one request. So none can follow another past the policy, however it is framed.
"""

from collections.abc import AsyncGenerator, Iterable
from contextlib import asynccontextmanager, suppress
from itertools import chain
from typing import Final, Literal, NamedTuple, TypeAlias
from urllib.parse import urlsplit

import anyio
import h11
import msgspec
from anyio.abc import ByteStream

from ..core.hosts import Address
from ..core.request_bodies import MAX_BODY_BYTES
from ..core.text import size_text
from ..sandbox.ask_command import ASK_HOST
from ..sandbox.relay_port import RelayPort
from .connections import HttpPeer, Upstream, UpstreamConnection
from .policy import Asks, Outgoing, RefusedError, RelayPolicy, TunnelMeter

_Headers: TypeAlias = list[tuple[bytes, bytes]]

_MAX_CONNECTIONS: Final = 128
_MAX_HELD_BYTES: Final = 2 * MAX_BODY_BYTES
"""The most that all the request bodies on their way at one time may add up to."""
_HOP_BY_HOP: Final = frozenset(
    b"connection keep-alive proxy-authorization proxy-connection te trailer upgrade".split()
)
_FRAMING: Final = frozenset({b"content-length", b"transfer-encoding"})
_CLOSE: Final = (b"Connection", b"close")
GONE: Final = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, h11.ProtocolError)


class _Route(NamedTuple):
    kind: Literal["api", "proxy", "tunnel"]
    to: Address
    target: str
    """The path and the query."""


class Relay:
    def __init__(
        self,
        port: RelayPort,
        policy: RelayPolicy,
        upstream: Upstream,
        api: Address | None,
        asks: Asks | None = None,
    ) -> None:
        self._port, self._policy, self._upstream, self._api = port, policy, upstream, api
        self._asks, self._held = asks, 0

    async def serve(self) -> None:
        """Serve the program's connections until cancelled, which also ends the open ones."""
        slots = anyio.Semaphore(_MAX_CONNECTIONS)

        async def attend(stream: ByteStream) -> None:
            try:
                await self._attend(HttpPeer(stream, h11.SERVER))
            finally:
                slots.release()
                await anyio.aclose_forcefully(stream)

        async with anyio.create_task_group() as tasks:
            while True:
                await slots.acquire()
                tasks.start_soon(attend, await self._port.accept())

    async def _attend(self, client: HttpPeer) -> None:
        try:
            if isinstance(request := await client.receive(), h11.Request):
                await self._carry(client, request)
        except RefusedError as refusal:
            await _refuse(client, refusal.status, str(refusal))
        except GONE as error:
            is_own_fault = client.state.their_state is h11.ERROR
            await _refuse(client, 400 if is_own_fault else 502, f"sayso's relay: {error}")

    async def _carry(self, client: HttpPeer, request: h11.Request) -> None:
        route = _route(request, self._api)
        if self._asks and (route.kind, route.to.host) == ("proxy", ASK_HOST):
            async with self._body(client) as body:
                text = await self._asks(route.target.lstrip("/"), body)
            return await _respond(client, 200, b"text/plain", f"{text}\n".encode())
        async with self._body(client) as body, self._link(route) as (link, leaves):
            if route.kind == "tunnel":
                meter = await self._policy.tunnelling(str(route.to)) if leaves else None
                return await _tunnel(client, link.stream, meter)
            if leaves:
                await self._policy.forwarding(_outgoing(route, request, body))
            server = HttpPeer(link.stream, h11.CLIENT)
            method, given = request.method.decode(), request.headers.raw_items()
            head = head_for(method, route.to, route.target, given, link, body)
            await server.send(head, h11.Data(body), h11.EndOfMessage())
            return await _answer(client, server)

    @asynccontextmanager
    async def _link(self, route: _Route) -> AsyncGenerator[tuple[UpstreamConnection, bool]]:
        """A connection for a route, and whether it leaves the sandbox, which has servers too."""
        if route.kind != "api" and (stream := await self._port.inside(route.to)):
            async with stream:
                yield UpstreamConnection(stream), False
        else:
            await self._policy.admit(str(route.to))
            async with self._upstream.connect(route.to) as link:
                yield link, True

    @asynccontextmanager
    async def _body(self, client: HttpPeer) -> AsyncGenerator[bytes]:
        if client.state.they_are_waiting_for_100_continue:
            await client.send(h11.InformationalResponse(status_code=100, headers=[]))
        body, size = bytearray(), 0
        try:
            while isinstance(piece := await client.receive(), h11.Data):
                body += piece.data
                size, self._held = len(body), self._held + len(piece.data)
                if size > MAX_BODY_BYTES or self._held > _MAX_HELD_BYTES:
                    limit = size_text(MAX_BODY_BYTES)
                    raise RefusedError(f"sayso's relay takes a request of up to {limit}.", 413)
            body = bytes(body)
            yield body
        finally:
            self._held -= size


def _route(request: h11.Request, api: Address | None) -> _Route:
    target, is_tunnel = request.target.decode("latin-1"), request.method == b"CONNECT"
    is_api = target.startswith("/") and not is_tunnel
    try:
        to = api if is_api else Address.of(f"//{target}" if is_tunnel else target)
    except ValueError as error:
        raise RefusedError(f"sayso's relay: {error}", 400) from error
    if to is None or is_tunnel == bool(to.scheme):
        raise RefusedError("sayso's relay is a proxy. Name the host in the request.", 400)
    if is_tunnel:
        return _Route("tunnel", to, "")
    if any(name == b"upgrade" and value != b"h2c" for name, value in request.headers):
        raise RefusedError("sayso's relay cannot read a WebSocket.", 426)
    if is_api:
        return _Route("api", to, target)
    return _Route("proxy", to, urlsplit(target)._replace(scheme="", netloc="").geturl() or "/")


def _outgoing(route: _Route, request: h11.Request, body: bytes) -> Outgoing:
    encoding = b",".join(value for name, value in request.headers if name == b"content-encoding")
    words = [request.method, *chain.from_iterable(request.headers.raw_items())]
    head = b"" if route.kind == "api" else b"\n".join(words)
    coding, headers = (each.decode(errors="replace") for each in (encoding.lower(), head))
    return Outgoing(str(route.to), request.method.decode(), route.target, body, coding, headers)


def head_for(
    method: str, to: Address, target: str, given: _Headers, link: UpstreamConnection, body: bytes
) -> h11.Request:
    """A request as it goes on: with its body in one piece, and as the last of its connection."""
    headers = _passed_on(given, {b"host", b"expect", *_FRAMING})
    if body or any(name.lower() in _FRAMING for name, _ in given):
        headers.append((b"Content-Length", b"%d" % len(body)))
    return h11.Request(
        method=method,
        target=(link.prefix + target).encode("latin-1"),
        headers=[(b"Host", to.authority.encode()), *headers, *link.headers, _CLOSE],
    )


def _passed_on(headers: Iterable[tuple[bytes, bytes]], dropped: Iterable[bytes] = ()) -> _Headers:
    dropped = _HOP_BY_HOP.union(dropped)
    return [(name, value) for name, value in headers if name.lower() not in dropped]


async def _answer(client: HttpPeer, server: HttpPeer) -> None:
    """Stream the response. If the program hangs up, so does the relay, and the model stops."""
    failure = None

    async def watch() -> None:
        with suppress(*GONE):
            async for _ in client.stream:
                pass
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        try:
            head = await server.response()
            headers = [*_passed_on(head.headers.raw_items()), _CLOSE]
            await client.send(
                h11.Response(status_code=head.status_code, reason=head.reason, headers=headers)
            )
            while isinstance(piece := await server.receive(), h11.Data):
                await client.send(piece)
            await client.send(h11.EndOfMessage())
        except GONE as error:
            failure = error
        tasks.cancel_scope.cancel()
    if failure:
        raise failure


async def _tunnel(client: HttpPeer, server: ByteStream, meter: TunnelMeter | None) -> None:
    async def send(data: bytes) -> None:
        if meter:
            await meter(len(data))
        await server.send(data)

    async def outward() -> None:
        with suppress(RefusedError, *GONE):
            if early := client.state.trailing_data[0]:
                await send(early)
            async for data in client.stream:
                await send(data)
            with suppress(NotImplementedError):  # TLS, to a proxy, cannot close just one way.
                return await server.send_eof()
        return tasks.cancel_scope.cancel()

    await client.send(h11.Response(status_code=200, headers=[]))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(outward)
        with suppress(*GONE):
            async for data in server:
                await client.stream.send(data)
        tasks.cancel_scope.cancel()


async def _refuse(client: HttpPeer, status: int, reason: str) -> None:
    """Answer with an error in the form that models' APIs use, so that an engine shows it."""
    body = msgspec.json.encode({"type": "error", "error": {"type": "sayso", "message": reason}})
    await _respond(client, status, b"application/json", body)


async def _respond(client: HttpPeer, status: int, kind: bytes, body: bytes) -> None:
    size = b"%d" % len(body)
    headers: _Headers = [(b"Content-Type", kind), (b"Content-Length", size), _CLOSE]
    with suppress(*GONE):  # Its response may have begun.
        await client.send(h11.Response(status_code=status, headers=headers))
        await client.send(h11.Data(body), h11.EndOfMessage())
