"""Hostile input for each parser of our own.

SAYSO_FUZZ_SCALE multiplies the number of examples, and SAYSO_FUZZ_SEED chooses others.
"""

import json
import logging
import socket
import sys
from contextlib import aclosing, asynccontextmanager, suppress
from itertools import count, pairwise

import anyio
import pytest
from anyio.abc import UNIXSocketStream
from anyio.from_thread import start_blocking_portal
from anyio.streams.buffered import BufferedByteReceiveStream
from hypothesis import example, given
from hypothesis import strategies as st

from sayso import events as ev
from sayso.config import find_home
from sayso.engines.openai.text_calls import Sieve, split
from sayso.events.codec import GENESIS, chain_hash, content_digest
from sayso.session.attach.address import socket_path
from sayso.store.jsonl import to_line
from sayso.store.reader import read_rows
from sayso.surfaces.acp.agent import serve
from sayso.surfaces.sharing import share
from sayso.tools.replay.logs import open_log
from sayso.tools.replay.verify import verify
from sayso.wire.peer import open_peer
from support.mutation import (
    SCALE,
    dumps,
    encoded,
    fuzzer,
    garbled,
    lines_like,
    mutated,
    nested,
)
from support.session import live, next_update, of, stored, turn
from support.story import eventful_log

pytestmark = pytest.mark.timeout(90 * SCALE)

PATIENCE_S = 20


@pytest.fixture
def portal():
    """An event loop that outlasts the examples, so that they all meet the same agent or session."""
    with start_blocking_portal() as portal:
        yield portal


@pytest.fixture
def agents(user, model, cloud):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
    user.configure(escalation_agent="big", agents=agents)


class Lines:
    """Our end of a connection that carries JSON lines."""

    def __init__(self, stream):
        self._stream, self._lines = stream, BufferedByteReceiveStream(stream)

    async def send(self, *lines):
        await self._stream.send(b"".join(line + b"\n" for line in lines))

    async def until(self, wanted):
        with anyio.fail_after(PATIENCE_S):
            while not wanted(frame := json.loads(await self._lines.receive_until(b"\n", 10**8))):
                pass
        return frame


def depths_near_the_limit():
    """Somewhere here a value is just shallow enough for one step, and too deep for the next."""
    return range(sys.getrecursionlimit() - 120, sys.getrecursionlimit())


# Tool calls in text

TOOLS = {"f": {"properties": {"a": {"type": "string"}, "n": {"type": "integer"}}}}
CALL = {"name": "f", "arguments": {"a": "é", "n": 1}}
XML = "<function=f>\n<parameter=n>\n{}\n</parameter>\n</function>"
PIECES = [
    *("<tool_call>", "</tool_call>", "<function=f>", "</function>", "<parameter=a>"),
    *("</parameter>", "<tool_", "<", "```", "```json\n", "```xml\n", "~~~", "{", "[", "]", '"'),
    *("\n", "\r\n", " ", "    ", "\x1c", "\u2028", "\0", "Look.", "e.g.", "so"),
    *(dumps(CALL), f"<tool_call>{dumps(CALL)}</tool_call>", XML.format(1)),
]
written = mutated(CALL).map(lambda call: encoded(call).decode())
replies = st.lists(
    st.sampled_from(PIECES)
    | st.text(max_size=3)
    | st.builds(str.format, st.sampled_from(["{}", "<tool_call>{}</tool_call>", XML]), written),
    max_size=8,
).map("".join)


def sift(pieces):
    sieve = Sieve(TOOLS)
    return "".join(map(sieve.feed, pieces)) + sieve.close(), sieve.calls


@fuzzer(60)
@given(replies, st.lists(st.integers(0, 300), max_size=4))
def test_a_reply_reads_the_same_wherever_it_is_cut(text, cuts):
    prose, calls = whole = split(text, TOOLS)
    assert sift(text[a:b] for a, b in pairwise([0, *sorted(cuts), None])) == whole
    assert sift([*text[:300], text[300:]]) == whole
    assert calls or prose == text
    json.dumps(whole, ensure_ascii=False).encode()  # It can be logged.


@pytest.mark.parametrize("form", [XML, '<tool_call>{{"name": "f", "arguments": {}}}'])
def test_no_depth_of_arguments_raises(form):
    for depth in depths_near_the_limit():
        _, [call] = split(form.format(nested(depth).text), TOOLS)
        assert call.name == "f"


def steps(function, *arguments):
    """How many calls a function makes, which unlike its time is the same on every machine."""
    counter = count()
    sys.setprofile(lambda *_: next(counter))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return next(counter)


def test_broken_calls_do_not_each_read_the_rest_of_the_reply():
    broken = "<function=f><parameter=a></tool_call>\n"
    rest = "<parameter=a></parameter>" * 500
    assert steps(split, broken * 100 + rest, TOOLS) < 2 * steps(split, broken + rest, TOOLS)


# ACP

SERVER = {"name": "s", "command": "missing", "args": ["a"], "env": [{"name": "A", "value": "b"}]}


def acp_messages(session, cwd):
    about = {"sessionId": session}
    place = {"cwd": cwd, "mcpServers": [SERVER]}
    attached = [
        {"type": "resource_link", "uri": "file:///a%00", "name": "a"},
        {"type": "resource", "resource": {"uri": "file:///b", "text": "b"}},
    ]
    requests = [
        ("initialize", {"protocolVersion": 1, "clientInfo": {"name": "e", "version": "1"}}),
        ("session/new", place),
        ("session/resume", about | place),
        ("session/load", about | place),
        ("session/list", {"cwd": cwd, "cursor": "0"}),
        ("session/set_config_option", about | {"configId": "agent", "value": "auto"}),
        ("session/prompt", about | {"prompt": [{"type": "text", "text": "hi"}, *attached]}),
        ("session/prompt", about | {"prompt": [{"type": "text", "text": "/why 1"}]}),
        ("session/close", about),
    ]
    return [
        *({"jsonrpc": "2.0", "id": 1, "method": m, "params": p} for m, p in requests),
        {"method": "session/cancel", "params": about},
        {"method": "$/cancel_request", "params": {"requestId": 1}},
        {"id": 1, "result": {"outcome": {"outcome": "selected", "optionId": "allow"}}},
        {"id": 1, "error": {"code": -32800, "message": "no", "data": {}}},
    ]


class Client(Lines):
    async def call(self, method, **params):
        await self.send(encoded({"id": "sane", "method": method, "params": params}))
        return await self.until(lambda frame: frame.get("id") == "sane")

    async def suffer(self, line):
        """Send a line. If it is a request, it must get an answer."""
        await self.send(line)
        try:
            sent = json.loads(line.decode())
        except (ValueError, RecursionError):
            return
        match sent:
            case {"id": str() | int() as id, "method": str()} if b"\n" not in line:
                await self.until(lambda f: "method" not in f and f["id"] in (id, None))


@asynccontextmanager
async def acp_agent():
    async def agent(end):
        async with await UNIXSocketStream.from_socket(end) as stream, open_peer(stream) as peer:
            await serve(find_home(), peer, stream)

    ours, theirs = socket.socketpair()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(agent, theirs)
        async with await UNIXSocketStream.from_socket(ours) as stream:
            yield Client(stream)


@pytest.mark.usefixtures("agents")
def test_the_acp_agent_answers_after_any_frame(user, portal, caplog, capsys):
    cwd = str(user.project)

    async def attempt(line):
        caplog.clear()
        await client.suffer(line)
        assert "result" in await client.call("initialize", protocolVersion=1)
        opened = await client.call("session/resume", sessionId=session, cwd=cwd)
        assert "result" in opened
        assert not [r.exc_info for r in caplog.records if r.levelno >= logging.ERROR]

    with portal.wrap_async_context_manager(acp_agent()) as client:
        session = portal.call(lambda: client.call("session/new", cwd=cwd))["result"]["sessionId"]

        @fuzzer(60)
        @example(encoded({"id": 1, "method": "session/list", "params": {"cwd": "/\0"}}))
        @example(encoded({"id": 1, "method": "session/list", "params": {"cwd": "/\ud800"}}))
        @given(lines_like(*acp_messages(session, cwd)))
        def fuzz(line):
            portal.call(attempt, line)

        fuzz()
        prompt = [{"type": "text", "text": "Still there?"}]
        ended = portal.call(lambda: client.call("session/prompt", sessionId=session, prompt=prompt))
    assert ended["result"]["stopReason"] == "end_turn"
    assert "ended badly" not in capsys.readouterr().err
    assert verify(open_log(find_home().sessions / f"{session}.db")).ok


YES, NO = ({"outcome": {"outcome": "selected", "optionId": option}} for option in ("yes", "no"))


def is_a_yes(result):
    """Whether a mutation has left a real Yes, as a second parser sees it."""
    with suppress(ValueError, RecursionError):
        match json.loads(encoded(result), parse_int=float):
            case {"outcome": {"outcome": "selected", "optionId": "yes"}}:
                return True
    return False


@pytest.mark.usefixtures("agents")
def test_no_near_miss_of_an_editors_yes_approves(user, cloud, portal):
    async def answer(result):
        params = {"sessionId": session, "prompt": [{"type": "text", "text": "/escalate hi"}]}
        await client.send(encoded({"id": "turn", "method": "session/prompt", "params": params}))
        asked = await client.until(lambda f: f.get("method") == "session/request_permission")
        await client.send(encoded({"id": asked["id"], "result": result}))
        # If that line cannot be read at all, the question is still open, and this ends it.
        await client.send(encoded({"id": asked["id"], "result": NO}))
        await client.until(lambda frame: frame.get("id") == "turn")

    with portal.wrap_async_context_manager(acp_agent()) as client:
        opened = portal.call(lambda: client.call("session/new", cwd=str(user.project)))
        session = opened["result"]["sessionId"]

        @fuzzer(20)
        @example({"outcome": {"outcome": "selected", "optionId": "Yes"}})
        @example({"outcome": {"outcome": "cancelled", "optionId": "yes"}})
        @given(mutated(YES).filter(lambda result: not is_a_yes(result)))
        def fuzz(result):
            portal.call(answer, result)
            assert cloud.requests == []

        fuzz()
        assert_unharmed(cloud)
        portal.call(answer, YES)
    assert len(cloud.chats) == 1


# The attach socket

HELLO = {"type": "hello", "info": {"name": "guest", "client": "c", "local": True}}
PING = {"type": "call", "id": 77, "command": {"type": "query", "topic": "grants"}}


def calls(request):
    commands = [
        {"type": "answer", "request": request, "approve": True},
        {"type": "answer", "request": request, "approve": None},
        {"type": "prompt", "text": "hi", "order": "escalation", "task": "t"},
        {"type": "pin", "target": "primary"},
        {"type": "revoke", "agent": "local"},
        {"type": "set_task", "task": "t"},
        {"type": "restore", "agent": "local"},
        {"type": "query", "topic": "why", "turn": 1},
        {"type": "query", "topic": "diff", "turn": 1},
        {"type": "presence", "online": False, "detail": "d"},
        {"type": "use_servers", "servers": [{"name": "s", "command": ["missing"], "env": {}}]},
    ]
    return [{"type": "call", "id": 1, "command": command} for command in commands]


def is_an_answer(data, request):
    """Whether a mutation has left a real Yes or No, as a second parser sees it."""
    for line in data.split(b"\n"):
        try:
            frame = json.loads(line.decode(errors="replace"), parse_int=float)
        except (ValueError, RecursionError):
            continue
        match frame:
            case {"type": "call", "command": {"type": "answer", "approve": bool(), **rest}}:
                if rest.get("request") == request:
                    return True
    return False


@asynccontextmanager
async def asking(user):
    """A shared session with a question open, and that question's id."""
    async with live(user) as session, share(session, find_home(), answers=True):
        with session.attach(ev.SurfaceInfo("tui")) as owner:
            await owner.send(ev.Prompt("now", "escalation"))
            async with aclosing(owner.updates()) as updates:
                request = (await next_update(updates, ev.Question)).request.request
            yield session, request


async def visit(session, *lines):
    """Join, send the lines, and see that a sane call still gets its reply."""
    async with await anyio.connect_unix(socket_path(find_home(), session.id)) as stream:
        guest = Lines(stream)
        await guest.send(*lines, encoded(PING))
        reply = await guest.until(lambda frame: frame.get("id") == PING["id"])
    assert reply["receipt"]["ok"]


def assert_unharmed(cloud):
    assert cloud.requests == []
    assert not of(stored(), ev.PermissionApproved)
    assert not [warned for warned in of(stored(), ev.Warned) if "stopped" in warned.text]


@pytest.mark.usefixtures("agents")
def test_no_garbage_on_the_socket_approves_or_ends_a_session(user, cloud, portal):
    async def greet(line):
        try:
            await visit(session, line)
        except (anyio.IncompleteRead, anyio.BrokenResourceError):
            await visit(session, encoded(HELLO))  # A bad greeting ends only its own connection.

    with portal.wrap_async_context_manager(asking(user)) as (session, request):

        @fuzzer(50)
        @given(lines_like(*calls(request)).filter(lambda line: not is_an_answer(line, request)))
        def fuzz_calls(line):
            portal.call(visit, session, encoded(HELLO), line)
            assert session.state.turn

        @fuzzer(20)
        @given(lines_like(HELLO))
        def fuzz_greetings(line):
            portal.call(greet, line)

        fuzz_calls()
        fuzz_greetings()
        assert_unharmed(cloud)
        # The question stood throughout, so a real Yes would have counted.
        portal.call(visit, session, encoded(HELLO), encoded(calls(request)[0]))
        portal.call(session.finished)
        assert len(cloud.chats) == 1
        assert portal.call(turn, session).end.outcome == "done"


@pytest.mark.usefixtures("agents")
async def test_no_depth_of_command_ends_a_connection(user, cloud):
    deep = ({"type": "reload", "extra": nested(depth)} for depth in depths_near_the_limit())
    lines = [encoded({"type": "call", "id": 1, "command": command}) for command in deep]
    async with asking(user) as (session, _):
        await visit(session, encoded(HELLO), *lines)
    assert_unharmed(cloud)


# Exports


@pytest.fixture
def rows(user, cloud, portal):
    return list(read_rows(portal.call(eventful_log, user, cloud)))


def test_a_changed_export_fails_or_is_the_same_chain(rows, tmp_path):
    path = tmp_path / "export.jsonl"
    lines = [to_line(row).encode() for row in rows]
    places = st.sampled_from(range(len(lines)))

    @fuzzer(60)
    @given(places, st.data())
    def fuzz(at, data):
        other = st.sampled_from([b"", *lines])
        new = data.draw(lines_like(json.loads(lines[at])) | garbled(lines[at]) | other)
        path.write_bytes(b"\n".join([*lines[:at], new, *lines[at + 1 :]]))
        log = open_log(path)
        result = verify(log, rows[-1].hash)
        if result.ok:
            for found, row in zip(log.rows(), rows, strict=True):
                assert found in (row, row._replace(salt=None, content=None))
        else:
            assert result.problem

    path.write_bytes(b"\n".join(lines))
    assert verify(open_log(path), rows[-1].hash).ok
    fuzz()


def resealed(rows):
    previous = GENESIS
    for row in rows:
        if row.content is not None:
            row = row._replace(digest=content_digest(row.salt, row.content))
        previous = chain_hash(previous, row)
        yield row._replace(hash=previous)


def test_a_forged_export_gets_a_verdict_and_lacks_the_real_head(rows, tmp_path):
    """Anyone can compute the hashes anew, and so reach the code behind them."""
    path = tmp_path / "export.jsonl"

    def forgeries(row):
        def texts(text):
            return mutated(json.loads(text)).map(lambda value: encoded(value).decode())

        return st.one_of(
            st.builds(row._replace, body=texts(row.body)),
            st.builds(row._replace, content=texts(row.content)) if row.content else st.nothing(),
            st.builds(row._replace, turn=st.sampled_from([-1, 0, 2, 10**30])),
            st.builds(row._replace, at=st.sampled_from(["", "\0", "0001-01-01T00:00:00"])),
            st.sampled_from(rows).map(lambda other: other._replace(seq=row.seq)),
        )

    @fuzzer(40)
    @given(st.sampled_from(rows).flatmap(forgeries))
    def fuzz(forged):
        chain = list(resealed(forged if row.seq == forged.seq else row for row in rows))
        path.write_text("\n".join(map(to_line, chain)))
        assert verify(open_log(path), rows[-1].hash).ok == (chain == rows)

    fuzz()
