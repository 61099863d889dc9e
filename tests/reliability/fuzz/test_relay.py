"""Hostile requests for the relay. Nothing passes that its keeper was not shown."""

import socket
from contextlib import suppress

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.core.hosts import Address
from sayso.core.request_bodies import texts_in
from sayso.relay.connections import Upstream
from sayso.relay.policy import RefusedError
from sayso.relay.server import Relay
from support.mutation import SCALE, fuzzer

pytestmark = [pytest.mark.real, pytest.mark.timeout(90 * SCALE)]

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
SMUGGLED = b"POST /smuggled HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\n\r\nx"
LINES = [
    *(b"POST /v1 HTTP/1.1", b"POST http://HOST/a?b HTTP/1.1", b"GET http://HOST HTTP/1.0") * 3,
    *(b"CONNECT HOST HTTP/1.1", b"CONNECT /a HTTP/1.1", b"GET //HOST/ HTTP/1.1", b"GET * HTTP/1.1"),
    *(b"GET http://a:b@HOST/#c HTTP/1.1", b"GET http://[/ HTTP/1.1", b"GET ftp://HOST/ HTTP/1.1"),
    *(b"GET http://x.invalid:99999/ HTTP/1.1", b"GET http://x.invalid\\@HOST/ HTTP/1.1"),
]
HEADERS = [
    *(b"Content-Length: %d" % size for size in (0, 3, -1, len(SMUGGLED), 10**30)),
    *(b"Transfer-Encoding: chunked", b"Transfer-Encoding: gzip, chunked", b" folded", b"A: \xff"),
    *(b"Connection: keep-alive, content-length", b"Upgrade: websocket", b"Expect: 100-continue"),
    *(b"Content-Encoding: gzip", b"Content-Encoding: zstd", b"Host: x.invalid", b"A: b\nC: d"),
]
BODIES = [
    b"",
    b"abc",
    SMUGGLED,
    b"3\r\nabc\r\n",
    b"0\r\n\r\n",
    b"0\r\nA: b\r\n\r\n",
    b"f" * 20 + b"\r\n",
]


@st.composite
def requests(draw):
    head = [
        draw(st.sampled_from(LINES)),
        b"Host: h",
        *draw(st.lists(st.sampled_from(HEADERS), max_size=3)),
    ]
    body = draw(st.lists(st.sampled_from(BODIES) | st.binary(max_size=4), max_size=3))
    whole = b"\r\n".join([*head, b"", b"".join(body)])
    at = draw(st.integers(0, 2 * len(whole)))
    return whole[:at] + draw(st.binary(max_size=2)) + whole[at + draw(st.integers(0, 2)) :]


class Rig:
    """The relay's door and keeper, and the one host that it may reach, which keeps every byte."""

    def __init__(self):
        self.shown, self.tunnelled, self.arrived = [], 0, []
        self.open = 0

    async def run(self, *, task_status):
        async with (
            await anyio.create_tcp_listener(local_host="127.0.0.1") as door,
            await anyio.create_tcp_listener(local_host="127.0.0.1") as host,
            anyio.create_task_group() as tasks,
        ):
            self.accept = door.listeners[0].accept
            self.door, place = (
                each.extra(anyio.abc.SocketAttribute.local_address) for each in (door, host)
            )
            self.host = f"127.0.0.1:{place[1]}"
            tasks.start_soon(host.serve, self._keep)
            task_status.started()
            await Relay(self, self, Upstream({}), Address.of(f"http://{self.host}")).serve()

    async def _keep(self, stream):
        self.open += 1
        data = bytearray()
        async with stream:
            with suppress(anyio.BrokenResourceError):
                await stream.send(OK)
                async for piece in stream:
                    data += piece
        self.arrived += [bytes(data)] * bool(data)
        self.open -= 1

    async def settle(self):
        await anyio.wait_all_tasks_blocked()
        while self.open:
            await anyio.sleep(0.001)

    async def inside(self, _):
        return None

    async def admit(self, destination):
        if destination != self.host:
            raise RefusedError("No.")

    async def forwarding(self, request):
        try:
            texts_in(request.body, request.encoding)
        except ValueError as error:
            raise RefusedError(str(error)) from error
        self.shown.append(request.body)

    async def tunnelling(self, _):
        async def meter(size):
            self.tunnelled += size

        return meter

    def exchange(self, data):
        with socket.create_connection(self.door, timeout=30) as client, suppress(ConnectionError):
            client.sendall(data.replace(b"HOST", self.host.encode()))
            if data.startswith(b"POST /next"):
                return client.recv(12)
            client.shutdown(socket.SHUT_WR)
            while client.recv(65536):
                pass
        return None


def test_only_what_the_keeper_saw_arrives_and_the_relay_goes_on(portal):
    task, _ = portal.start_task((rig := Rig()).run)
    passed = []

    @fuzzer(60)
    @given(requests())
    def attempt(data):
        rig.shown, rig.tunnelled, rig.arrived = [], 0, []
        rig.exchange(data)
        portal.call(rig.settle)
        if rig.tunnelled:
            assert (rig.shown, sum(map(len, rig.arrived)) <= rig.tunnelled) == ([], True)
        else:
            assert [each.partition(b"\r\n\r\n")[2] for each in rig.arrived] in (rig.shown, [])
        passed.extend(rig.arrived)
        assert rig.exchange(b"POST /next HTTP/1.1\r\nHost: h\r\n\r\n") == b"HTTP/1.1 200"
        portal.call(rig.settle)

    try:
        attempt()
    finally:
        task.cancel()
    assert passed
