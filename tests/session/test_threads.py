"""Switching engines: what each is told, within what budget, and at what cost."""

import json
import sys

import pytest

from sayso import events as ev
from sayso.core.handoff import Brief, as_text, within_budget
from sayso.core.state import fold
from sayso.core.wording import question_facts
from support.session import live, of, script, send, turn
from support.written import CLOUD, POLICY, ROUTE

PLUG_IN = """
from pathlib import Path
from sayso.engines.plugin import Declined, Done

Path("imported").touch()

async def work(job):
    (job.workspace / "given").write_text(job.text)
    await job.used(10, 1, job.options["price"])
    await job.reply("Paid for.")
    return Declined("gave_up") if "impossible" in job.text else Done()
"""


@pytest.fixture
def paid(user, tmp_path, monkeypatch):
    """An installed plug-in whose every attempt costs 30 cents."""
    (info := tmp_path / "site/paid-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: paid\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[sayso.engines]\nPaid = paid_engine:work\n")
    (info.parent / "paid_engine.py").write_text(PLUG_IN)
    monkeypatch.syspath_prepend(info.parent)
    yield {"kind": "plugin", "engine": "paid", "options": {"price": 0.3}}
    sys.modules.pop("paid_engine", None)


async def test_a_plug_in_is_not_even_imported_before_a_yes(user, paid):
    user.configure(primary="big", agents={"big": paid | {"consent": "ask"}})
    async with live(user) as session:
        await turn(session, answer=False)
        assert user.files() == {}
        seen = await turn(session, "do it", answer=True)
    [question] = seen.questions
    assert (seen.end.outcome, user.files()["given"].decode()) == ("done", question.preview)
    assert "cannot keep it from" in dict(question_facts(question.request))["Warning"]


async def test_a_missing_plug_in_is_skipped_and_a_declined_one_rolled_back(user, paid):
    agents = {"local": paid | {"engine": "other"}, "big": paid | {"egress": "local"}}
    user.configure(agents=agents, rules=[{"task": "t", "fallback": "big"}])
    async with live(user) as session:
        seen = await turn(session, "impossible", task="t")
    assert [skip.reason for skip in of(seen.events, ev.CandidateSkipped)] == ["not_installed"]
    assert (seen.end.outcome, "given" in user.files()) == ("declined", False)


async def test_reaching_the_cost_limit_ends_every_grant(user, paid):
    user.configure(primary="big", max_cost_usd=0.6, agents={"big": paid})
    async with live(user) as session:
        assert [(await turn(session)).questions for _ in range(2)] == [[], []]
        [question] = (await turn(session, answer=True)).questions
        assert "$0.6 so far" in dict(question_facts(question.request))["Spent"]
        assert (await turn(session, answer=False)).end.outcome == "declined"
    async with live(user, resume="last") as session:
        assert (await turn(session)).end.outcome == "refused"
    assert user.run("replay", "verify").returncode == 0


async def test_a_limit_that_is_lowered_below_the_spend_takes_effect(user, paid):
    user.configure(primary="big", agents={"big": paid})
    async with live(user) as session:
        await turn(session)
        user.configure(primary="big", max_cost_usd=0.1, agents={"big": paid})
        await send(session, ev.Reload())
        assert (await turn(session)).end.outcome == "refused"


async def test_the_local_model_learns_what_another_engine_changed(user, model):
    agents = {"local": model.agent(), "big": script("echo 'x = 42' > a.py; echo Fixed.")}
    user.configure(agents=agents, escalation_agent="big")
    async with live(user) as session:
        await turn(session, order="escalation")
        await turn(session)
    told = json.dumps(model.chats)
    assert all(text in told for text in ("Fixed.", "big changed a.py", "+x = 42"))


@pytest.mark.parametrize("budget", [150, 1_000, 5_000])
def test_a_handoff_keeps_the_newest_history_that_fits(budget):
    history = tuple(ev.Said(f"message {n} é") for n in range(500))
    text = as_text(within_budget(Brief("the task", history), budget)).text
    assert budget - 40 < len(text.encode()) <= budget
    assert text.endswith("message 499 é\n\n# The task now\n\nthe task")
    assert "[Its start is left out.]" in text


def test_the_task_is_never_cut():
    assert as_text(within_budget(Brief("x" * 500), 100)).text == "x" * 500


def cloud_turn(prompt, **end):
    return (
        ROUTE,
        ev.AgentInspected("Cloud", "there"),
        ev.TurnStarted(prompt),
        ev.AttemptStarted(CLOUD, True),
        ev.ThreadOpened("Cloud", "t1"),
        ev.Replied("Cloud", "reply"),
        ev.AttemptFinished(agent="Cloud", **{"outcome": "done", **end}),
        ev.TurnFinished("done"),
    )


def missed(*events):
    start = ev.SessionStarted("s", "1", POLICY, "/p")
    conversation = fold(ev.Record(1, "", 1, event) for event in (start, *events)).conversation
    thread = conversation.threads.get("Cloud")
    return thread and conversation.missed_by(thread)


def test_an_engine_that_returns_has_missed_only_what_came_after_it():
    other = ev.TurnInherited((ev.Asked("later"),))
    assert missed(*cloud_turn("first")) == ()
    assert missed(*cloud_turn("first"), other) == (ev.Asked("later"),)
    assert missed(*cloud_turn("first"), other, *cloud_turn("again")) == ()


def test_an_engine_that_was_declined_learns_so():
    [tried] = missed(*cloud_turn("first", outcome="declined", cause="check_failed"))
    assert tried.cause == "check_failed"


@pytest.mark.parametrize(
    "later",
    [
        cloud_turn("next", outcome="error"),
        cloud_turn("next", outcome="declined", cause="context"),
        (ev.StartedOver(),),
        (ev.ContentErased(1, 9, "forget"),),
    ],
)
def test_a_thread_in_doubt_is_never_resumed(later):
    assert missed(*cloud_turn("first"), *later) is None
