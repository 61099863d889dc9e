import json
import socket
from contextlib import aclosing

import anyio
import pytest
from anyio.abc import UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from sayso import events as ev
from sayso.config import find_home
from sayso.session.attach.ends import attach
from sayso.session.attach.socket import socket_path
from sayso.session.stored import directory
from sayso.surfaces.share import connect, share
from support.session import live, next_update, script, turn

GUEST = ev.SurfaceInfo("guest")


@pytest.fixture(autouse=True)
def home(user, model, cloud):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
    user.configure(escalation_agent="big", agents=agents)
    return find_home()


async def test_a_guest_gets_the_history_and_the_open_question(user, home, cloud):
    async with live(user) as session, share(session, home, answers=True):
        await turn(session, "earlier")
        with session.attach(ev.SurfaceInfo("tui")) as owner:
            await owner.send(ev.Prompt("now", "escalation"))
            await next_update(owner.updates(), ev.Question)
            async with connect(home, user.project, GUEST, resume="last") as guest:
                updates = guest.updates()
                assert (await next_update(updates, ev.TurnStarted)).prompt == "earlier"
                question = await next_update(updates, ev.Question)
                assert (await guest.send(ev.Answer(question.request.request, True))).ok
                assert (await next_update(updates, ev.PermissionApproved)).surface == "guest"
                await next_update(updates, ev.TurnFinished)
    assert len(cloud.chats) == 1


async def test_a_guest_that_disconnects_abstains(user, home, cloud):
    async with live(user) as session, share(session, home, answers=True):
        async with attach(home, session.id, GUEST) as guest:
            await guest.send(ev.Prompt("now", "escalation"))
            await next_update(guest.updates(), ev.Question)
        await session.finished()
        assert session.state.latest.end.outcome == "refused"
    assert cloud.requests == []


async def test_a_guest_that_may_only_watch_cannot_answer(user, home, cloud):
    async with live(user) as session, share(session, home, answers=False):
        with session.attach(ev.SurfaceInfo("terminal")) as owner:
            await owner.send(ev.Prompt("now", "escalation"))
            async with attach(home, session.id, GUEST) as guest:
                request = await next_update(guest.updates(), ev.PermissionRequest)
                assert not (await guest.send(ev.Answer(request.request, True))).ok
                assert not (await guest.send(ev.Cancel())).ok
    assert cloud.requests == []


async def test_a_guest_that_stops_reading_stalls_nothing(user, home):
    user.configure(agents={"local": script("printf '%0900000d' 1")})
    async with (
        live(user) as session,
        share(session, home, answers=True),
        attach(home, session.id, GUEST) as guest,
    ):
        await guest.send(ev.Query("grants"))
        for _ in range(3):
            assert (await turn(session)).end.outcome == "done"


async def test_a_guest_learns_that_the_session_ended(user, home):
    async with anyio.create_task_group() as tasks:

        async def watch(session, task_status):
            async with attach(home, session, GUEST) as guest, aclosing(guest.updates()) as updates:
                await next_update(updates, ev.Status)
                task_status.started()
                async for _ in updates:
                    pass
                assert (await guest.send(ev.Cancel())).message == "The session has ended."

        async with connect(home, user.project, ev.SurfaceInfo("tui")) as owner:
            await tasks.start(watch, owner.session)
            assert [entry.live for entry in directory.entries(home)] == [True]
    assert [entry.live for entry in directory.entries(home)] == [False]


async def test_the_socket_is_private_and_speaks_the_documented_messages(user, home):
    async with connect(home, user.project, ev.SurfaceInfo("tui")) as owner:
        path = socket_path(home, owner.session)
        assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
        async with await anyio.connect_unix(path) as stream:
            await stream.send(
                b'{"type": "hello", "info": {"name": "mine"}}\n\xff nonsense\n'
                b'{"type": "call", "id": 1, "command": {"type": "from_later"}}\n'
                b'{"type": "call", "id": 2, "command": {"type": "pin", "target": null}}\n'
            )
            lines, replies = BufferedByteReceiveStream(stream), {}
            while len(replies) < 2:
                frame = json.loads(await lines.receive_until(b"\n", 10**6))
                if frame["type"] == "reply":
                    replies[frame["id"]] = frame["receipt"]["ok"]
    assert replies == {1: False, 2: True}


async def test_the_status_shows_a_loopback_model_that_is_remote_before_any_turn(user, home, model):
    user.configure(agents={"local": model.agent(model="x:cloud")})
    async with connect(home, user.project, GUEST) as link, aclosing(link.updates()) as updates:
        while not (await next_update(updates, ev.Status)).off_machine:
            pass
    assert model.requests == []


async def test_a_read_that_is_cancelled_as_data_arrives_logs_no_traceback(caplog):
    ours, theirs = socket.socketpair()
    with theirs:
        async with await UNIXSocketStream.from_socket(ours) as stream:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(stream.receive)
                await anyio.wait_all_tasks_blocked()
                theirs.send(b"late")
                await anyio.sleep(0)
                tasks.cancel_scope.cancel()
            assert await stream.receive() == b"late"
    assert caplog.records == []
