"""`sayso` in a script."""

import json

import pytest

from support.model import call, counted

pytestmark = pytest.mark.real


@pytest.fixture(autouse=True)
def _agents(user, model, cloud):
    user.configure(
        escalation_agent="big", agents={"local": model.agent(), "big": cloud.agent(egress="cloud")}
    )


def test_a_bare_prompt_runs_but_a_mistyped_command_does_not(user, model):
    assert user.run("say hello").stdout == "ok\n"
    assert (user.run("doctr").returncode, len(model.chats)) == (1, 1)


def test_stdin_is_attached_by_a_dash_and_otherwise_warned_of(user, model):
    assert user.run("run", "review", "-", input="+ a zebra\n").stderr == ""
    assert model.chats[-1]["messages"][-1]["content"] == "review\n\n```\n+ a zebra\n```"
    assert "put - after the prompt" in user.run("run", "review", input="+ a zebra\n").stderr
    assert "zebra" not in str(model.chats[-1])


def test_continue_takes_this_folders_newest_session(user):
    assert "no session in" in user.json("run", "hi", "--continue")["message"]
    here, home = user.json("run", "hi")["session"], user.project
    user.project = user.home
    user.run("run", "elsewhere")
    user.project = home
    assert user.json("run", "hi", "--continue")["session"] == here


def test_stream_json_gives_each_event_and_then_the_result(user, model):
    model.script = [call("shell", command="touch a"), "Done."]
    *events, result = map(json.loads, user.run("run", "go", "--stream-json").stdout.splitlines())
    assert [(e["seq"], e["type"]) for e in events] == [
        (e["seq"], e["type"]) for e in user.events()[1:]
    ]
    assert (result["input_tokens"], result["output_tokens"], result["cost_usd"]) == (200, 20, 0)
    assert [each["subject"] for each in result["denied"]] == ["touch a"]


@pytest.mark.parametrize(("usage", "cost"), [({"cost": 0.25}, 0.25), ({}, None)])
def test_a_cost_that_was_not_reported_is_unknown(user, cloud, usage, cost):
    cloud.script = [counted("Done.", 100, **usage)]
    assert user.json("run", "go", "--escalate")["cost_usd"] == cost
