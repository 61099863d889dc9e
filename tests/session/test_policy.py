"""An administrator's policy, judged at the receiving end."""

from hashlib import sha256

import pytest

from sayso import events as ev
from sayso.config import find_home, load_config, loader
from support.model import Held, call
from support.session import live, next_update, of, script, seated, stored, turn
from support.written import runner

ELSEWHERE = '# Ours alone.\nallow_hosts = ["llm.corp.example"]\n'


@pytest.fixture
def bind(user, model, cloud, monkeypatch):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
    user.configure(escalation_agent="big", agents=agents)
    return lambda text: user.bind(text, monkeypatch)


async def escalate(user, **options):
    async with live(user) as session:
        return await turn(session, order="escalation", answer=True, **options)


@pytest.mark.parametrize("name", ["big", "renamed"])
async def test_a_host_is_judged_and_not_a_name(user, model, cloud, bind, capsys, monkeypatch, name):
    path = bind(ELSEWHERE)
    agents = {"local": model.agent(), name: cloud.agent(egress="cloud")}
    user.configure(escalation_agent=name, agents=agents)
    seen = await escalate(user)
    line = f"allow_hosts in the policy {path}, line 2"
    assert (cloud.requests, seen.questions, line in seen.end.message) == ([], [], True)
    replay = runner(capsys, monkeypatch)
    why = " ".join(replay("why", "last")[1].split())
    assert (line in why, sha256(path.read_bytes()).hexdigest() in why) == (True, True)
    assert replay("verify")[0] == 0


async def test_an_allowed_host_and_local_work_go_on(user, model, cloud, bind):
    bind(f'allow_hosts = ["127.0.0.1:{cloud.port}"]')
    async with live(user) as session:
        ends = [(await turn(session, order=order)).end for order in ("primary", "escalation")]
    assert ([end.outcome for end in ends], len(cloud.chats)) == (["done", "done"], 1)


async def test_a_remote_server_that_is_declared_local_is_still_judged(user, bind):
    bind(ELSEWHERE)
    far = {"kind": "openai", "url": "http://far.invalid/v1", "model": "m", "egress": "local"}
    user.configure(agents={"local": far})
    async with live(user) as session:
        seen = await turn(session, order="primary", answer=True)
    assert [skip.reason for skip in of(seen.events, ev.CandidateSkipped)] == ["policy"]


async def test_without_standing_grants_each_session_asks(user, cloud, bind):
    path = bind("standing_grants = false")
    async with live(user) as session:
        seen = await turn(session, order="escalation", answer=None)
    assert (len(seen.questions), cloud.posts, str(path) in seen.end.message) == (1, [], True)


@pytest.mark.parametrize("text", ["require_measured = true", ELSEWHERE])
async def test_what_would_not_pass_the_relay_does_not_start(user, model, bind, text):
    bind(text)
    agents = {"local": model.agent(), "big": script("touch ran", egress="cloud")}
    user.configure(escalation_agent="big", agents=agents)
    assert ((await escalate(user)).end.outcome, user.files()) == ("refused", {})


async def test_a_command_with_no_sandbox_is_unmeasured_too(user, model, bind):
    bind("require_measured = true")
    model.script = [call("shell", command="touch ran")]
    async with live(user) as session:
        seen = await turn(session, answer=True)
    assert (user.files(), seen.questions) == ({}, [])


async def test_one_that_appears_while_the_model_thinks_binds_its_next_call(user, model, bind):
    path = bind("")

    def tighten(_):
        path.write_text("require_measured = true")
        return call("shell", command="touch ran")

    model.script = [tighten]
    async with live(user) as session:
        seen = await turn(session, answer=True)
    assert (user.files(), seen.questions) == ({}, [])


async def test_its_private_files_add_to_the_users(user, cloud, bind):
    bind('private = ["*.sql"]')
    (user.project / "dump.sql").write_text("zebra")
    cloud.script = [call("read_file", path="dump.sql")]
    await escalate(user)
    assert (len(cloud.chats), "zebra" in str(cloud.chats)) == (2, False)


@pytest.mark.parametrize("text", ["local_only = tru", "alow_hosts = []", "allow_hosts = 'a'", None])
async def test_one_that_cannot_be_read_blocks_egress_alone(user, cloud, bind, text):
    path = bind(text or "")
    if text is None:
        path.unlink()
    async with live(user) as session:
        ends = [(await turn(session, order=o, answer=True)).end for o in ("primary", "escalation")]
    assert ([end.outcome for end in ends], cloud.requests) == (["done", "refused"], [])


async def test_one_that_tightens_stops_an_attempt_under_way(user, cloud, bind):
    path = bind("")
    cloud.script = [held := Held(call("read_file", path="."))]
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(ev.Prompt("go", "escalation"))
        await held.arrival()
        path.write_text(ELSEWHERE)
        held.release()
        await next_update(updates, ev.TurnFinished)
        path.write_text("")
        await session.finished()
        await turn(session, order="escalation", answer=True)
    assert (len(cloud.posts), len(of(stored(), ev.RequestSent))) == (1, 1)


async def test_one_that_distrusts_editors_ends_the_yeses_given_before_it(user, model, cloud, bind):
    path = bind("")
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
    user.configure(escalation_agent="big", agents=agents)
    async with live(user) as session:
        await turn(session, order="escalation", answer=True)
        path.write_text("may_approve_egress = false")
        seen = await turn(session, order="escalation", answer=False)
    assert (len(seen.questions), len(cloud.posts)) == (1, 1)


async def test_one_that_distrusts_editors_voids_the_yes_to_an_open_question(user, model, bind):
    path = bind("")
    model.script = [call("shell", command="touch ran", network=True)]
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(ev.Prompt("go"))
        request = (await next_update(updates, ev.Question)).request
        path.write_text("may_approve_egress = false")
        await link.send(ev.Answer(request.request, True))
        await next_update(updates, ev.TurnFinished)
    assert (request.kind, user.files(), of(stored(), ev.EgressStarted)) == ("egress", {}, [])


def test_both_files_apply_and_neither_loosens(user, bind, monkeypatch, tmp_path):
    (system := tmp_path / "system.toml").write_bytes(
        b"\xef\xbb\xbfMax_Cost_USD = 2\r\nmay_approve_egress = 'Person'\r\n"
    )
    monkeypatch.setattr(loader, "SYSTEM_FILE", system)
    bind("max_cost_usd = 5\nlocal_only = false\nmay_approve_egress = true")
    user.configure(max_cost_usd=3, local_only=True)
    settings = load_config(find_home().config, user.project).settings
    found = settings.max_cost_usd, settings.local_only, settings.acp.may_approve_egress
    assert found == (2, True, "person")


def test_the_doctor_names_each_line(user, bind):
    bind(ELSEWHERE)
    said = " ".join(user.run("doctor").stdout.split())
    assert ("Line 2: allow_hosts: llm.corp.example" in said, "is not among" in said) == (True, True)


async def test_a_proxy_must_be_among_the_hosts(user, model, cloud, bind, monkeypatch):
    bind(ELSEWHERE)
    monkeypatch.setenv("HTTP_PROXY", cloud.origin)
    big = cloud.agent(url="http://llm.corp.example/v1", egress="cloud")
    user.configure(escalation_agent="big", agents={"local": model.agent(), "big": big})
    assert ("HTTP_PROXY" in (await escalate(user)).end.message, cloud.requests) == (True, [])


async def test_starting_inside_a_private_folder_loosens_nothing(user, cloud, bind):
    bind('private = ["project/"]')
    (user.project / "a.txt").write_text("zebra")
    cloud.script = [call("read_file", path="a.txt")]
    await escalate(user)
    assert (len(cloud.chats), "zebra" in str(cloud.chats)) == (2, False)


def test_under_any_policy_the_host_says_what_is_local(user, bind):
    bind("max_cost_usd = 1")
    far = {"kind": "openai", "url": "http://far.invalid/v1", "model": "m", "egress": "local"}
    user.configure(agents={"local": far})
    assert load_config(find_home().config, user.project).policy.agents["local"].egress == "cloud"
