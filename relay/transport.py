"""Sending a request of sayso's own as the relay would: admitted, searched and logged first."""

from collections.abc import AsyncIterator, Callable, Generator, Sequence
from contextlib import AsyncExitStack, contextmanager

import anyio
import h11
import httpx2

from ..core.hosts import Address
from ..core.request_bodies import MAX_BODY_BYTES
from ..core.text import size_text
from .connections import HttpPeer, Upstream
from .policy import Outgoing, RefusedError, RelayPolicy
from .server import GONE, head_for


class RelayedTransport(httpx2.AsyncBaseTransport):
    """Carries each request on a connection of its own. A refusal is a `TransportError`."""

    def __init__(
        self,
        policy: RelayPolicy,
        upstream: Upstream,
        as_logged: Callable[[httpx2.Request], Outgoing],
        addresses: Sequence[str] = (),
    ) -> None:
        """With `addresses`, it connects to one of them, and looks up no name."""
        self._policy, self._upstream = policy, upstream
        self._as_logged, self._addresses = as_logged, addresses

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        to, body = Address.of(str(request.url)), await request.aread()
        async with AsyncExitStack() as stack:
            with _as_transport_error(to):
                await self._policy.admit(str(to))
                link = await stack.enter_async_context(self._upstream.connect(to, self._addresses))
                target = request.url.raw_path.decode()
                head = head_for(request.method, to, target, request.headers.raw, link, body)
                await self._policy.forwarding(self._as_logged(request))
                server = HttpPeer(link.stream, h11.CLIENT)
                await server.send(head, h11.Data(body), h11.EndOfMessage())
                answer = await server.response()
            stream = _ResponseBody(to, server, stack.pop_all())
        return httpx2.Response(answer.status_code, headers=list(answer.headers), stream=stream)


class _ResponseBody(httpx2.AsyncByteStream):
    def __init__(self, to: Address, server: HttpPeer, connection: AsyncExitStack) -> None:
        self._to, self._server, self._connection = to, server, connection

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        while piece := await self._receive():
            if (size := size + len(piece)) > MAX_BODY_BYTES:
                raise httpx2.TransportError(f"it sent more than {size_text(MAX_BODY_BYTES)}")
            yield piece

    async def _receive(self) -> bytes:
        with _as_transport_error(self._to):
            event = await self._server.receive()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._connection.aclose()


@contextmanager
def _as_transport_error(to: Address) -> Generator[None]:
    try:
        yield
    except RefusedError as refusal:
        raise httpx2.TransportError(str(refusal)) from None
    except GONE:  # Its own words can quote a header.
        raise httpx2.TransportError(f"the exchange with {to} broke off, or was not HTTP") from None
