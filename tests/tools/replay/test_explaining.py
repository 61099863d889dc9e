import pytest

from sayso import events as ev
from sayso.core.words.explanation import explain
from sayso.surfaces.slash import interpret
from support.session import GIVES_UP, live, script, send, turn

pytestmark = pytest.mark.real

AGENTS = {
    "local": script("echo wrong > code.txt"),
    "gone": {"kind": "command", "command": ["nosuch"]},
    "big": script("echo fixed > code.txt", egress="cloud"),
}
RULE = {
    "task": "fix",
    "escalation_chain": ["gone", "big"],
    "check": "grep fixed code.txt || ! echo 'still broken'",
}
SETTINGS = {"agents": AGENTS, "rules": [RULE], "escalation_agent": "big"}


@pytest.fixture
async def live_story(user):
    """Turn 1 walks the chain to a yes, turn 2 uses that yes, and turn 3 stays local."""
    user.configure(**SETTINGS)
    async with live(user) as session:
        await turn(session, "fix it", task="fix", answer=True)
        await turn(session, "more", order="escalation")
        await turn(session, "a design question")
        return (await send(session, interpret("/why 1"))).message


def test_why_ties_each_cause_to_its_event(user, live_story):
    story, events = user.json("replay", "why", "last"), {e["seq"]: e["type"] for e in user.events()}
    told = [(events[sentence["seq"]], sentence["text"] + sentence["quote"]) for sentence in story]
    for kind, words in [
        ("route_decided", "the rule for fix starts there. Its chain is gone, big"),
        ("check_finished", "still broken"),
        ("attempt_finished", "local declined, because the check failed"),
        ("candidate_skipped", "gone is not installed"),
        ("permission_request", "asked (tui)"),
        ("permission_request", "a rule routes but does not consent"),
        ("turn_finished", "verified"),
    ]:
        assert any(kind == type_ and words in text for type_, text in told), words
    assert (
        "the yes given on tui in turn 1" in user.run("replay", "why", "last", "--turn", "2").stdout
    )
    assert user.run("replay", "why", "last", "--turn", "1").stdout == f"{live_story}\n"
    assert "no turn 9" in user.run("replay", "why", "last", "--turn", "9").stderr


@pytest.mark.parametrize(("waited_ms", "flag"), [(29, True), (2400, False)])
def test_why_flags_an_answer_too_quick_for_a_person(waited_ms, flag):
    [sentence] = explain([ev.Record(1, "", 1, ev.PermissionApproved("r", "acp", waited_ms, "bot"))])
    assert (sentence.flag, "too quick" in sentence.text) == (flag, flag)


def whatif(user, **changes):
    user.configure(**SETTINGS | changes)
    found = user.json("replay", "whatif", "--config", user.data / "config.toml")
    return {
        each["turn"]: ([(m["kind"], m["agent"]) for m in each["would"]], each["unknown"])
        for each in found
    }


def test_whatif_lists_the_routes_and_questions_that_change(user, live_story):
    assert whatif(user) == {}
    assert (
        "No difference in 3 finished turns"
        in user.run("replay", "whatif", "last", "--config", user.data / "config.toml").stdout
    )
    assert whatif(user, local_only=True) == {
        1: ([("run", "local"), ("skip", "gone"), ("skip", "big")], []),
        2: ([("skip", "big")], []),
    }


def test_whatif_says_where_the_log_cannot_know(user, live_story):
    [(moves, unknown)] = whatif(user, router={"escalate_keywords": ["design"]}).values()
    assert moves == [("send", "big")]
    assert "big never ran in this turn" in unknown[-1]

    changed = whatif(
        user,
        rules=[],
        agents=AGENTS | {"spare": GIVES_UP | {"egress": "cloud"}},
        escalation_agent="spare",
    )
    assert changed[1][0] == [("run", "local"), ("ask", "spare")]
    assert "Nobody was asked about spare" in changed[1][1][1]


async def test_whatif_carries_a_new_course_into_later_turns(user):
    user.configure(**SETTINGS)
    async with live(user) as session:
        await turn(session, "a design question")
        await turn(session, "hello")
    assert whatif(user, router={"escalate_keywords": ["design"]})[2][0] == [("send", "big")]


async def test_whatif_judges_an_attempt_again_under_the_new_rule(user):
    rule = {"task": "t", "fallback": "big", "require_change": True}
    agents = AGENTS | {"local": script("true")}
    user.configure(**SETTINGS | {"agents": agents, "rules": [rule]})
    async with live(user) as session:
        await turn(session, task="t")
    assert whatif(user, agents=agents, rules=[rule | {"require_change": False}]) == {
        1: ([("run", "local")], [])
    }
