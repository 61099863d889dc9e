import pytest

from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Done
from sayso.events import Asked, Said, Used
from support.host import run_engine
from support.model import DONE, call, delta, error
from support.session import live, turn

SIGNED = {"extra_content": {"google": {"thought_signature": "c2ln"}}}


def calling(*before, **extra):
    made = {"index": 0, "function": vars(call("read_file", path=".")), **extra}
    return [*(delta(**fields) for fields in before), delta("tool_calls", tool_calls=[made]), DONE]


def calls_in(chat):
    return [message for message in chat["messages"] if "tool_calls" in message]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_goes_back_with_its_own_call(play, model, field):
    await play(calling({field: "fir"}, {field: "st"}), calling({field: "second"}))
    assert [message[field] for message in calls_in(model.chats[2])] == ["first", "second"]


async def test_signatures_go_back_whole(play, model):
    block = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "x"}
    pieces = [block | {"text": "a"}, block | {"text": "b"}, block | {"signature": "s"}, sealed]
    await play(calling(*({"reasoning_details": [piece]} for piece in pieces), **SIGNED))
    [message] = calls_in(model.chats[1])
    assert message["reasoning_details"] == [block | {"text": "ab", "signature": "s"}, sealed]
    assert message["tool_calls"][0]["extra_content"] == SIGNED["extra_content"]


async def test_a_server_that_refuses_its_own_reasoning_gets_none(play, model):
    refusal = error(400, "property 'reasoning' is unsupported")
    assert await play(calling({"reasoning": "hm"}), refusal) == Done()
    assert ["reasoning" in calls_in(chat)[0] for chat in model.chats[1:]] == [True, False]


@pytest.mark.parametrize("field", ["reasoning_content", "thought_signature"])
async def test_a_demand_for_what_is_not_at_hand_is_met_once(play, model, field):
    history = Asked("a"), Used("agent", "c", "search", "x", "{}", "none"), Said("b")
    demand = error(400, f"{field} is missing")
    assert field in (await play(demand, demand, brief=Brief("go", history))).message
    assert [field.encode() in request.body for request in model.posts] == [False, True]


async def test_the_blank_of_a_later_turn_is_in_the_previewed_size(engine, model, host):
    brief = Brief("go", (Asked("a"), Used("agent", "c", "search", "x", "{}", "", reasoned=True)))
    await run_engine(engine(egress="cloud"), brief, host, off_machine=True)
    assert len(model.posts[0].body) == engine(egress="cloud").compose(brief).size


async def test_reasoning_is_redacted_and_stays_with_its_attempt(user, model, cloud):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
    user.configure(agents=agents, escalation_agent="big")
    secret = "ghp_" + "a1B2" * 9
    cloud.script.append(calling({"reasoning_content": f"I ponder {secret}"}))
    async with live(user) as session:
        await turn(session, order="escalation")
        await turn(session, order="escalation")
        await turn(session)
    within, later = (calls_in(chat)[0]["reasoning_content"] for chat in cloud.chats[1:])
    assert ("I ponder" in within, secret in within, later) == (True, False, " ")
    assert b"ponder" not in model.posts[0].body


async def test_four_calls_in_one_reply_go_back_as_one_message(user, model):
    user.configure(agents={"local": model.agent()})
    made = [{"index": n, "function": vars(call("search", pattern=f"x{n}"))} for n in range(4)]
    reply = [delta(reasoning_content="I ponder"), delta("tool_calls", tool_calls=made), DONE]
    model.script += [reply, call("search", pattern="y")]
    async with live(user) as session:
        await turn(session)
        await turn(session)
    assert model.posts[1].body.count(b"I ponder") == 1
    for chat in model.chats[2:]:
        assert [len(message["tool_calls"]) for message in calls_in(chat)] == [4, 1]
        assert [message["role"] for message in chat["messages"][3:7]] == ["tool"] * 4
