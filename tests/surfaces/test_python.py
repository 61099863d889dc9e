import asyncio
import subprocess
import sys
import threading
from contextlib import aclosing

import anyio
import pytest

import sayso
from sayso import events as ev
from sayso.config import find_home
from sayso.session.attach.ends import attach
from support.model import Held
from support.session import next_update, of, stored

TRUSTED = {"may_approve_egress": True}


@pytest.fixture
def configure(user, model, cloud):
    def configure(**settings):
        agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
        user.configure(escalation_agent="big", agents=agents, **settings)

    configure()
    return configure


async def escalate(on_question):
    async with sayso.open(".") as session:
        return await session.run("help", escalate=True, on_question=on_question)


async def test_runs_share_a_conversation_and_a_slow_reader_gets_every_event(user, model, configure):
    model.script = ["One.", "Two.", "Three."]
    async with sayso.open(str(user.project)) as session:
        results = [await session.run("first"), await session.run("second", plan=True)]
        events = session.events()
    assert [record.event async for record in events] == stored()[1:]
    with pytest.raises(sayso.SaysoError, match="closed"):
        await session.run("late")
    async with sayso.open(user.project, resume=session.id) as resumed:
        results.append(await resumed.run("third"))

    assert [(r.outcome, r.text, r.session) for r in results] == [
        ("done", text, session.id) for text in ("One.", "Two.", "Three.")
    ]
    assert all(word in str(model.chats[-1]) for word in ("first", "Two."))
    assert {route.surface for route in of(stored(), ev.RouteDecided)} == {"python"}


async def test_what_is_no_yes_sends_nothing(cloud, configure):
    configure(python=TRUSTED)

    def answer(*fields, **more):
        return lambda question: sayso.Answer(question.request.request, *fields, **more)

    async def cancelled(_):
        raise asyncio.CancelledError

    cases = [
        (None, "refused", "nobody to ask"),
        (lambda _: None, "refused", "nobody to ask"),
        (cancelled, "refused", "nobody to ask"),
        (lambda _: False, "declined", "Nothing was sent"),
        (answer(False, note="not now"), "declined", "Nothing was sent"),
        (lambda _: "no", "refused", "'no' is not True, False"),
        (lambda _: 1, "refused", "1 is not True, False"),
        (answer("no"), "refused", "Expected `bool | null`"),
        (answer(True, always=True), "refused", "cannot last"),
        (lambda _: sayso.Answer("another", True), "refused", "must name"),
        (lambda _: 1 / 0, "refused", "ZeroDivisionError"),
        (lambda _: next(iter(())), "refused", "StopIteration"),
        (lambda _: sys.exit(3), "refused", "SystemExit"),
    ]
    async with sayso.open(".") as session:
        for on_question, outcome, why in cases:
            result = await session.run("help", escalate=True, on_question=on_question)
            assert (result.outcome, why in result.message) == (outcome, True), result.message
    assert cloud.requests == []
    assert any("ZeroDivisionError" in warning.text for warning in of(stored(), ev.Warned))


@pytest.mark.parametrize(
    ("settings", "policy", "why"),
    [
        ({"acp": TRUSTED}, None, "may_approve_egress = true under [python]"),
        ({"python": TRUSTED}, "", "may_approve_egress = true under [python]"),
        ({"python": {"may_approve_egress": False}}, None, "may_approve_egress is false"),
    ],
)
async def test_a_scripts_yes_needs_the_config_and_even_a_new_policy(
    user, cloud, configure, monkeypatch, settings, policy, why
):
    configure(**settings)

    async def yes(question):
        return sayso.Answer(question.request.request, True, after_ms=60_000)

    async with sayso.open(".") as session:
        if policy is not None:
            user.bind(policy, monkeypatch)
        result = await session.run("help", escalate=True, on_question=yes)
    assert (result.outcome, cloud.requests) == ("refused", [])
    assert (why in result.message, "editor" in result.message) == (True, False)


async def test_a_yes_counts_from_a_trusted_script_or_at_a_persons_pace(cloud, configure):
    assert (await escalate(lambda _: asyncio.sleep(0.31, True))).outcome == "done"
    configure(python=TRUSTED)
    assert (await escalate(lambda _: True)).agent == "big"
    assert [yes.surface for yes in of(stored(), ev.PermissionApproved)] == ["python"]
    assert len(cloud.posts) == 2


@pytest.mark.parametrize("blocks", [False, True])
async def test_another_surface_wins_the_race(cloud, configure, blocks):
    configure(python=TRUSTED)
    asked, released = threading.Event(), threading.Event()

    async def waits(_):
        try:
            asked.set()
            await asyncio.Event().wait()
        finally:
            released.set()

    on_question = (lambda _: asked.set() or released.wait(30)) if blocks else waits
    async with (
        sayso.open(".", remote=True) as session,
        attach(find_home(), session.id, ev.SurfaceInfo("tui")) as link,
        aclosing(link.updates()) as updates,
    ):
        run = asyncio.create_task(session.run("help", escalate=True, on_question=on_question))
        question = await next_update(updates, ev.Question)
        await asyncio.to_thread(asked.wait, 30)
        await link.send(ev.Answer(question.request.request, False))
        assert ((await run).outcome, released.is_set()) == ("declined", not blocks)
        released.set()
    assert ([no.surface for no in of(stored(), ev.PermissionDenied)], cloud.requests) == (
        ["tui"],
        [],
    )


async def test_cancelling_the_task_cancels_the_turn_and_the_session_goes_on(model, configure):
    model.script = [held := Held("late")]
    async with sayso.open(".") as session:
        run = asyncio.create_task(session.run("slow"))
        await held.arrival()
        with pytest.raises(sayso.SaysoError, match="A turn is running"):
            await session.run("meanwhile")
        run.cancel()
        await asyncio.wait([run])
        with anyio.move_on_after(0):  # Before the turn has even started.
            await session.run("never")
        assert (run.cancelled(), (await session.run("next")).outcome) == (True, "done")
        left_running = asyncio.create_task(session.run("unfinished"))
        await asyncio.sleep(0)
    held.release()
    assert (await left_running).interrupted
    ends = [end.outcome for end in of(stored(), ev.TurnFinished)]
    assert ends == ["cancelled", "cancelled", "done", "cancelled"]


async def test_errors_come_bare(user, model, configure):
    for folder, options in [("nosuch", {}), (3, {}), ("a\0", {}), (".", {"resume": "nosuch"})]:
        with pytest.raises(sayso.SaysoError):
            await sayso.open(folder, **options).__aenter__()
    async with sayso.open(".", local_only=True) as session:
        for prompt, options, why in [
            (" ", {}, "prompt is empty"),
            (None, {}, "prompt must be a str"),
            ("\udc80", {}, "UTF-8"),
            ("hi", {"escalate": "no"}, "escalate must be True or False"),
            ("hi", {"escalate": True, "agent": "big"}, "only one of"),
            ("hi", {"check": ["pytest"]}, "check must be a str"),
            ("hi", {"send": "all"}, "send must be"),
            ("hi", {"on_question": True}, "must be a function"),
        ]:
            with pytest.raises(sayso.SaysoError, match=why):
                await session.run(prompt, **options)
        assert "local" in (await session.run("hi", escalate=True)).message
    with pytest.raises(KeyError):
        async with sayso.open("."):
            raise KeyError
    assert model.chats == []


def test_a_program_is_left_as_it_was(configure):
    program = """
import asyncio, signal, sys, threading, sayso
assert [name for name in sys.modules if name.startswith("sayso.")] == ["sayso.version"]
import psutil

async def main():
    def state():
        handlers = [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
        me = psutil.Process()
        return handlers, asyncio.all_tasks(), me.children(), me.num_fds()
    before = state()
    async with sayso.open(".") as session:
        assert (await session.run("hi")).text == "ok" and state()[0] == before[0]
    assert state() == before, (before, state())

asyncio.run(main())
for thread in set(threading.enumerate()) - {threading.main_thread()}:
    if not thread.name.startswith("AnyIO"):  # Its shared pool lets idle threads go by itself.
        thread.join(10)
        assert not thread.is_alive(), thread
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_program_exits_while_its_callback_waits_for_input(configure):
    program = """
import asyncio, sayso

async def main():
    async with sayso.open(".") as session:
        loop = asyncio.get_running_loop()
        ask = lambda _: loop.call_soon_threadsafe(session.cancel) and input()
        assert (await session.run("hi", escalate=True, on_question=ask)).interrupted

asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as process:
        assert process.wait(30) == 0


async def test_a_program_gives_an_adviser_a_budget(user, cloud, configure):
    configure(python=TRUSTED)
    (user.project / "zoo.py").write_text("def feed(): return 'an okapi'\n")
    cloud.script = ["SHOW: feed", "Feed it."]
    choice = ev.Choice("advice", budget=5_000, folders=("zoo.py",))
    result = await escalate(
        lambda q: sayso.Answer(q.request.request, q.request.leg.round == 1, choice)
    )
    assert (result.advice, b"okapi" in cloud.posts[1].body) == ("Feed it.", True)
