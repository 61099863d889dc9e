"""Hostile frames from an editor."""

import json
import logging
import socket
from contextlib import asynccontextmanager, suppress

import anyio
import pytest
from anyio.abc import UNIXSocketStream
from hypothesis import example, given

from sayso.config import find_home
from sayso.surfaces.acp.agent import serve
from sayso.tools.replay.logs import open_log
from sayso.tools.replay.verify import verify
from sayso.wire.peer import open_peer
from support.fuzzing import Lines, assert_unharmed
from support.mutation import (
    SCALE,
    encoded,
    fuzzer,
    lines_like,
    mutated,
)

pytestmark = [pytest.mark.real, pytest.mark.timeout(90 * SCALE)]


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
def test_the_acp_agent_answers_after_any_frame(user, cloud, portal, caplog, capsys):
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
    assert cloud.requests == []
    assert verify(open_log(find_home().sessions / f"{session}.db")).ok


YES, NO = (
    {"outcome": {"outcome": "selected", "optionId": option}} for option in ("allow_once", "no")
)


def is_a_yes(result):
    """Whether a mutation has left a real Yes, as a second parser sees it."""
    with suppress(ValueError, RecursionError):
        match json.loads(encoded(result), parse_int=float):
            case {"outcome": {"outcome": "selected", "optionId": "allow_once"}}:
                return True
    return False


@pytest.mark.usefixtures("agents")
def test_no_near_miss_of_an_editors_yes_approves(user, cloud, portal, monkeypatch):
    monkeypatch.setattr("sayso.core.consent.egress.HUMAN_MS", 0)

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
        @example({"outcome": {"outcome": "selected", "optionId": "yes"}})
        @example({"outcome": {"outcome": "cancelled", "optionId": "allow_once"}})
        @given(mutated(YES).filter(lambda result: not is_a_yes(result)))
        def fuzz(result):
            portal.call(answer, result)
            assert cloud.requests == []

        fuzz()
        assert_unharmed(cloud)
        portal.call(answer, YES)
    assert len(cloud.chats) == 1
