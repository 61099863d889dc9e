"""Switching engines: what each is told, within what budget, and at what cost."""

import json
import sys
from unittest.mock import AsyncMock

import pytest

from sayso import events as ev
from sayso.core.handoff.brief import Brief, as_text, within_budget
from sayso.core.state.session import fold
from sayso.core.words.wording import question_facts
from sayso.engines.plugin import Done, PluginEngine
from support.session import live, of, script, send, stored, turn
from support.written import CLOUD, POLICY, ROUTE

PLUG_IN = """
from pathlib import Path
from sayso.engines.plugin import Declined, Done

Path("imported").touch()

async def work(job):
    (job.workspace / "given").write_text(job.text)
    await job.used(10, 1, job.options["price"])
    await job.reply("Paid for.")
    if job.options.get("slip"):
        return eval(job.options["slip"])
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


async def test_a_missing_plug_in_is_skipped_and_a_declined_ones_edits_are_left_to_undo(user, paid):
    agents = {"local": paid | {"engine": "other"}, "big": paid | {"egress": "local"}}
    user.configure(agents=agents, rules=[{"task": "t", "fallback": "big"}])
    async with live(user) as session:
        seen = await turn(session, "impossible", task="t")
    assert [skip.reason for skip in of(seen.events, ev.CandidateSkipped)] == ["not_installed"]
    assert (seen.end.outcome, of(seen.events, ev.RolledBack)[0].unattributed) == (
        "declined",
        ("given", "imported"),
    )
    assert (user.run("undo").returncode, user.files()) == (0, {})


@pytest.mark.parametrize("slip", ["Declined('unsure')", "None", "__import__('sys').exit(3)"])
async def test_a_plug_ins_slip_is_an_error_and_leaves_the_log_whole(user, paid, slip):
    user.configure(primary="big", agents={"big": paid | {"options": {"price": 0, "slip": slip}}})
    async with live(user) as session:
        await turn(session)
    assert (stored()[-1].outcome, "The plug-in" in stored()[-1].message) == ("error", True)


async def test_instructions_that_lead_into_git_are_not_handed_on(user, cloud):
    (user.project / ".git").mkdir()
    (user.project / ".git/config").write_text("extraheader = swordfish")
    (user.project / "AGENTS.md").symlink_to(".git/config")
    user.configure(agents={"local": cloud.agent(egress="cloud")})
    async with live(user) as session:
        await turn(session)
    assert (len(cloud.chats), "swordfish" in json.dumps(cloud.chats)) == (1, False)


@pytest.mark.parametrize(
    "change", [{}, {"privacy": {"private": ["a.csv"]}}, {"options": {"price": 0}}]
)
async def test_a_thread_is_resumed_only_on_the_terms_that_it_began_on(
    user, paid, monkeypatch, change
):
    threads = []

    async def run(self, grant, host):
        threads.append(grant.handoff.brief.thread)
        await host.record(ev.ThreadOpened("local", "t1"))
        return Done()

    monkeypatch.setattr(PluginEngine, "run", run)
    monkeypatch.setattr(PluginEngine, "remembers", AsyncMock(return_value=True))
    user.configure(agents={"local": paid})
    async with live(user) as session:
        await turn(session)
        agent = paid | {"options": change.get("options", paid["options"])}
        user.configure(agents={"local": agent}, privacy=change.get("privacy", {}))
        await send(session, ev.Reload())
        await turn(session)
    assert threads == [None, None if change else "t1"]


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
    assert text.startswith("the task\n")
    assert text.endswith("message 499 é")
    assert "[Its start is left out.]" in text


def test_one_huge_reply_does_not_crowd_out_the_rest():
    history = (ev.Asked("the request"), ev.Said("x" * 200_000))
    assert "the request" in as_text(within_budget(Brief("now", history), 100_000)).text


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
