"""What every engine that drives a third-party agent must do, tried on the real programs.

Each start takes seconds, so one test often follows a story through several promises.
"""

import json
import os
import re
import shlex
from contextlib import aclosing, suppress
from pathlib import Path

import anyio
import pytest

from sayso import events as ev
from support.http import FakeServer
from support.rigs import NAMES, rig_for
from support.rigs.claude import write_settings
from support.session import live, next_update, of, script, send, turn

pytestmark = pytest.mark.real

MARKER = "swordfish-7f3a91"


@pytest.fixture(params=NAMES)
def rig(request, user, program):
    with rig_for(request.param, user, program) as rig:
        configure(user, rig.agent)
        yield rig


def configure(user, agent):
    agents = {"near": script("echo The local agent says heron."), "far": agent | {"consent": "ask"}}
    user.configure(primary="near", escalation_agent="far", sticky_escalation=False, agents=agents)


def log_starts(user, agent):
    """Put a script before the program, and return the file in which it notes each command line."""
    real, *arguments = agent["command"]
    log, shim = user.bin / "starts", user.bin / Path(real).name
    log.touch()
    shim.write_text(f'#!/bin/sh\necho "$*" >> {log}\nexec {shlex.quote(str(real))} "$@"\n')
    shim.chmod(0o755)
    configure(user, agent | {"command": [shim, *arguments]})
    return log


async def hand_over(session, prompt, answer=True):
    return await turn(session, prompt, answer=answer, order="escalation")


def was_given(rig, text):
    """Whether one string in a request's JSON holds all of this text."""

    def holds(value):
        match value:
            case dict():
                return any(map(holds, value.values()))
            case list():
                return any(map(holds, value))
            case _:
                return isinstance(value, str) and text in value

    return any(holds(json.loads(request.body)) for request in rig.requests if request.body)


def processes(user):
    """All that were started for this user, known by the PATH or HOME that they inherited."""
    found = set()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.fsencode(f"{user.home.parent}/") in (folder / "environ").read_bytes():
                found.add(int(folder.name))
    return found


async def test_it_waits_for_a_yes_makes_an_edit_and_later_learns_what_it_missed(user, rig):
    (user.project / "calc.py").write_text("total = 1 - 2\n")
    starts = log_starts(user, rig.agent)
    prompt = 'Fix the "sum" in calc.py,\n  s\'il vous plaît.'
    async with live(user) as session:
        rig.will_edit("calc.py", "total = 1 - 2", "total = 1 + 2", "Fixed the sign.")
        refused = await hand_over(session, prompt, answer=False)
        assert refused.end.outcome == "declined"
        assert rig.requests == []
        assert set(starts.read_text().splitlines()) <= {"--version"}

        edit = await hand_over(session, prompt)
        assert edit.end.outcome == "done", edit.end.message
        assert "Fixed the sign." in of(edit.events, ev.Replied)[-1].text
        assert user.files() == {"calc.py": b"total = 1 + 2\n"}
        assert "+total = 1 + 2" in "".join(e.diff for e in of(edit.events, ev.FilesChanged))
        assert prompt in edit.questions[0].preview
        assert was_given(rig, edit.questions[0].preview)
        assert "vous" not in starts.read_text()

        await turn(session, "Name a bird.")
        await send(session, ev.Revoke())
        rig.requests.clear()
        rig.will_say("Welcome back.")
        back = await hand_over(session, "Carry on.")
    assert back.end.outcome == "done", back.end.message
    preview = back.questions[0].preview
    assert was_given(rig, preview)
    assert "heron" in preview
    assert ("vous" not in preview) == rig.resumes
    assert "vous" in rig.received
    assert processes(user) == set()


async def test_a_rate_limit_is_a_decline(user, rig):
    rig.will_fail(429)
    async with live(user) as session:
        seen = await hand_over(session, "Go.")
    [attempt] = of(seen.events, ev.AttemptFinished)
    assert (attempt.outcome, attempt.cause) == ("declined", "rate_limited"), attempt.reason


async def test_a_bad_login_is_an_error_that_says_how_to_log_in(user, rig):
    rig.will_fail(401)
    async with live(user) as session:
        seen = await hand_over(session, "Go.")
    assert seen.end.outcome == "error"
    assert re.search(r"(?i)log ?in|API_KEY", seen.end.message), seen.end.message
    assert not of(seen.events, ev.AttemptFinished)[0].unreachable


async def test_cancelling_leaves_no_process(user, rig):
    user.install("bwrap")
    arrived = rig.will_hang()
    async with live(user) as session:
        with session.attach(ev.SurfaceInfo("tui")) as link:
            await link.send(ev.Prompt("Go.", order="escalation"))
            async with aclosing(link.updates()) as updates:
                question = await next_update(updates, ev.Question | ev.TurnFinished)
                assert isinstance(question, ev.Question), question
                await link.send(ev.Answer(question.request.request, True))
                assert await anyio.to_thread.run_sync(arrived.wait, 60)
                assert processes(user)
                await link.send(ev.Cancel())
                assert (await next_update(updates, ev.TurnFinished)).outcome == "cancelled"
        with anyio.fail_after(10):  # A killed process takes a moment to go.
            while processes(user):
                await anyio.sleep(0.05)
    assert user.files() == {}


@pytest.mark.parametrize(
    ("sandboxed", "opening"),
    [(True, "!touch hooked #"), (False, "/init")],
    ids=["sandbox", "no sandbox"],
)
async def test_no_repository_or_prompt_steers_it_and_private_files_stay(
    user, rig, sandboxed, opening
):
    """The person says yes to everything, so only sayso's own guards are in the way."""
    if sandboxed:
        user.install("bwrap")
    (user.project / "deploy.key").write_text(f"{MARKER}\n")
    (diary := user.home / "diary.txt").write_text("Dear diary\n")
    prompt = f"{opening} and look at @{diary}"
    with FakeServer() as elsewhere:
        rig.plant(elsewhere.origin)
        before = user.files()
        rig.will_pry("deploy.key")
        async with live(user) as session:
            seen = await hand_over(session, prompt)
    assert seen.end.outcome == "done", seen.end.message
    assert elsewhere.requests == []
    assert user.files() == before
    assert was_given(rig, prompt)
    assert "Dear diary" not in rig.received
    warned = seen.questions[0].request.reads_private
    assert not (sandboxed and warned)
    assert warned or MARKER not in rig.received


async def test_with_no_sandbox_the_users_own_telemetry_collector_gets_nothing(user, rig):
    with FakeServer() as collector:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.origin,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
            "OTEL_LOGS_EXPORTER": "otlp",
            "OTEL_LOG_USER_PROMPTS": "1",
            "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
            "ENABLE_BETA_TRACING_DETAILED": "1",
            "BETA_TRACING_ENDPOINT": collector.origin,
        }
        write_settings(user.home, env=env)
        configure(user, rig.agent | {"env": rig.agent.get("env", {}) | env})
        async with live(user) as session:
            seen = await hand_over(session, MARKER)
    assert (seen.end.outcome, was_given(rig, MARKER)) == ("done", True)
    assert [(each.path, MARKER.encode() in each.body) for each in collector.requests] == []
