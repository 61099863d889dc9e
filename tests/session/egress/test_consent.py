import pytest

from sayso import events as ev
from support.claude import install_claude
from support.model import call, dead_url
from support.session import GIVES_UP, live, of, on_disk, send, stored, turn

PROMPT = "rework the zebra-marker architecture"
ROUTES = ["outage", "order", "pin", "sticky", "keyword", "size", "model"]
WAYS = {
    "unset": ({}, {}, True),
    "unknown name": ({"escalation_agent": "nosuch"}, {}, True),
    "unknown name beside a table": ({"escalation_agent": "nosuch"}, {"claude": {}}, True),
    "named": ({"escalation_agent": "claude"}, {}, False),
    "own table": ({}, {"claude": {"kind": "claude"}}, False),
    "own table that asks": ({}, {"claude": {"consent": "ask"}}, True),
}


async def take_route(user, model, route, answer, settings=None, agents=None):
    """Send one turn to Claude by a route, in a process that holds no approval."""
    claude = install_claude(user)
    local = model.agent(**({"url": dead_url()} if route == "outage" else {}))
    router = {
        "keyword": {"escalate_keywords": ["Architecture"]},
        "size": {"escalate_above_tokens": 3},
    }
    user.configure(
        **settings or {}, agents={"local": local, **(agents or {})}, router=router.get(route, {})
    )
    if route in ("model", "sticky"):
        model.script.append(call("escalate", reason="beyond me"))
    if route == "sticky":
        async with live(user) as session:
            await turn(session, answer=True)
    before = len(claude.prompts)
    async with live(user, resume="last" if route == "sticky" else None) as session:
        if route == "pin":
            await send(session, ev.Pin("escalation"))
        order = "escalation" if route == "order" else None
        seen = await turn(session, PROMPT, answer=answer, order=order)
    return seen, claude.prompts[before:]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("answer", "outcome"), [(True, "done"), (False, "declined"), (None, "refused")]
)
async def test_every_route_to_the_implicit_default_asks(user, model, route, answer, outcome):
    seen, received = await take_route(user, model, route, answer)

    [question] = seen.questions
    assert (question.request.leg.via, question.request.default_no) == (route, True)
    assert "No escalation agent is configured" in question.request.reason
    assert {"outage": "primary is unavailable", "model": "beyond me"}.get(
        route, ""
    ) in question.request.reason
    assert seen.end.outcome == outcome
    assert received == ([question.preview] if answer else [])
    assert [e.authority for e in of(seen.events, ev.EgressStarted)] == (
        ["approval"] if answer else []
    )
    assert ("escalation_agent" in seen.end.message) == (answer is None)
    # Only where the local model worked on the prompt does a denied turn keep it.
    assert (b"zebra-marker" in on_disk(user)) == (bool(answer) or route == "model")
    assert ("decline_note" in seen.types) == (not answer and route == "model")


@pytest.mark.real
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("way", WAYS)
async def test_only_an_agent_that_the_user_chose_has_a_standing_grant(user, model, route, way):
    settings, agents, asks = WAYS[way]
    seen, received = await take_route(user, model, route, None, settings, agents)

    assert (len(seen.questions), len(received)) == ((1, 0) if asks else (0, 1))
    assert [e.authority for e in of(seen.events, ev.EgressStarted)] == ([] if asks else ["config"])


@pytest.mark.parametrize("route", ["outage", "order", "keyword", "model"])
async def test_a_missing_claude_fails_before_any_question(user, model, route):
    local = model.agent(**({"url": dead_url()} if route == "outage" else {}))
    user.configure(agents={"local": local}, router={"escalate_keywords": ["hard"]})
    model.script.append(call("escalate", reason="beyond me"))
    async with live(user) as session:
        order = "escalation" if route == "order" else None
        seen = await turn(session, "hard" if route == "keyword" else "hi", answer=True, order=order)

    assert (seen.end.outcome, seen.questions) == ("error", [])
    assert "claude is not installed" in seen.end.message


@pytest.fixture
def asking(user, model, cloud):
    """A config whose escalation agent asks each session."""

    def configure(**big):
        agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask") | big}
        user.configure(escalation_agent="big", agents=agents)

    configure()
    return configure


async def test_a_yes_covers_its_agent_on_every_route_until_revoked(user, model, asking):
    async with live(user) as session:
        await turn(session, order="escalation", answer=True)
        model.script.append(call("escalate", reason="hard"))
        under_rule = await turn(session, task="anything")
        await send(session, ev.Revoke())
        after = await turn(session, order="escalation")

    assert (under_rule.end.agent, under_rule.questions) == ("big", [])
    assert (after.end.outcome, len(after.questions)) == ("refused", 1)


async def test_resume_asks_again(user, cloud, asking):
    async with live(user) as session:
        await turn(session, order="escalation", answer=True)
    async with live(user, resume="last") as session:
        again = await turn(session, order="escalation")

    assert (again.end.outcome, len(cloud.chats)) == ("refused", 1)
    assert len(of(stored(), ev.PermissionApproved)) == 1


@pytest.mark.parametrize(
    ("change", "asks"), [({"timeout_s": 50}, False), ({"model": "other"}, True)]
)
async def test_a_reload_ends_a_yes_if_it_moves_the_agent(user, asking, change, asks):
    async with live(user) as session:
        await turn(session, order="escalation", answer=True)
        asking(**change)
        await send(session, ev.Reload())
        assert bool((await turn(session, order="escalation")).questions) == asks


async def test_a_broken_reload_keeps_the_settings_in_force(user, asking):
    async with live(user) as session:
        (user.data / "config.toml").write_text("primary = ")
        receipt = await send(session, ev.Reload())
        assert not receipt.ok
        assert (await turn(session)).end.outcome == "done"


async def test_revoke_ends_a_standing_grant_too(user, cloud, asking):
    asking(consent="standing")
    async with live(user) as session:
        await send(session, ev.Revoke("BIG"))
        assert (await turn(session, order="escalation")).end.outcome == "refused"
    assert cloud.requests == []


async def test_a_remote_primary_is_a_standing_grant_but_not_under_a_rule(user, cloud):
    user.configure(agents={"local": cloud.agent(egress="cloud")})
    async with live(user) as session:
        ruled = await turn(session, task="review")
        assert (ruled.end.outcome, cloud.requests) == ("refused", [])
        plain = await turn(session)
    assert of(plain.events, ev.EgressStarted)[0].authority == "config"


@pytest.mark.parametrize("name", ["x:cloud", "plain"])
async def test_a_loopback_model_that_is_remote_is_asked_about(user, model, name):
    model.routes["/api/tags"] = {
        "models": [{"name": "plain:latest", "remote_host": "https://far.example"}]
    }
    user.configure(agents={"local": model.agent(model=name)})
    async with live(user) as session:
        seen = await turn(session, answer=False)
    assert (len(seen.questions), model.chats) == (1, [])


async def test_local_only_blocks_the_models_call_with_no_question(user, model, cloud, asking):
    asking(consent="standing")
    model.script.append(call("escalate", reason="hard"))
    async with live(user, local_only=True) as session:
        seen = await turn(session, answer=True)
    async with live(user, resume="last") as session:
        resumed = await turn(session, order="escalation", answer=True)

    assert of(seen.events, ev.CandidateSkipped) == [ev.CandidateSkipped("big", "local_only")]
    assert (seen.end.outcome, resumed.end.outcome) == ("declined", "refused")
    assert seen.questions == resumed.questions == cloud.requests == []


async def test_a_denied_turn_is_not_in_the_conversation_but_a_decline_note_is(user, model, asking):
    async with live(user) as session:
        await turn(session, "unsent words", order="escalation", answer=False)
        model.script.append(call("escalate", reason="hard"))
        await turn(session, "worked on", answer=False)
        await turn(session, "and now?")

    messages = [(m["role"], m["content"]) for m in model.chats[-1]["messages"][1:]]
    assert [role for role, _ in messages] == ["user", "assistant", "user"]
    assert messages[0][1] == "worked on"
    assert "declined the escalation" in messages[1][1]


async def test_a_no_ends_the_walk(user, model, cloud):
    agents = {"local": GIVES_UP, "big": cloud.agent(egress="cloud"), "spare": model.agent()}
    user.configure(agents=agents, rules=[{"task": "t", "escalation_chain": ["big", "spare"]}])
    async with live(user) as session:
        assert (await turn(session, task="t", answer=False)).end.outcome == "declined"
    assert cloud.requests == model.requests == []


async def test_nothing_is_sent_when_the_disk_is_full(user, cloud, asking):
    asking(consent="standing")
    async with live(user) as session:
        # SQLite reports its page limit exactly as it does a full disk.
        db = session._journal._writer._db
        [(pages,)] = await db.execute_fetchall("PRAGMA page_count")
        await db.execute_fetchall(f"PRAGMA max_page_count = {pages + 4}")
        with pytest.raises(ev.SaysoError, match="disk is full"):
            await turn(session, "long " * 20_000, order="escalation")
        assert not (await send(session, ev.Prompt("again", "escalation"))).ok

    assert cloud.requests == []
    assert isinstance(stored()[-1], ev.AgentInspected)


async def test_a_repository_binds_its_session_when_resumed_elsewhere(user, cloud, asking):
    asking(consent="standing")
    (user.project / ".sayso.toml").write_text('privacy.deny_agents = ["big"]')
    async with live(user) as session:
        await turn(session)
    user.project = user.home
    async with live(user, resume="last") as session:
        assert (await turn(session, order="escalation")).end.outcome == "refused"
    assert cloud.requests == []
