import json
import math
from contextlib import asynccontextmanager

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.wire import framing
from sayso.wire.framing import Code, RpcError
from sayso.wire.peer import open_peer
from sayso.wire.shapes import Method, Notification, Shape


class Word(Shape, frozen=True):
    text: str


ECHO = Method("echo", Word, Word)
TELL = Notification("tell", Word)


async def echo(word):
    match word.text:
        case "hang":
            await anyio.sleep_forever()
        case "bug":
            raise KeyError("oops")
        case "grow":
            return Word("x" * 2000)
    return word


class Remote:
    """The other end, as raw lines."""

    def __init__(self, send, receive):
        self.stream, self._lines = send, framing.Lines(receive)

    def say(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.stream.send_nowait(line + b"\n")

    def ask(self, id, text):
        self.say({"jsonrpc": "2.0", "id": id, "method": "echo", "params": {"text": text}})

    async def hear(self):
        return json.loads(await self._lines.receive())

    async def is_served(self):
        self.ask("probe", "hi")
        return await self.hear() == {"jsonrpc": "2.0", "id": "probe", "result": {"text": "hi"}}


@asynccontextmanager
async def connected():
    to_peer, incoming = anyio.create_memory_object_stream(math.inf)
    outgoing, from_peer = anyio.create_memory_object_stream(math.inf)
    with to_peer, incoming, outgoing, from_peer:
        async with open_peer(outgoing) as peer, anyio.create_task_group() as tasks:
            peer.serve(ECHO, echo)
            tasks.start_soon(peer.listen, incoming)
            yield peer, Remote(to_peer, from_peer)
            peer.hang_up()


@pytest.mark.parametrize(
    ("line", "id", "code"),
    [
        (b"{", None, Code.PARSE_ERROR),
        (b'"\xff"', None, Code.PARSE_ERROR),
        (b"[" * 100_000, None, Code.PARSE_ERROR),
        (b"[]", None, Code.INVALID_REQUEST),
        (b'{"id": true, "method": "echo"}', None, Code.INVALID_REQUEST),
        (b'{"id": 1, "method": 7}', 1, Code.INVALID_REQUEST),
        (b'{"id": "a", "method": "nope"}', "a", Code.METHOD_NOT_FOUND),
        (b'{"id": 0, "method": "echo", "params": {"text": 1}}', 0, Code.INVALID_PARAMS),
        (b'{"id": 1, "method": "echo", "params": {"text": "bug"}}', 1, Code.INTERNAL_ERROR),
    ],
    ids=lambda value: repr(value)[:40],
)
async def test_a_bad_message_gets_an_error_and_the_next_is_served(line, id, code):
    async with connected() as (_, remote):
        remote.say(line)
        response = await remote.hear()
        assert (response["id"], response["error"]["code"]) == (id, code)
        assert await remote.is_served()


async def test_strays_get_no_reply():
    async with connected() as (peer, remote):
        peer.on(TELL, echo)
        remote.say({"id": None, "error": {"code": -32601, "message": "Method not found"}})
        remote.say({"id": 99, "result": None})
        remote.say({"method": "unheard_of"})
        remote.say({"method": "tell", "params": []})
        remote.say({"method": "$/cancel_request", "params": {"requestId": 99}})
        remote.say(b" \r")
        assert await remote.is_served()


async def test_a_bom_and_half_a_surrogate_pair_pass():
    async with connected() as (_, remote):
        remote.say(b'\xef\xbb\xbf{"id": 1, "method": "echo", "params": {"text": "\\ud83d"}}\r')
        assert (await remote.hear())["result"] == {"text": "\ud83d"}


async def test_a_slow_request_holds_up_no_other_and_can_be_cancelled():
    async with connected() as (_, remote):
        remote.ask(1, "hang")
        assert await remote.is_served()
        remote.say({"method": "$/cancel_request", "params": {"requestId": 1}})
        response = await remote.hear()
        assert (response["id"], response["error"]["code"]) == (1, Code.CANCELLED)


async def test_a_withdrawn_call_still_takes_its_result():
    async with connected() as (peer, remote):
        call = peer.call(ECHO, Word("well?"))
        call.withdraw()
        call.withdraw()
        peer.notify(TELL, Word("later"))
        request, withdrawal, later = [await remote.hear() for _ in range(3)]
        assert (withdrawal["params"], later["method"]) == ({"requestId": request["id"]}, "tell")
        remote.say({"id": request["id"], "result": {"text": "late", "extra": 1}})
        assert await call.result() == Word("late")


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ({"error": {"code": 5, "message": "no"}}, "no"),
        ({"error": "no", "result": {"text": "yes"}}, "malformed error"),
        ({"result": None}, "result is malformed"),
        (None, "has closed"),
    ],
)
async def test_a_call_without_a_result_raises(response, message):
    async with connected() as (peer, remote):
        call = peer.call(ECHO, Word("well?"))
        if response:
            remote.say({"id": (await remote.hear())["id"], **response})
        else:
            remote.stream.close()
        with pytest.raises(RpcError, match=message):
            await call.result()


async def test_a_frame_past_the_limit_fails_alone(monkeypatch):
    monkeypatch.setattr(framing, "MAX_FRAME_BYTES", 1000)
    async with connected() as (peer, remote):
        remote.ask(1, "x" * 2000)
        remote.say(b"x" * 2000)
        remote.ask(2, "grow")
        for id in (1, None, 2):
            response = await remote.hear()
            assert response["id"] == id
            assert "larger than the limit" in response["error"]["message"]
        call = peer.call(ECHO, Word("well?"))
        remote.say({"id": (await remote.hear())["id"], "result": {"text": "x" * 2000}})
        with pytest.raises(RpcError, match="larger than the limit"):
            await call.result()
        assert await remote.is_served()


@given(st.lists(st.integers(1, 20)), st.integers(1, 30))
def test_lines_do_not_depend_on_how_bytes_arrive(sizes, step):
    data = b"\n".join(b"x" * size for size in sizes)

    async def chunks():
        for start in range(0, len(data), step):
            yield data[start : start + step]

    async def read():
        lines, found = framing.Lines(chunks(), forgiving=True), []
        while True:
            try:
                if not (line := await lines.receive()):
                    return found
                found.append(line)
            except framing.OversizedError:
                found.append(None)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(framing, "MAX_FRAME_BYTES", 10)
        assert anyio.run(read) == [b"x" * size if size <= 10 else None for size in sizes]


async def test_a_strict_reader_stops_at_a_long_line_and_drops_half_a_line():
    send, receive = anyio.create_memory_object_stream(2)
    with send, receive:
        send.send_nowait(b"far too long\nshort\n")
        lines = framing.Lines(receive, 10)
        for _ in range(2):
            with pytest.raises(framing.OversizedError):
                await lines.receive()
        send.send_nowait(b"whole\n\nhal")
        send.close()
        lines = framing.Lines(receive, 10)
        assert [await lines.receive(), await lines.receive()] == [b"whole", None]


async def test_a_cancelled_wait_loses_no_part_of_a_line():
    send, receive = anyio.create_memory_object_stream(1)
    with send, receive:
        lines = framing.Lines(receive)
        send.send_nowait(b"one ")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lines.receive)
            await anyio.wait_all_tasks_blocked()
            tasks.cancel_scope.cancel()
        send.send_nowait(b"line\n")
        assert await lines.receive() == b"one line"
