"""Messages that come while a turn runs."""

import pytest

from sayso import events as ev
from support.model import Held, call
from support.session import live, next_update, of, on_disk, seated, stored, turn

pytestmark = pytest.mark.real

LOOK = call("read_file", path=".")


@pytest.fixture(autouse=True)
def _agents(user, model, cloud):
    big = cloud.agent(egress="cloud", consent="ask")
    user.configure(escalation_agent="big", agents={"local": model.agent(), "big": big})


@pytest.fixture
def down(model):
    model.script = [500] * 4


def say(text, **options):
    return ev.Say(ev.Prompt(text, **options))


async def test_a_message_reaches_the_model_at_its_next_step_and_stays_in_the_history(user, model):
    model.script = [held := Held(LOOK), "Done."]
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(say("go"))
        await held.arrival()
        assert (await link.send(say("use tabs"))).queued
        status = await next_update(updates, ev.Status)
        assert [each.text for each in status.queued] == ["use tabs"]
        held.release()
        await next_update(updates, ev.TurnFinished)
        await link.send(say("more"))
        await next_update(updates, ev.TurnFinished)
    assert model.chats[1]["messages"][-1] == {"role": "user", "content": "use tabs"}
    assert (len(model.chats), "use tabs" in str(model.chats[2])) == (3, True)


async def test_messages_that_cannot_steer_become_the_next_prompts_in_order(user, model):
    model.script = [held := Held("Done.")]
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(say("go"))
        await held.arrival()
        for text in ("second", "third"):
            await link.send(say(text, order="primary"))
        held.release()
        for _ in range(3):
            await next_update(updates, ev.TurnFinished)
    assert [each.prompt for each in of(stored(), ev.TurnStarted)] == ["go", "second", "third"]


@pytest.mark.parametrize("how", [ev.TakeBack(), ev.Cancel()])
async def test_one_that_is_taken_back_reaches_no_engine_and_no_log(user, model, how):
    model.script = [held := Held(LOOK), "Done."]
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(say("go"))
        await held.arrival()
        await link.send(say("a zebra"))
        assert (await link.send(how)).ok
        held.release()
        await next_update(updates, ev.TurnFinished)
    assert ("zebra" in str(model.chats), b"zebra" in on_disk(user)) == (False, False)


@pytest.mark.parametrize("once", [False, True])
async def test_off_the_machine_it_is_redacted_and_needs_a_yes_that_lasts(user, cloud, once):
    (user.project / ".env").write_text("PASSWORD=tr0ub4dor-and-3\n")
    cloud.script = [held := Held(LOOK), "Done."]
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(say("go", order="escalation"))
        request = (await next_update(updates, ev.Question)).request.request
        await link.send(say("typed before the yes"))
        await link.send(ev.Answer(request, True, ev.Choice(once=once)))
        await held.arrival()
        await link.send(say("a zebra has tr0ub4dor-and-3"))
        held.release()
        for _ in range(2):
            await next_update(updates, ev.TurnFinished)
    sent = str(cloud.chats)
    assert ("zebra" in sent, "tr0ub4dor" in sent, "typed before" in sent) == (
        not once,
        False,
        False,
    )
    assert user.run("replay", "verify").returncode == 0


async def test_the_next_engine_is_told_what_the_first_was_told(user, model):
    model.script = [held := Held(LOOK), call("escalate", reason="hard")]
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(say("go"))
        await held.arrival()
        await link.send(say("use tabs"))
        held.release()
        assert "use tabs" in (await next_update(updates, ev.Question)).preview


@pytest.mark.parametrize("change", [ev.Pin("primary"), ev.SetMode("plan")])
async def test_after_a_change_of_route_a_message_waits_for_the_next_turn(user, model, change):
    model.script = [held := Held(LOOK), "Done."]
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(say("go"))
        await held.arrival()
        assert "next turn" in (await link.send(change)).message
        await link.send(say("zebra"))
        held.release()
        for _ in range(2):
            await next_update(updates, ev.TurnFinished)
    assert ["zebra" in str(chat) for chat in model.chats] == [False, False, True]


async def steer_a_primary_that_is_down(user, session, *, answer):
    """The message comes while the check runs, and so before the primary is found to be down."""
    check = "until [ -e go ]; do sleep 0.01; done"
    async with seated(session) as (link, updates):
        await link.send(say("help", check=check))
        await link.send(say("a zebra"))
        (user.project / "go").touch()
        await next_update(updates, ev.Steered)
        request = (await next_update(updates, ev.Question)).request.request
        await link.send(ev.Answer(request, answer))
        await session.finished()


async def test_after_a_no_one_that_no_engine_received_is_erased(user, down):
    async with live(user) as session:
        await steer_a_primary_that_is_down(user, session, answer=False)
    assert b"zebra" not in on_disk(user)
    assert user.run("replay", "verify").returncode == 0


async def test_one_that_went_on_to_the_next_engine_stays_in_the_history(user, cloud, down):
    async with live(user) as session:
        await steer_a_primary_that_is_down(user, session, answer=True)
        await turn(session, "more", order="escalation")
    assert ["zebra" in str(chat) for chat in cloud.chats] == [True, True]
