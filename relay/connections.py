"""The relay's connections: one side of an HTTP exchange, and reaching a host as the user would."""

import ssl
from base64 import b64encode
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property
from typing import Final, NamedTuple, TypeAlias
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # pyright: ignore

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from ..core.hosts import Address
from ..events.policy import is_loopback
from .policy import RefusedError

_MAX_HEAD_BYTES: Final = 256_000
_CONNECT_S: Final = 30
_NEXT_ADDRESS_S: Final = 3
_CERTIFICATE_FILES: Final = (
    *("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
    *("CURL_CA_BUNDLE", "CODEX_CA_CERTIFICATE"),
)

_Login: TypeAlias = tuple[tuple[bytes, bytes], ...]


class HttpPeer:
    def __init__(self, stream: ByteStream, role: type[h11.CLIENT | h11.SERVER]) -> None:
        self.stream = stream
        self.state = h11.Connection(role, _MAX_HEAD_BYTES)

    async def receive(self) -> object:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            try:
                self.state.receive_data(await self.stream.receive())
            except anyio.EndOfStream:
                self.state.receive_data(b"")
        return event

    async def send(self, *events: h11.Event) -> None:
        if data := b"".join(self.state.send(event) or b"" for event in events):
            await self.stream.send(data)

    async def response(self) -> h11.Response:
        while isinstance(event := await self.receive(), h11.InformationalResponse):
            pass
        if not isinstance(event, h11.Response):
            raise h11.RemoteProtocolError("the server gave no response")
        return event


class UpstreamConnection(NamedTuple):
    stream: ByteStream
    prefix: str = ""
    headers: _Login = ()
    """The headers that a plain request needs to pass a proxy, with `prefix` before its target."""


class Upstream:
    """Connects to hosts by the proxy and the certificates that an environment names."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    @asynccontextmanager
    async def connect(
        self, to: Address, at: Sequence[str] = ()
    ) -> AsyncGenerator[UpstreamConnection]:
        """Connect to an address. One with no scheme gets a bare tunnel, with no TLS added.

        `at` is what its name was found to stand for. A second look-up could find something else.
        """
        async with AsyncExitStack() as stack:
            try:
                with anyio.fail_after(_CONNECT_S):
                    link = await self._open(to, at, stack)
            except (OSError, ValueError, anyio.BrokenResourceError, anyio.EndOfStream) as error:
                cause = error.__cause__ or error
                reason = f"sayso cannot connect to {to}: {str(cause) or 'it gave no answer'}"
                raise RefusedError(reason, 502) from error
            yield link

    def has_proxy_for(self, to: Address) -> bool:
        try:
            return self._proxy_for(to) is not None
        except ValueError:  # It is one that cannot be used, as `connect` will say.
            return True

    async def _open(
        self, to: Address, at: Sequence[str], stack: AsyncExitStack
    ) -> UpstreamConnection:
        proxy = self._proxy_for(to)
        first = Address.of(proxy.geturl()) if proxy else to
        stream: ByteStream = await _first_to_answer(
            at if at and not proxy else [first.host], first.port
        )
        stack.push_async_callback(anyio.aclose_forcefully, stream)
        if proxy:
            stream = await self._secured(stream, first)
            if to.scheme == "http":
                return UpstreamConnection(stream, f"http://{to.authority}", _login(proxy))
            await _ask_for_tunnel(HttpPeer(stream, h11.CLIENT), to, _login(proxy))
        return UpstreamConnection(await self._secured(stream, to))

    async def _secured(self, stream: ByteStream, to: Address) -> ByteStream:
        if to.scheme != "https":
            return stream
        return await TLSStream.wrap(
            stream, hostname=to.host, ssl_context=self._trust, standard_compatible=False
        )

    def _proxy_for(self, to: Address) -> SplitResult | None:
        url = self._variable(f"{to.scheme or 'https'}_proxy") or self._variable("all_proxy")
        exempt = {"no": self._variable("no_proxy")}
        if not url or is_loopback(to.host) or proxy_bypass_environment(to.authority, exempt):
            return None
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        if proxy.scheme not in ("http", "https"):
            raise ValueError(f"the relay cannot use a {proxy.scheme} proxy. Set HTTPS_PROXY")
        return proxy

    def _variable(self, name: str) -> str:
        return self._environ.get(name) or self._environ.get(name.upper(), "")

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for file in filter(None, map(self._environ.get, _CERTIFICATE_FILES)):
            with suppress(OSError):  # It may be stale, and meant for another program.
                context.load_verify_locations(file)
        if folder := self._environ.get("SSL_CERT_DIR"):
            context.load_verify_locations(capath=folder)
        return context


async def _first_to_answer(hosts: Sequence[str], port: int) -> ByteStream:
    for host in hosts[:-1]:
        with suppress(OSError), anyio.move_on_after(_NEXT_ADDRESS_S):
            return await anyio.connect_tcp(host, port)
    return await anyio.connect_tcp(hosts[-1], port)


async def _ask_for_tunnel(proxy: HttpPeer, to: Address, login: _Login) -> None:
    headers = [(b"Host", to.with_port.encode()), *login]
    request = h11.Request(method="CONNECT", target=to.with_port, headers=headers)
    await proxy.send(request, h11.EndOfMessage())
    if (status := (await proxy.response()).status_code) >= 300:
        raise ValueError(f"your proxy answered {status}")


def _login(proxy: SplitResult) -> _Login:
    if proxy.username is None:
        return ()
    pair = unquote(f"{proxy.username}:{proxy.password or ''}")
    return ((b"Proxy-Authorization", b"Basic " + b64encode(pair.encode())),)
