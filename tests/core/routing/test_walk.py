"""What a turn does next, from its first agent to its end."""

import pytest
from msgspec.structs import replace

from sayso import events as ev
from sayso.core.routing.route import decide_route
from sayso.core.routing.walk import Inspect, Try, next_step
from sayso.core.state.session import State

LOCAL, CLOUD = ev.AgentPolicy("openai", "local"), ev.AgentPolicy("claude", "cloud")
AGENTS = {"local": LOCAL, "big": LOCAL, "cloud": CLOUD}
POLICY = ev.Policy(agents=AGENTS, primary="local", escalation="cloud", implicit=False)
ENDS = {
    "done": {"outcome": "done"},
    "declines": {"outcome": "declined", "cause": "gave_up"},
    "crashes": {"outcome": "declined", "cause": "crashed"},
    "escalates": {"outcome": "declined", "cause": "gave_up", "escalate": True},
    "fails": {"outcome": "error"},
    "down": {"outcome": "error", "unreachable": True},
}
DENIALS = {"no": "answered", "unanswered": "nobody"}


def events_of_a_try(leg, fate):
    if fate in DENIALS:
        request = ev.PermissionRequest(request="r", kind="egress", agent=leg.agent, leg=leg)
        return [request, ev.PermissionDenied("r", DENIALS[fate])]
    end = ev.AttemptFinished(agent=leg.agent, **ENDS.get(fate, ENDS["done"]))
    return [ev.AttemptStarted(leg, AGENTS[leg.agent] == CLOUD), ev.Replied(leg.agent, "So."), end]


def walk(world, *, chain=None, consult=None, order=None, **config):
    """The course of a turn in a world such as "local declines, big down". The rest get done."""
    fates = [each.split() for each in world.split(", ") if each]
    rules = () if chain is None else (ev.Rule("t", "local", tuple(chain.split()), consult=consult),)
    policy = replace(POLICY, rules=rules, **config)
    prompt = ev.Prompt("Fix it", order=order, task="t" if rules else None)
    state, course = State(), []
    events = [decide_route(policy, prompt, pin=None, sticky=False, surface="tui")]
    for _ in range(30):
        for event in events:
            state.apply(ev.Record(0, "", 1, event))
        events = [step := next_step(state.turn)]
        match step:
            case Inspect(agent):
                lack = next((f for f in ("not_installed", "no_key") if [agent, f] in fates), None)
                events = [ev.AgentInspected(agent, agent, lack, [agent, "forwards"] in fates)]
            case ev.CandidateSkipped(agent, reason):
                course.append(f"skip {agent} ({reason})")
            case Try(leg):
                course.append(f"{leg.agent} by {leg.via}")
                own = next((each for each in fates if each[0] == leg.agent), None)
                events = events_of_a_try(leg, own and fates.pop(fates.index(own))[1])
            case ev.TurnFinished(outcome):
                return ", ".join([*course, outcome])
    raise AssertionError(f"the walk does not end: {course}")


# The settings, what becomes of each agent, and the course of the turn.
UNDER_A_RULE = {
    "done ends the walk": ({"chain": "big"}, "", "local by rule, done"),
    "an error stops it": ({"chain": "big"}, "local fails", "local by rule, error"),
    "a decline walks the chain in order": (
        {"chain": "big cloud"},
        "local declines, big crashes",
        "local by rule, big by chain, cloud by chain, done",
    ),
    "each agent is tried once": (
        {"chain": "big local big"},
        "local declines, big declines",
        "local by rule, big by chain, declined",
    ),
    "a call for help is only a decline": (
        {"chain": "big"},
        "local escalates",
        "local by rule, big by chain, done",
    ),
    "an agent that is down is a skip, with no fallback": (
        {"chain": ""},
        "local down",
        "local by rule, skip local (unreachable), error",
    ),
    "unavailable agents are skipped": (
        {"chain": "x big cloud"},
        "local declines, big not_installed",
        "local by rule, skip x (not_configured), skip big (not_installed), cloud by chain, done",
    ),
    "blocked agents are skipped": (
        {"chain": "cloud big", "deny_agents": ("cloud",)},
        "local declines",
        "local by rule, skip cloud (deny_agents), big by chain, done",
    ),
    "local_only blocks an agent that forwards": (
        {"chain": "big", "local_only": True},
        "local declines, big forwards",
        "local by rule, skip big (local_only), declined",
    ),
    "a No ends the walk": (
        {"chain": "cloud big"},
        "local declines, cloud no",
        "local by rule, cloud by chain, declined",
    ),
    "no answer is a refusal": (
        {"chain": "cloud big"},
        "local declines, cloud unanswered",
        "local by rule, cloud by chain, refused",
    ),
    "advice comes before the chain, and gives a second attempt": (
        {"chain": "big", "consult": "cloud"},
        "local declines, local declines",
        "local by rule, cloud by consult, local by advice, big by chain, done",
    ),
    "advice that fails leaves the task where it was": (
        {"chain": "big", "consult": "cloud"},
        "local declines, cloud fails",
        "local by rule, cloud by consult, big by chain, done",
    ),
    "no advice is asked about a crash": (
        {"chain": "big", "consult": "cloud"},
        "local crashes",
        "local by rule, big by chain, done",
    ),
}
WITH_NO_RULE = {
    "a decline goes nowhere": ({}, "local declines", "local by default, declined"),
    "a failure is no reroute": ({}, "local fails", "local by default, error"),
    "the model can escalate": ({}, "local escalates", "local by default, cloud by model, done"),
    "but not past local_only": (
        {"local_only": True},
        "local escalates",
        "local by default, skip cloud (local_only), declined",
    ),
    "help that is missing is an error": (
        {},
        "local escalates, cloud not_installed",
        "local by default, skip cloud (not_installed), error",
    ),
    "a primary that is down falls back": (
        {},
        "local down",
        "local by default, skip local (unreachable), cloud by outage, done",
    ),
    "a blocked one does not": (
        {"deny_agents": ("local",)},
        "",
        "skip local (deny_agents), refused",
    ),
    "nor does an agent that was ordered": (
        {"order": "primary"},
        "local down",
        "local by order, skip local (unreachable), error",
    ),
    "the router's choice falls back to the primary": (
        {"keywords": ("fix",)},
        "cloud not_installed",
        "skip cloud (not_installed), local by outage, done",
    ),
    "but a missing default Claude fails at once": (
        {"keywords": ("fix",), "implicit": True},
        "cloud not_installed",
        "skip cloud (not_installed), error",
    ),
    "with both unavailable, the real request decides": (
        {},
        "local no_key, cloud not_installed",
        "skip local (no_key), skip cloud (not_installed), local by default, done",
    ),
}


@pytest.mark.parametrize("rule", UNDER_A_RULE)
def test_under_a_rule(rule):
    settings, world, course = UNDER_A_RULE[rule]
    assert walk(world, **settings) == course


@pytest.mark.parametrize("rule", WITH_NO_RULE)
def test_with_no_rule(rule):
    settings, world, course = WITH_NO_RULE[rule]
    assert walk(world, **settings) == course
