"""The consult's question opens while the local tries go on."""

import sys
from pathlib import Path

import pytest

from sayso import events as ev
from support.model import Held, call, is_previewed
from support.session import live, next_update, of, seated, stored

pytestmark = pytest.mark.real

BUGGY = "def add(a, b):\n    return a - b\n"
CHECK = f"{sys.executable} -BS test_calc.py"


def block(operator):
    return f"calc.py\n```python\n{BUGGY.replace('-', operator)}```"


@pytest.fixture(autouse=True)
def project(user, model, cloud):
    Path("calc.py").write_text(BUGGY)
    Path("test_calc.py").write_text("from calc import add\nassert add(2, 3) == 5\n")
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
    user.configure(agents=agents, consult="big", escalation_agent="big", tries=4)
    cloud.script = [block("+")]


@pytest.fixture
def race(user, model):
    async def race(fourth, act):
        """Miss three times, and `act` while the fourth try is held and the question is open."""
        model.script = [block("*"), block("/"), block("%"), held := Held(fourth)]
        async with live(user) as session, seated(session) as (link, updates):
            await link.send(ev.Prompt("Fix it.", check=CHECK))
            race.question = await next_update(updates, ev.Question)
            await held.arrival()

            def answer(approve):
                return link.send(ev.Answer(race.question.request.request, approve))

            await act(held, answer, updates, link)
            end = await next_update(updates, ev.TurnFinished)
            held.release()
        race.events = stored(session.id)
        assert user.run("replay", "verify").returncode == 0
        return end

    return race


async def test_a_yes_ends_the_tries_and_sends_what_was_shown(race, cloud):
    end = await race(block("+"), lambda held, answer, *_: answer(True))
    [post], [request] = cloud.posts, of(race.events, ev.PermissionRequest)
    assert (end.verified, request.early, is_previewed(race.question, post)) == (True, True, True)
    assert "+    return a % b" in race.question.preview


async def test_a_local_win_withdraws_it(race, cloud):
    async def win(held, *_):
        held.release()

    assert (await race(block("+"), win)).verified
    assert [each.reason for each in of(race.events, ev.PermissionDenied)] == ["withdrawn"]
    assert cloud.requests == []


@pytest.mark.parametrize(("fourth", "outcome"), [("+", "done"), ("//", "declined")])
async def test_after_a_no_the_tries_go_on_and_nobody_is_asked_again(race, cloud, fourth, outcome):
    async def refuse(held, answer, *_):
        await answer(False)
        held.release()

    assert (await race(block(fourth), refuse)).outcome == outcome
    assert (len(of(race.events, ev.PermissionRequest)), cloud.requests) == (1, [])


async def test_it_stays_open_when_the_tries_run_out(race, cloud):
    async def wait(held, answer, updates, _):
        held.release()
        await next_update(updates, ev.RolledBack)
        await answer(True)

    assert (await race(block("//"), wait)).verified
    assert len(of(race.events, ev.PermissionRequest)) == len(cloud.posts) == 1


async def test_a_private_read_meanwhile_means_a_new_question(race, cloud):
    async def read(held, answer, updates, link):
        held.release()
        await next_update(updates, ev.AttemptFinished)
        await answer(True)
        again = (await next_update(updates, ev.Question)).request
        assert again.private_read == (".env",)
        await link.send(ev.Answer(again.request, False))

    Path(".env").write_text("A=orchid-91-harbour\n")
    assert (await race(call("read_file", path=".env"), read)).outcome == "declined"
    assert cloud.requests == []


async def test_a_cancel_closes_it(race, cloud):
    end = await race(block("+"), lambda held, answer, updates, link: link.send(ev.Cancel()))
    assert (end.outcome, cloud.requests, Path("calc.py").read_text()) == ("cancelled", [], BUGGY)


def test_unattended_it_is_not_asked_before_its_time(user, model):
    model.script = [block("*"), block("/"), block("%"), block("+")]
    assert user.json("run", "Fix it.", "--check", CHECK)["verified"]
    assert of(stored("last"), ev.PermissionRequest) == []
