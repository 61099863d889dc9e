"""On whose authority data may leave, and how long a yes holds."""

import pytest
from msgspec.structs import replace

from sayso import events as ev
from sayso.core.consent.egress import Approvals, weigh

LOCAL, CLOUD = ev.AgentPolicy("openai", "local"), ev.AgentPolicy("claude", "cloud")
AGENTS = {"local": LOCAL, "cloud": CLOUD, "other": CLOUD}
POLICY = ev.Policy(agents=AGENTS, primary="local", escalation="cloud", implicit=False)

PRIMARY, ESCALATION = ev.Leg("local", "primary", "default"), ev.Leg("cloud", "escalation", "model")
CHAIN, CONSULT = ev.Leg("cloud", "rule", "chain"), ev.Leg("cloud", "rule", "consult")
YES = ev.PermissionApproved("r", "tui", 2000)
ONCE, ADVICE = replace(YES, once=True), replace(YES, send="advice")
ENDED = ev.AttemptFinished(agent="cloud", outcome="done")
ASKS = AGENTS | {"cloud": replace(CLOUD, consent="ask")}


def authority(leg, *, after=(), found=None, lapsed=(), **config):
    """`after` are this process's events since a question about a chain step to "cloud"."""
    asked = ev.PermissionRequest(
        request="r", kind="egress", agent="cloud", leg=CHAIN, destination="there"
    )
    approvals = Approvals()
    for event in after:
        approvals.apply(event, {"r": asked})
    inspected = replace(ev.AgentInspected(leg.agent, "there", host="a.example"), **found or {})
    return weigh(replace(POLICY, **config), leg, inspected, approvals, lapsed)


def policy_file(**limits):
    return {"limits": (ev.Limits(file="policy.toml", **limits),), "found": {"measured": True}}


RULES = {
    "a local agent needs nothing": (PRIMARY, {}, "local"),
    "even under local_only": (PRIMARY, {"local_only": True}, "local"),
    "one that forwards has no grant": (PRIMARY, {"found": {"forwards": True}}, "ask"),
    # The config
    "a configured escalation agent is a grant": (ESCALATION, {}, "config"),
    "so is a remote primary": (replace(PRIMARY, agent="cloud"), {"primary": "cloud"}, "config"),
    "the implicit default asks": (ESCALATION, {"implicit": True}, "ask"),
    "even on an order": (replace(ESCALATION, via="order"), {"implicit": True}, "ask"),
    "consent = ask turns the grant off": (ESCALATION, {"agents": ASKS}, "ask"),
    "a grant can lapse": (ESCALATION, {"lapsed": ["cloud"]}, "ask"),
    "a rule only routes": (CHAIN, {}, "ask"),
    "so does an editor's choice": (ev.Leg("cloud", "chosen", "pin"), {}, "ask"),
    "no config allows advice": (CONSULT, {}, "ask"),
    # A yes
    "a yes outlasts its attempt": (CHAIN, {"after": [YES, ENDED]}, "approval"),
    "it covers every route": (ESCALATION, {"after": [YES], "implicit": True}, "approval"),
    "but no other agent": (replace(CHAIN, agent="other"), {"after": [YES]}, "ask"),
    "nor another destination": (CHAIN, {"after": [YES], "found": {"destination": "x"}}, "ask"),
    "a No is no yes": (CHAIN, {"after": [ev.PermissionDenied("r", "answered")]}, "ask"),
    "a revoke ends it": (CHAIN, {"after": [YES, ev.GrantsEnded(("cloud",), "revoked")]}, "ask"),
    "so does starting over": (CHAIN, {"after": [YES, ev.StartedOver()]}, "ask"),
    "a yes for once covers its attempt": (CHAIN, {"after": [ONCE]}, "approval"),
    "and no later one": (CHAIN, {"after": [ONCE, ENDED]}, "ask"),
    "a yes to advice covers a consult": (CONSULT, {"after": [ADVICE]}, "approval"),
    "but no second one": (CONSULT, {"after": [ADVICE, ENDED]}, "ask"),
    "and no handover": (CHAIN, {"after": [ADVICE]}, "ask"),
    # Limits
    "local_only beats a yes": (CHAIN, {"after": [YES], "local_only": True}, "blocked"),
    "deny_agents beats the config": (ESCALATION, {"deny_agents": ("cloud",)}, "blocked"),
    "and binds a local agent": (PRIMARY, {"deny_agents": ("local",)}, "blocked"),
    "a policy may allow the host": (ESCALATION, policy_file(allow_hosts=("*.example",)), "config"),
    "or leave it out": (ESCALATION, policy_file(allow_hosts=("b.example",)), "blocked"),
    "an unreadable one blocks": (ESCALATION, policy_file(unreadable=True), "blocked"),
    "as does a missing witness": (ESCALATION, {"found": {"unwitnessed": True}}, "blocked"),
}


@pytest.mark.parametrize("rule", RULES)
def test_the_authority_for_a_leg(rule):
    leg, given, expected = RULES[rule]
    assert authority(leg, **given) == expected
