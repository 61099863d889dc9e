"""Where a turn goes first."""

import pytest
from msgspec.structs import replace

from sayso import events as ev
from sayso.core.routing.route import decide_route

POLICY = ev.Policy(
    agents={
        **dict.fromkeys(("local", "other"), ev.AgentPolicy("openai", "local")),
        "cloud": ev.AgentPolicy("claude", "cloud"),
        "script": ev.AgentPolicy("command", "local"),
    },
    primary="local",
    escalation="cloud",
    implicit=False,
    rules=(ev.Rule("fix", "other", consult="other"),),
    keywords=("design",),
    above_tokens=10,
)
LONG = "word " * 20


def route(text="Hello", *, pin=None, sticky=False, pinned=None, editor=False, config=None, **more):
    return decide_route(
        replace(POLICY, **config or {}),
        ev.Prompt(text, **more),
        pin=pin,
        sticky=sticky,
        surface="tui",
        pinned_agent=pinned,
        pinned_by_editor=editor,
    )


# What is given, and the agent, its role and the reason that it leads to.
ROUTES = {
    "an order beats a pin": ({"order": "primary", "pin": "escalation"}, "local primary order"),
    "a pin beats a rule": ({"pin": "escalation", "task": "fix"}, "cloud escalation pin"),
    "a rule beats sticky": ({"task": "FIX", "sticky": True}, "other rule rule"),
    "sticky beats a keyword": ({"sticky": True, "text": "design"}, "cloud escalation sticky"),
    "a keyword beats size": ({"text": f"Design {LONG}"}, "cloud escalation keyword"),
    "size beats the primary": ({"text": LONG}, "cloud escalation size"),
    "else the primary": ({}, "local primary default"),
    "the threshold itself is not above": ({"text": "x" * 40}, "local primary default"),
    "a keyword is a whole word": ({"text": "redesigned"}, "local primary default"),
    "sticky can be off": ({"sticky": True, "config": {"sticky": False}}, "local primary default"),
    "a named agent has no role": ({"agent": "other"}, "other chosen order"),
    "but keeps one from the config": ({"agent": "cloud"}, "cloud escalation order"),
    "so does one pinned by name": ({"pinned": "cloud"}, "cloud escalation pin"),
    "an editor's pin has no role": ({"pin": "escalation", "editor": True}, "cloud chosen pin"),
    "advice is asked as under a rule": ({"ask": True}, "cloud rule consult"),
    "of the config's adviser": (
        {"ask": True, "config": {"consult": "local"}},
        "local rule consult",
    ),
    "or of the rule's own": ({"ask": True, "task": "fix"}, "other rule consult"),
}


@pytest.mark.parametrize("rule", ROUTES)
def test_the_first_leg(rule):
    given, leg = ROUTES[rule]
    assert route(**given).leg == ev.Leg(*leg.split())


@pytest.mark.parametrize(
    ("given", "rule"),
    [
        ({"task": "fix"}, POLICY.rules[0]),
        ({"task": "new"}, ev.Rule("new", "local", ("cloud",))),
        ({"check": "pytest"}, ev.Rule("code-implement", "local", ("cloud",))),
        ({"task": "fix", "order": "escalation"}, None),
        ({}, None),
    ],
)
def test_a_task_has_its_own_rule_or_the_default_one(given, rule):
    assert route(**given).rule == rule


def test_an_agent_that_cannot_do_without_tools_is_no_adviser():
    with pytest.raises(ev.SaysoError, match="script cannot be kept from using tools"):
        route(ask=True, config={"consult": "script"})
