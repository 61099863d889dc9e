"""How an attempt is settled, from the engine's own account and the verdict on its check."""

import pytest

from sayso import events as ev
from sayso.core.check.verdict import Verdict
from sayso.core.routing.endings import Declined, Done, Failed, judge

POLICY = ev.Policy(agents={}, primary="local", escalation="cloud", implicit=False)
FIXED, DOUBTED, FAILED = Verdict(True), Verdict(True, "it passed before"), Verdict(False)


def settled(ending, verdict=None, *, files=("a.py",), mode="edit", **settings):
    leg, rule = ev.Leg("local", "rule", "rule"), ev.Rule("t", "local", **settings)
    route = ev.RouteDecided(leg, rule, ev.Signals(mode=mode), POLICY, None, False, "tui")
    end = judge(route, "local", ending, verdict, files, "")
    return " ".join(filter(None, (end.outcome, end.cause, "verified" if end.verified else "")))


NOTHING = {"files": (), "require_change": True}
ENDINGS = {
    "with no check, done is not verified": (Done(), None, {}, "done"),
    "a fix is": (Done(), FIXED, {}, "done verified"),
    "any other pass is not": (Done(), DOUBTED, {}, "done"),
    "the check has the last word": (Done(), FAILED, {}, "declined check_failed"),
    "a pass does not undo a decline": (Declined("stuck"), FIXED, {}, "declined stuck"),
    "no change is done": (Done(), None, {"files": ()}, "done"),
    "unless the rule requires one": (Done(), None, NOTHING, "declined no_change"),
    "which it cannot of a plan": (Done(), None, NOTHING | {"mode": "plan"}, "done"),
    "a crash is no rejected patch": (Declined("crashed"), FAILED, {}, "declined crashed"),
    "on_crash makes it an error": (
        Declined("crashed"),
        None,
        {"on_crash": "stop"},
        "error crashed",
    ),
    "and no other decline": (Declined("stuck"), None, {"on_crash": "stop"}, "declined stuck"),
    "a failure is an error": (Failed("HTTP 400"), None, {}, "error"),
}


@pytest.mark.parametrize("rule", ENDINGS)
def test_an_attempt_is_settled(rule):
    ending, verdict, settings, outcome = ENDINGS[rule]
    assert settled(ending, verdict, **settings) == outcome
