"""sayso's own loop over the Messages and Responses APIs."""

import pytest

from sayso import events as ev
from sayso.config import OpenAIAgent
from sayso.config.agents import Prices
from sayso.core.handoff.brief import Brief
from sayso.core.request_bodies import Bodies, readable
from sayso.core.routing.endings import Done, Failed
from support import anthropic, responses
from support.host import run_engine
from support.hosted import ENCRYPTED, SIGNATURE
from support.http import Response
from support.model import error
from support.session import live, of, stored, turn

only_messages = pytest.mark.parametrize("api", ["messages"], indirect=True)
only_responses = pytest.mark.parametrize("api", ["responses"], indirect=True)
PRICES = {"input": 1_000, "output": 10_000}


def kinds(parts):
    return [part["type"] for part in parts]


def look(api):
    return api.tool("search", pattern="x")


def configure(user, api, **settings):
    given = {"kind": "openai", "egress": "cloud", "prices": PRICES, **api.settings}
    user.configure(agents={"local": given}, **settings)


@pytest.mark.parametrize(
    ("url", "given", "protocol"),
    [
        ("https://API.anthropic.com/v1", None, "messages"),
        ("https://api.openai.com/v1", None, "responses"),
        ("https://api.openai.com/v1", "chat", "chat"),
        ("https://api.openai.com.example/v1", None, "chat"),
    ],
)
def test_a_vendors_address_gets_its_own_protocol(url, given, protocol):
    assert OpenAIAgent(url=url, model="m", api=given).protocol == protocol


@pytest.mark.parametrize(("name", "key"), [("messages", "system"), ("responses", "input")])
def test_extra_body_cannot_replace_the_conversation(name, key):
    with pytest.raises(ValueError, match="extra_body cannot set"):
        OpenAIAgent(url="http://127.0.0.1/v1", model="m", api=name, extra_body={key: ""})


async def test_text_and_thinking_are_shown_as_they_come(ask, api, host):
    assert await ask([api.thought("I ponder"), api.text("Hello there")]) == Done()
    pieces = of(host.shown, ev.Delta)
    assert [piece.text for piece in pieces if piece.reasoning] == ["I po", "nder"]
    assert host.recorded(ev.Replied) == [ev.Replied("agent", "Hello there", "I ponder")]


async def test_the_key_goes_in_the_protocols_own_header(ask, api):
    await ask([api.text("ok")], key="k-123")
    sent = api.posts()[0].headers
    expected = {
        "messages": (None, "k-123", "2023-06-01"),
        "responses": ("Bearer k-123", None, None),
    }
    found = sent["Authorization"], sent["x-api-key"], sent["anthropic-version"]
    assert found == expected[api.name]


async def test_a_tool_loop_is_logged_as_it_arrives_with_its_thinking_unchanged(user, api):
    (user.project / "a.txt").write_text("the first line\nthe second line\n")
    configure(user, api)
    first, second = api.thought("I ponder"), api.thought("And more")
    read = api.tool("read_file", path="a.txt")
    api.script([first, api.text("Looking."), read, second, look(api)], [api.text("Done.")])
    async with live(user) as session:
        assert (await turn(session)).end.outcome == "done"
        await turn(session)
    _, thought, _, _, next_thought, _, result, _ = api.parts(1)
    assert (thought, next_thought) == (first, second)
    assert "the second line" in str(result)
    assert b"ponder" not in api.posts()[2].body
    bodies = Bodies()
    sent = [(at, e) for at, e in enumerate(stored(), 1) if isinstance(e, ev.RequestSent)]
    logged = [bodies.unpack(seq, event) for seq, event in sent]
    assert logged == [request.body for request in api.server.requests]
    assert "the second line" in readable(logged[1], frame=False).splitlines()


async def test_thinking_that_holds_a_secret_does_not_go_back(user, api):
    configure(user, api)
    api.script([api.thought("I saw ghp_" + "a1B2" * 9), look(api)], [api.text("Done.")])
    async with live(user) as session:
        assert (await turn(session)).end.outcome == "done"
    body = api.posts()[1].body.decode()
    assert not any(part in body for part in ("I saw", SIGNATURE, ENCRYPTED))


@only_responses
async def test_ciphertext_that_looks_like_a_key_still_goes_back(user, api):
    configure(user, api)
    thought = responses.reasoning("hm", encrypted_content="gAAAA-ghp_" + "a1B2" * 9)
    api.script([thought, look(api)], [api.text("Done.")])
    async with live(user) as session:
        await turn(session)
    assert thought in api.parts(1)


async def test_thinking_that_no_longer_fits_is_dropped_and_later_thinking_is_not(ask, api):
    code = {"messages": "invalid_request_error", "responses": "invalid_encrypted_content"}
    said = {"messages": "Invalid `signature` in `thinking` block", "responses": "Not verified."}
    stale = api.error(400, code[api.name], said[api.name])
    replies = [api.thought("erst"), look(api)], stale, [api.thought("anon"), look(api)]
    assert await ask(*replies, [api.text("ok")]) == Done()
    held = [(b'"erst"' in post.body, b'"anon"' in post.body) for post in api.posts()[1:]]
    assert held == [(True, False), (False, False), (False, True)]


async def test_the_first_request_is_the_size_previewed(ask, api, engine):
    brief = Brief("go", images=(ev.Image("a.png", "image/png", b"\x89PNG"),))
    await ask([api.text("ok")], brief=brief, thinking=True)
    [request] = api.server.requests
    assert len(request.body) == engine(**api.settings, thinking=True).compose(brief).size
    assert b"iVBORw==" in request.body


async def test_an_adviser_gets_no_tools_and_pays_for_no_cache(ask, api):
    assert await ask([api.text("Try this.")], brief=Brief("why?", is_consult=True)) == Done()
    [request] = api.posts()
    assert "tools" not in request.json()
    assert b"cache_control" not in request.body


@only_messages
async def test_the_system_prompt_and_the_last_two_requests_are_marked_for_the_cache(ask, api):
    await ask([look(api)], [api.tool("search", pattern="y")], [api.text("ok")])
    assert "cache_control" in api.posts()[2].json()["system"][-1]
    assert ["cache_control" in part for part in api.parts(2)] == [False, False, True, False, True]


@only_messages
async def test_cached_tokens_are_counted_and_priced(ask, api, host):
    usage = {"cache_read_input_tokens": 800, "cache_creation_input_tokens": 100}
    prices = Prices(input=3, output=15, cache_read=0.3, cache_write=3.75)
    await ask(api.stream(*api.events(api.text("ok"), **usage)), prices=prices)
    cost = pytest.approx((100 * 3 + 800 * 0.3 + 100 * 3.75 + 20 * 15) / 1e6)
    assert host.recorded(ev.UsageReported) == [ev.UsageReported("agent", 1000, 20, cost, 800)]


@only_responses
async def test_nothing_is_stored_and_the_cache_is_counted(ask, api, host):
    await ask(api.stream(*api.events(api.text("ok"), cached=60)), prices=Prices(input=1, output=2))
    assert api.posts()[0].json()["store"] is False
    assert host.recorded(ev.UsageReported) == [ev.UsageReported("agent", 100, 20, 140 / 1e6, 60)]


async def test_the_limit_on_cost_stops_a_tool_loop(user, api):
    configure(user, api, max_cost_usd=0.5)
    api.script(*([api.tool("search", pattern=f"x{n}")] for n in range(5)))
    async with live(user) as session:
        seen = await turn(session)
    assert [event.cause for event in of(seen.events, ev.GrantsEnded)] == ["cost"]
    assert len(api.posts()) == 2


async def test_a_stream_that_is_cut_is_an_error_of_unknown_cost(ask, api, host):
    cut = api.stream(*[*api.events(api.text("half"))][:-2])
    ending = await ask(cut, prices=Prices(**PRICES))
    assert "stopped before its answer was complete" in ending.message
    assert host.recorded(ev.UsageReported) == [ev.UsageReported("agent")]
    assert (host.unknown_costs, len(api.posts())) == (1, 1)


def failing(api, code, message):
    if api.name == "messages":
        return {"type": "error", "error": {"type": code, "message": message}}
    return {"type": "error", "code": code, "message": message, "sequence_number": 9}


async def test_an_overload_in_the_stream_is_waited_out(ask, api):
    start = next(iter(api.events(api.text(""))))
    busy = api.stream(start, failing(api, "overloaded_error", "Overloaded"))
    assert await ask(busy, busy, busy, busy, [api.text("ok")]) == Done()


async def test_an_error_in_mid_answer_is_not_retried(ask, api):
    begun = [*api.events(api.text("half"))][:-2]
    ending = await ask(api.stream(*begun, failing(api, "api_error", "It broke")))
    assert ("It broke" in ending.message, ending.unreachable, len(api.posts())) == (True, False, 1)


async def test_a_rate_limit_in_the_stream_is_a_decline(ask, api):
    code = {"messages": "rate_limit_error", "responses": "rate_limit_exceeded"}[api.name]
    ending = await ask(api.stream(failing(api, code, "Please try again in 12.2s.")))
    assert (ending.cause, "asks for 12 s" in ending.reason) == ("rate_limited", True)


async def test_a_conversation_that_overflows_is_compacted(ask, api, host):
    if api.name == "messages":
        said = "prompt is too long: 9000 tokens > 4000 maximum"
        overflow = api.error(400, "invalid_request_error", said)
    else:
        cause = {"code": "context_length_exceeded", "message": "Your input exceeds it."}
        overflow = api.stream(*api.events(status="failed", error=cause, usage=None))
    history = (ev.Asked("Tell me more. " * 80), ev.Said("It is fine.")) * 30
    assert await ask(overflow, [api.text("ok")], brief=Brief("go", history)) == Done()
    [compacted] = host.recorded(ev.Compacted)
    assert len(api.posts()[1].body) < len(api.posts()[0].body) * 0.75
    assert compacted.window == 4000 or api.name == "responses"


@pytest.mark.parametrize("is_filtered", [False, True])
async def test_an_answer_that_was_stopped_is_not_done(ask, api, is_filtered):
    if api.name == "messages":
        ending = {"stop": "refusal" if is_filtered else "max_tokens"}
    else:
        reason = "content_filter" if is_filtered else "max_output_tokens"
        ending = {"status": "incomplete", "incomplete_details": {"reason": reason}}
    found = await ask(api.stream(*api.events(api.text("half"), **ending)))
    assert "content_filter" in found.message if is_filtered else found.cause == "context"


@only_messages
async def test_an_older_model_gets_a_budget_and_a_limit_that_it_takes(ask, api):
    said = "adaptive thinking is not supported on this model", "max_tokens: 32000 > 8192, which is"
    refusals = (api.error(400, "invalid_request_error", each) for each in said)
    reply = [api.thought("hm"), look(api)]
    assert await ask(*refusals, reply, [api.text("ok")], thinking=True) == Done()
    body = api.posts()[-1].json()
    assert (body["max_tokens"], body["thinking"]["budget_tokens"]) == (8192, 4096)
    assert "thinking" in kinds(api.parts(-1))


@only_responses
@pytest.mark.parametrize(
    ("said", "field"),
    [
        ("Verify your organization. Param: reasoning.summary", b'"summary"'),
        ("Encrypted content is not supported with this model.", b'"include"'),
    ],
)
async def test_a_refused_extra_is_left_out(ask, api, said, field):
    assert await ask(api.error(400, "invalid", said), [api.text("ok")], thinking=True) == Done()
    assert [field in post.body for post in api.posts()] == [True, False]


async def test_an_answer_that_is_not_streamed_is_read(ask, api, host):
    def whole(*parts):
        if api.name == "messages":
            return Response(200, {"type": "message", "content": parts, "stop_reason": "end_turn"})
        return Response(200, responses.events(*parts)[-1]["response"])

    assert await ask(whole(api.thought("hm"), look(api)), whole(api.text("ok"))) == Done()
    assert len(api.parts(1)) == 4
    assert host.recorded(ev.Replied)[-1].text == "ok"


@pytest.mark.parametrize("body", ["<html>", {}, {"type": "message", "content": 1}, {"type": "x"}])
async def test_another_kind_of_answer_is_an_error(ask, body):
    assert isinstance(await ask(Response(200, body)), Failed)


async def test_a_server_without_the_protocol_is_named_as_such(engine, host):
    with anthropic.FakeAnthropic() as server:
        agent = engine(url=f"{server.origin}/v1", api="responses", egress="local")
        assert 'speaks api = "responses"' in (await run_engine(agent, "go", host)).message


async def test_a_gateway_on_loopback_is_held_back_in_any_protocol(engine, model, host, api):
    model.routes["/health/liveliness"] = Response(200, "I'm alive!")
    assert "not to be local" in (await run_engine(engine(api=api.name), "go", host)).message
    assert {request.method for request in model.requests} == {"GET"}


async def test_warming_asks_for_one_token_in_the_agents_protocol(engine, model, api):
    model.routes["/props"] = {"default_generation_settings": {"n_ctx": 8192}}
    await engine(api=api.name).warm(Brief("go"), (), {})
    [post] = (request for request in model.requests if request.method == "POST")
    field = {"messages": "max_tokens", "responses": "max_output_tokens"}[api.name]
    assert (post.path, post.json()[field]) == (f"/v1/{api.name}", 1)


async def test_chat_that_refuses_tools_for_the_responses_api_names_the_setting(explore, model):
    said = (
        "Function tools with reasoning_effort are not supported for gpt-5.6 in "
        "/v1/chat/completions. To use function tools, use /v1/responses."
    )
    assert 'api = "responses"' in (await explore(error(400, said))).message
    assert len(model.chats) == 1


async def test_falling_back_to_text_calls_is_said(explore, host):
    assert await explore(error(400, "fake does not support tools")) == Done()
    [warning] = host.recorded(ev.Warned)
    assert "tool calls as text" in warning.text


@pytest.mark.parametrize("caller", ["agent", "other"])
async def test_a_template_without_tools_is_named_until_the_agent_has_called(
    explore, model, host, caller
):
    model.routes["/props"] = {"chat_template_caps": {"supports_tools": False}}
    history = ev.Asked("a"), ev.Used(caller, "c", "search", "x", "{}", "none"), ev.Said("b")
    await explore(brief=Brief("go", history))
    assert "tools" not in model.chats[0]
    assert len(host.recorded(ev.Warned)) == (caller == "other")
