"""The MCP SDK's HTTP transport. It holds back what the SDK would send by itself with no grant."""

from collections.abc import Generator
from contextlib import contextmanager

import anyio
import httpx2

from .launch import Launch


class Endpoint(httpx2.AsyncBaseTransport):
    """One server's origin. Unless it is local, a request goes only while a transport is lent."""

    def __init__(self, launch: Launch) -> None:
        self.trouble = ""
        """Why the latest request failed. The SDK's own words say less, or quote the URL."""
        self._origin = _origin(httpx2.URL(launch.url))
        self._direct = httpx2.AsyncHTTPTransport() if launch.local else None
        self._lent: httpx2.AsyncBaseTransport | None = None
        self._sending: set[anyio.CancelScope] = set()

    @contextmanager
    def through(self, transport: httpx2.AsyncBaseTransport) -> Generator[None]:
        self._lent = transport
        try:
            yield
        finally:
            self._lent = None
            for scope in self._sending:  # They run in the server's task, which outlasts a turn.
                scope.cancel()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method == "GET" and "last-event-id" not in request.headers:
            return httpx2.Response(405)  # sayso does not listen for what a server says unasked.
        self.trouble = ""
        try:
            response = await self._send(request)
            await self._judge(request, response)
        except httpx2.TransportError as error:
            self.trouble = str(error) or "the connection failed"
            raise
        return response

    async def aclose(self) -> None:
        if self._direct:
            await self._direct.aclose()

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        if transport := self._direct or self._lent:
            with anyio.CancelScope() as scope:
                self._sending.add(scope)
                try:
                    return await transport.handle_async_request(request)
                finally:
                    self._sending.remove(scope)
        raise httpx2.TransportError("no call is open, so nothing was sent")

    async def _judge(self, request: httpx2.Request, response: httpx2.Response) -> None:
        status = response.status_code
        if response.has_redirect_location:
            if status in (307, 308) and self._is_own(request.url, response.headers["location"]):
                return
            problem = "it redirects elsewhere, and sayso does not follow. Set url to where it is"
        elif status in (401, 403):
            problem = f"it answered {status}. It may need a key in headers: sayso has no OAuth"
        else:
            is_bare = "json" not in response.headers.get("content-type", "")
            self.trouble = f"it answered {status}" if response.is_error and is_bare else ""
            return
        await response.aclose()
        raise httpx2.TransportError(problem)

    def _is_own(self, base: httpx2.URL, location: str) -> bool:
        try:
            return _origin(base.join(location)) == self._origin
        except (httpx2.InvalidURL, ValueError):
            return False


def _origin(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port
