"""Hostile lines on the attach socket."""

import json
from contextlib import aclosing, asynccontextmanager

import anyio
import pytest
from hypothesis import given

from sayso import events as ev
from sayso.config import find_home
from sayso.session.attach.socket import socket_path
from sayso.surfaces.share import share
from support.fuzzing import Lines, assert_unharmed, depths_near_the_limit
from support.mutation import (
    SCALE,
    encoded,
    fuzzer,
    lines_like,
    nested,
)
from support.session import live, next_update, turn

pytestmark = pytest.mark.timeout(90 * SCALE)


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
