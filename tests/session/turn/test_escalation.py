import threading

import anyio
import pytest

from sayso import events as ev
from sayso.core.summaries import result_of
from support.model import call, dead_url
from support.session import GIVES_UP, live, of, script, send, turn

CHECK = "grep -q fixed code.txt"


@pytest.fixture(autouse=True)
def _broken_project(user):
    (user.project / "code.txt").write_text("broken\n")


async def run_rule(user, *agents, answer=None, **rule):
    names = ["local", *(f"step{n}" for n in range(1, len(agents)))]
    rule = {"task": "fix", "escalation_chain": names[1:], **rule}
    user.configure(agents=dict(zip(names, agents, strict=True)), rules=[rule])
    async with live(user) as session:
        seen = await turn(session, task="fix", answer=answer)
        return seen, result_of(session.id, session.state.latest)


def causes(result):
    return [(attempt.outcome, attempt.cause) for attempt in result.attempts]


async def test_a_rejected_patch_is_rolled_back_and_the_next_engine_is_told(user, tmp_path):
    wrong = script("echo nonsense > code.txt; echo x > junk.txt")
    right = script(f"cat - code.txt > {tmp_path}/told; echo fixed > code.txt")
    _, result = await run_rule(user, wrong, right, check=CHECK)

    assert causes(result) == [("declined", "check_failed"), ("done", None)]
    assert (result.verified, user.files()) == (True, {"code.txt": b"fixed\n"})
    told = (tmp_path / "told").read_text()
    assert "+nonsense" in told
    assert told.endswith("broken\n")


@pytest.mark.parametrize(("check", "verified"), [(None, None), ("true", False), (CHECK, True)])
async def test_verified_means_failed_before_and_passes_after(user, check, verified):
    _, result = await run_rule(
        user, script("echo fixed > code.txt"), **({"check": check} if check else {})
    )
    assert (result.outcome, result.verified) == ("done", verified)


async def test_the_result_names_changed_tests(user):
    _, result = await run_rule(user, script("echo fixed > code.txt; touch test_a.py"), check=CHECK)
    assert result.tests_changed == ("test_a.py",)


@pytest.mark.parametrize(
    ("first", "rule", "expected"),
    [
        (script("kill -9 $$"), {}, [("declined", "crashed"), ("done", None)]),
        (script("kill -9 $$"), {"on_crash": "stop"}, [("error", "crashed")]),
        (script("exit 7"), {}, [("error", None)]),
        (script("sleep 60", timeout_s=0.2), {}, [("declined", "timed_out"), ("done", None)]),
        (script("true"), {"require_change": True}, [("declined", "no_change"), ("done", None)]),
    ],
)
async def test_a_decline_walks_on_and_an_error_stops(user, first, rule, expected):
    _, result = await run_rule(user, first, script("touch new"), **rule)
    assert causes(result) == expected


async def test_each_agent_is_tried_once(user):
    chain = ["local", "step1", "step1"]
    _, result = await run_rule(user, GIVES_UP, GIVES_UP, escalation_chain=chain)
    assert (result.outcome, [a.agent for a in result.attempts]) == ("declined", ["local", "step1"])


async def test_under_a_rule_an_agent_that_is_down_is_skipped(user, model):
    seen, result = await run_rule(user, model.agent(url=dead_url()), script("true"))
    assert [skip.reason for skip in of(seen.events, ev.CandidateSkipped)] == ["unreachable"]
    assert causes(result) == [("done", None)]


async def test_a_rollback_keeps_what_a_person_did_meanwhile(user, model):
    def person_edits(_):
        (user.project / "notes.txt").write_text("mine")
        return call("escalate", reason="no idea")

    model.script += [call("edit_file", path="code.txt", old="broken", new="worse"), person_edits]
    await run_rule(user, model.agent())
    assert user.files() == {"code.txt": b"broken\n", "notes.txt": b"mine"}


@pytest.mark.parametrize(("answer", "ran"), [(True, True), (False, False), (None, False)])
async def test_a_repositorys_check_runs_only_after_a_yes(user, answer, ran):
    (user.project / ".sayso.toml").write_text('check = "touch checked"')
    await run_rule(user, script("true"), answer=answer)
    assert ("checked" in user.files()) == ran


@pytest.fixture
def both(user, model, cloud):
    def configure(local=None, big=None, **settings):
        agents = {
            "local": model.agent(**local or {}),
            "big": cloud.agent(egress="cloud", **big or {}),
        }
        user.configure(escalation_agent="big", agents=agents, **settings)

    configure()
    return configure


async def agents_of(session, *turns):
    return [(await turn(session, **options)).end.agent for options in turns]


@pytest.mark.parametrize(("sticky", "second"), [(True, "big"), (False, "local")])
async def test_the_models_escalation_sticks_until_auto(user, model, both, sticky, second):
    both(sticky_escalation=sticky)
    model.script.append(call("escalate", reason="hard"))
    async with live(user) as session:
        assert await agents_of(session, {}, {}) == ["big", second]
        await send(session, ev.Pin(None))
        assert await agents_of(session, {}) == ["local"]


async def test_an_order_an_outage_and_a_chain_step_do_not_stick(user, model, both):
    async with live(user) as session:
        assert await agents_of(session, {"order": "escalation"}, {}) == ["big", "local"]
        model.script.append(call("escalate", reason="hard"))
        assert await agents_of(session, {"task": "t", "answer": True}, {}) == ["big", "local"]
        both(local={"url": dead_url()})
        await send(session, ev.Reload())
        assert await agents_of(session, {}) == ["big"]
        both()
        await send(session, ev.Reload())
        assert await agents_of(session, {}) == ["local"]


async def test_an_order_beats_a_pin_and_a_pin_beats_a_rule(user, both):
    async with live(user) as session:
        await send(session, ev.Pin("escalation"))
        assert await agents_of(session, {"order": "primary"}, {"task": "t"}) == ["local", "big"]


async def test_a_client_error_is_not_an_outage(user, model, cloud, both):
    model.script.append(404)
    async with live(user) as session:
        assert (await turn(session)).end.outcome == "error"
    assert cloud.requests == []


async def test_the_routers_choice_falls_back_to_the_primary_when_it_has_no_key(user, cloud, both):
    both(big={"api_key_env": "UNSET"}, router={"escalate_keywords": ["help"]})
    async with live(user) as session:
        assert await agents_of(session, {}) == ["local"]
    assert cloud.requests == []


async def test_when_both_look_unavailable_the_first_choice_runs(user, model, both):
    both(local={"api_key_env": "UNSET"}, big={"api_key_env": "UNSET"})
    model.script.append(401)
    async with live(user) as session:
        end = (await turn(session)).end
    assert (end.outcome, len(model.chats)) == ("error", 1)
    assert "401" in end.message


async def test_the_ledger_counts_every_byte_that_the_cloud_received(user, cloud, both):
    cloud.script.append(call("read_file", path="code.txt"))
    async with live(user) as session:
        seen = await turn(session, order="escalation")
        assert session.state.sent.bytes == sum(len(request.body) for request in cloud.requests)
    assert of(seen.events, ev.EgressContinued)[0].files == ("code.txt",)


async def test_a_revoke_stops_a_cloud_attempt(user, cloud, both):
    asked, released = threading.Event(), threading.Event()
    cloud.script.append(
        lambda _: asked.set() or (released.wait(30) and call("read_file", path="."))
    )
    async with live(user) as session:
        await send(session, ev.Prompt("go", "escalation"))
        await anyio.to_thread.run_sync(asked.wait)
        await send(session, ev.Revoke())
        released.set()
        await session.finished()
        assert session.state.latest.end.outcome == "cancelled"
    assert len(cloud.chats) == 1


async def test_a_check_that_cannot_run_is_an_error_before_any_engine(user):
    _, result = await run_rule(user, script("touch ran"), check="pytets -q")
    assert (result.outcome, result.attempts) == ("error", ())
    assert "pytets: command not found" in result.message


async def test_a_mistyped_task_gets_a_warning(user):
    user.configure(agents={"local": script("true")}, rules=[{"task": "review"}])
    async with live(user) as session:
        [warning] = of((await turn(session, task="reveiw")).events, ev.Warned)
    assert "Did you mean 'review'?" in warning.text


async def test_no_engine_command_or_check_inherits_the_bots_token(user, model, monkeypatch):
    monkeypatch.setenv("SAYSO_TELEGRAM_TOKEN", "123:token-marker")
    model.script.append(call("shell", command="env"))
    agents = {"local": script("env; exit 2"), "next": model.agent()}
    rule = {"task": "t", "fallback": "next", "check": "env"}
    user.configure(agents=agents, rules=[rule], telegram={"user_id": 1})
    async with live(user) as session:
        seen = await turn(session, task="t", answer=True)
    assert (repr(seen.events).count("LANG=C.UTF-8"), "token-marker" in repr(seen.events)) == (
        4,
        False,
    )
