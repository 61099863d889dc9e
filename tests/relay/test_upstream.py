"""Reaching a host over TLS, by the user's certificates and proxy."""

import ssl
import subprocess

import anyio
import pytest
from anyio.abc import SocketAttribute
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.tls import TLSStream

from sayso.core.hosts import Address
from sayso.relay.connections import Upstream
from sayso.relay.policy import RefusedError


@pytest.fixture
def certificate(user):
    user.install("openssl")
    make = "openssl req -x509 -newkey ed25519 -nodes -days 1 -subj /CN=test -out pem -keyout key"
    names = "subjectAltName=DNS:api.example.invalid,IP:127.0.0.1"
    subprocess.run([*make.split(), "-addext", names], check=True, capture_output=True)
    return user.project / "pem"


async def greeting(certificate, url, environ, *, as_proxy=False):
    """What a TLS server says to whoever reaches it, and what it was asked as a proxy."""
    context, asked = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.load_cert_chain(certificate, certificate.with_name("key"))

    async def serve(listener):
        async with await listener.accept() as peer:
            if as_proxy:
                asked.append(await BufferedByteReceiveStream(peer).receive_until(b"\r\n\r\n", 999))
                await peer.send(b"HTTP/1.1 200 OK\r\n\r\n")
            try:
                secured = await TLSStream.wrap(peer, ssl_context=context, server_side=True)
            except (ssl.SSLError, anyio.BrokenResourceError, anyio.EndOfStream):
                return
            await secured.send(b"hello")

    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
        port = listener.extra(SocketAttribute.local_port)
        upstream = Upstream({k: str(v).format(port=port) for k, v in environ.items()})
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serve, listener.listeners[0])
            try:
                async with upstream.connect(Address.of(url.format(port=port))) as link:
                    said = await link.stream.receive()
            except RefusedError as error:
                said = str(error)
    return said, asked


@pytest.mark.parametrize("name", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"])
async def test_the_users_certificate_is_trusted(certificate, name):
    environ = {name: certificate, "CURL_CA_BUNDLE": "/gone.pem"}
    said, _ = await greeting(certificate, "https://127.0.0.1:{port}", environ)
    assert said == b"hello"


async def test_an_unknown_certificate_is_refused(certificate):
    said, _ = await greeting(certificate, "https://127.0.0.1:{port}", {})
    assert "certificate" in said


async def test_https_goes_through_the_users_proxy_as_a_tunnel(certificate):
    environ = {"HTTPS_PROXY": "http://127.0.0.1:{port}", "SSL_CERT_FILE": certificate}
    said, [asked] = await greeting(
        certificate, "https://api.example.invalid", environ, as_proxy=True
    )
    assert said == b"hello"
    assert asked.startswith(b"CONNECT api.example.invalid:443 ")
