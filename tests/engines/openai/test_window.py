from itertools import pairwise

import pytest

from sayso import events as ev
from sayso.agent.context_window import ELIDED
from sayso.core.handoff.brief import Brief, ToolSpec
from sayso.core.routing.endings import Done
from sayso.events import Asked, Compacted, Said, Used, Warned
from support.host import run_engine
from support.model import call, counted, error
from support.session import live, of, turn

PAGE = "some more words " * 100
"""400 tokens."""


def talk(turns):
    return tuple(e for n in range(turns) for e in (Asked(f"q{n} {PAGE}"), Said(f"a{n}")))


LONG = Brief("the task", talk(21))
"""9,000 tokens."""


def overflow(**fields):
    return error(400, "too big", type="exceed_context_size_error", **fields)


def grew(model):
    bodies = (request.body for request in model.posts)
    return [b.startswith(a.removesuffix(b"]}")) for a, b in pairwise(bodies)]


@pytest.mark.parametrize(
    ("routes", "setting"),
    [
        ({"/props": {"default_generation_settings": {"n_ctx": 4096}}}, None),
        ({"/props": {"default_generation_settings": {"n_ctx": 99_999}}}, 4096),
        ({"/props": {"default_generation_settings": {"n_ctx": 4096}}}, 16_384),
        ({"/api/ps": {"models": [{"name": "fake:latest", "context_length": 4096}]}}, None),
        ({"/api/v0/models": {"data": [{"id": "fake", "loaded_context_length": 4096}]}}, None),
    ],
)
async def test_the_window_is_found_and_kept_to(explore, model, host, routes, setting):
    model.routes.update(routes)
    assert await explore(brief=LONG, context_tokens=setting) == Done()
    [event] = host.recorded(Compacted)
    assert event.tokens_after < event.window == 4096 < event.tokens_before
    assert len(model.posts[0].body) < 4096 * 4
    system, oldest, *_, task = model.chats[0]["messages"]
    assert (system["role"], oldest["role"], task["content"]) == ("system", "user", "the task")


async def test_an_unknown_window_cuts_nothing(explore, model, host):
    model.routes["/api/ps"] = {"models": [{"name": "other", "context_length": 512}]}
    await explore(brief=LONG)
    assert (len(model.chats[0]["messages"]), host.recorded(Compacted)) == (44, [])


@pytest.mark.parametrize(
    "stated", [{}, {"n_ctx": 4096}, {"n_ctx": 4096, "n_prompt_tokens": 20_000}]
)
async def test_an_overflow_is_sent_again_smaller(explore, model, host, stated):
    assert await explore(overflow(**stated), brief=LONG) == Done()
    assert len(model.posts[1].body) < len(model.posts[0].body) * 0.6
    assert len(host.recorded(Compacted)) == 1


async def test_a_server_that_always_overflows_is_declined(explore, model):
    assert (await explore(*[overflow()] * 20, brief=LONG)).cause == "context"
    assert len(model.chats) < 10


async def test_a_task_that_cannot_fit_is_declined_unsent(play, model):
    ending = await play(brief=PAGE * 10, context_tokens=2048)
    assert (ending.cause, model.chats) == ("context", [])
    assert "2,048" in ending.reason


async def test_silent_truncation_is_warned_of_and_the_request_shrinks(explore, model, host):
    blind = counted('{"name":"write_file","arguments":{"path":"a","content":""}}', 2050)
    assert await explore(blind, brief=LONG) == Done()
    assert "2,050" in host.recorded(Warned)[0].text
    assert len(model.posts[1].body) < 2050 * 4
    assert host.edited == []


@pytest.mark.parametrize(
    ("brief", "later"), [(Brief(PAGE * 22), []), (LONG, [call("search", pattern="x")] * 3)]
)
async def test_a_decline_after_silent_truncation_says_context(explore, brief, later):
    assert (await explore(counted("Done!", 2050), *later, brief=brief)).cause == "context"


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 12},
        {"prompt_tokens": 1_500},
        {"prompt_tokens": 2_050, "prompt_tokens_details": {"cached_tokens": 7_000}},
    ],
)
async def test_cached_tokens_left_out_of_the_count_are_not_truncation(explore, model, host, usage):
    assert await explore(counted("ok", **usage), brief=LONG) == Done()
    assert (len(model.chats), host.recorded(Warned)) == (1, [])


async def test_ollama_is_asked_again_once_it_has_loaded_the_model(explore, model, host):
    model.routes["/api/ps"] = {"models": []}

    def load(_):
        model.routes["/api/ps"] = {"models": [{"name": "fake", "context_length": 4096}]}
        return counted("blind", 3_700)

    assert await explore(load, brief=LONG) == Done()
    assert [event.window for event in host.recorded(Compacted)] == [4096]
    assert len(model.chats) == 2


async def test_text_that_is_denser_than_estimated_gets_less_room(play, host):
    look = '{"name":"search","arguments":{"pattern":"x"}}'
    await play(counted(look, 7_500), brief=Brief("go", talk(8)))
    assert len(host.recorded(Compacted)) == 1


async def test_old_results_go_first_and_in_large_steps(play, model, host):
    for n in range(30):
        (host.root / str(n)).write_text(PAGE)
    reads = (call("read_file", path=str(n)) for n in range(30))
    assert await play(*reads, brief=Brief("the task", talk(1))) == Done()
    assert 1 <= grew(model).count(False) == len(host.recorded(Compacted)) <= 3
    messages = model.chats[-1]["messages"]
    assert messages[:4] == model.chats[0]["messages"]
    assert (messages[5]["content"], PAGE.strip() in messages[-1]["content"]) == (ELIDED, True)


async def test_a_long_attempt_in_a_tiny_window_keeps_its_task_and_latest_result(play, model, host):
    for n in range(20):
        (host.root / str(n)).write_text("1234567 " * 100)
    reads = (call("read_file", path=str(n)) for n in range(20))
    assert await play(*reads, brief="the task", context_tokens=1024) == Done()
    for chat in model.chats[1:]:
        assert chat["messages"][1]["content"].endswith("the task")
        assert "1234567" in chat["messages"][-1]["content"]


async def test_later_turns_come_to_the_same_cuts(play, model):
    for turns in range(20, 32):
        await play(brief=Brief(f"q{turns} {PAGE}", talk(turns)))
    assert 1 <= grew(model).count(False) <= 2


async def test_off_the_machine_there_is_no_probe_and_nothing_beyond_the_preview(
    engine, model, host
):
    used = Used("agent", "a", "read_file", "a", '{"path":"a"}', PAGE)
    brief = Brief("the task", (*talk(30), used, Said("read")))
    agent = engine(egress="cloud", context_tokens=8_000)
    handoff = agent.compose(brief)
    model.script.append(overflow(n_ctx=2048))
    assert await run_engine(agent, brief, host, off_machine=True) == Done()
    first, second = model.requests
    assert len(first.body) == handoff.size
    assert host.sent == [(handoff.size, ()), (len(second.body), ())]
    sent = {message["content"] for chat in model.chats for message in chat["messages"]}
    parts = {part for text in sent for part in text.split("\n\n")} - {ELIDED}
    assert all(part in handoff.text or part.startswith("[To save room") for part in parts)
    assert all(tool["function"]["description"] in handoff.text for tool in model.chats[0]["tools"])


async def test_compaction_sends_nothing_to_an_approved_cloud_agent(user, model, cloud):
    agents = {"local": model.agent(context_tokens=2048), "big": cloud.agent(egress="cloud")}
    user.configure(agents=agents, escalation_agent="big")
    cloud.script.append(" ".join(f"word{n}" for n in range(2_000)))
    async with live(user) as session:
        await turn(session, order="escalation")
        seen = await turn(session)
    assert (seen.end.outcome, len(of(seen.events, ev.Compacted))) == ("done", 1)
    assert (len(cloud.requests), of(seen.events, ev.EgressStarted)) == (1, [])
    assert b"word1000" not in model.posts[0].body


CROWDED = Brief(
    "hi",
    tools=(ToolSpec("small__a", "", {}), *(ToolSpec(f"huge__{n}", PAGE, {}) for n in range(20))),
)


@pytest.mark.parametrize("source", ["config", "props", "refusal"])
async def test_an_mcp_server_that_fills_the_window_is_left_out(play, model, host, source):
    if source == "props":
        model.routes["/props"] = {"default_generation_settings": {"n_ctx": 4096}}
    if source == "refusal":
        model.script.append(overflow(n_ctx=4096))
    assert await play(brief=CROWDED, context_tokens=4096 if source == "config" else None) == Done()
    assert (b"small__a" in model.posts[-1].body, b"huge" in model.posts[-1].body) == (True, False)
    [notice] = host.recorded(Warned)
    assert "MCP server huge is left out" in notice.text


async def test_the_preview_leaves_the_same_mcp_server_out(engine, model, host):
    agent = engine(egress="cloud", context_tokens=4096)
    await run_engine(agent, CROWDED, host, off_machine=True)
    assert len(model.posts[0].body) == agent.compose(CROWDED).size


async def test_llama_cpps_router_is_asked_about_the_model(explore, model, host):
    model.routes["/props"] = {"role": "router", "default_generation_settings": {"n_ctx": 0}}
    model.routes["/props?model=fake"] = {"default_generation_settings": {"n_ctx": 4096}}
    await explore(brief=LONG)
    assert host.recorded(Compacted)[0].window == 4096
