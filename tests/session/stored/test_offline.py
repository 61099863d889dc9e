import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.session.stored.directory import forget, fork
from support.model import call
from support.session import live, of, on_disk, stored, turn

pytestmark = pytest.mark.real


@pytest.fixture(autouse=True)
def _configure(user, model, cloud):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
    user.configure(escalation_agent="big", agents=agents)


async def test_forget_erases_content_and_checkpoints_and_the_log_still_verifies(user, model, cloud):
    (user.project / "marker.txt").write_text("marker before " * 2000)
    cloud.script += [
        call("write_file", path="marker.txt", content="marker after", append=True),
        "marker reply",
    ]
    async with live(user) as session:
        await turn(session, "marker prompt", order="escalation", answer=True)
        with pytest.raises(ev.SaysoError, match="open in another process"):
            await forget(find_home(), "last")
    ledger = user.json("replay", "ledger")

    assert user.run("forget", session.id).returncode == 0
    assert b"marker" not in on_disk(user)
    assert user.run("replay", "verify").returncode == 0
    assert of(stored(), ev.ContentErased)[-1].cause == "forget"
    assert user.json("replay", "ledger") == [ledger[0] | {"files": []}]
    async with live(user, resume="last") as session:
        await turn(session, "afresh")
    assert [message["content"] for message in model.chats[0]["messages"][1:]] == ["afresh"]


async def test_a_fork_has_the_conversation_up_to_its_turn_and_no_approval(user, cloud):
    async with live(user) as parent:
        await turn(parent, "first", order="escalation", answer=True)
        await turn(parent, "second")
    before = stored(parent.id)

    child = user.run("resume", parent.id, "--fork-at", "1").stdout.strip()
    async with live(user, resume=child) as session:
        [question] = (await turn(session, "third", order="escalation")).questions
    assert ("first" in question.preview, "second" in question.preview) == (True, False)
    assert (len(cloud.chats), len(user.json("replay", "ledger"))) == (1, 1)
    assert stored(parent.id) == before
    assert user.run("replay", "verify").returncode == 0


async def test_a_fork_of_a_local_only_session_is_local_only(user):
    async with live(user) as parent:
        await turn(parent)
    async with live(user, resume="last", local_only=True) as parent:
        await turn(parent)
    async with live(user, resume=fork(find_home(), "last", 1)) as child:
        assert (await turn(child, order="escalation", answer=True)).end.outcome == "refused"
    with pytest.raises(ev.SaysoError, match="no finished turn 3"):
        fork(find_home(), parent.id, 3)


async def test_forgetting_a_workspace_does_not_lift_its_limits(user, cloud):
    (user.project / ".sayso.toml").write_text('privacy.deny_agents = ["big"]')
    async with live(user) as session:
        await turn(session)
    await forget(find_home(), "last")
    user.project = user.home
    async with live(user, resume="last") as session:
        assert (await turn(session, order="escalation", answer=True)).end.outcome == "refused"
