"""Requests and mock streams held against the vendors' SDKs, and costs against the price list."""

from types import UnionType
from typing import Literal, Union, get_args, get_origin

import pytest
from typing_extensions import get_type_hints, is_typeddict

from sayso import events as ev
from sayso.agent.parsing.reply import TokenUsage
from sayso.config import OpenAIAgent
from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Done
from sayso.engines.openai.prices import cost_of

pytestmark = pytest.mark.real


def request_type(api):
    if api.name == "messages":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming

        return MessageCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    return ResponseCreateParamsStreaming


def fits(value, kind):
    """Whether JSON has an SDK's type, with no key unknown or missing at any depth.

    pydantic would pass an `Iterable`'s items unchecked.
    """
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        hints, marked = get_type_hints(kind), get_type_hints(kind, include_extras=True)
        required = {key for key, hint in marked.items() if "Required[" in str(hint)[:30]}
        has_keys = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return has_keys and all(fits(each, hints[key]) for key, each in value.items())
    if origin in (Union, UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is Literal:
        return any(value == each and type(value) is type(each) for each in arguments)
    if origin is dict:
        return isinstance(value, dict) and all(fits(v, arguments[1]) for v in value.values())
    if origin:
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    return isinstance(value, int | float if kind is float else kind)


def thinking_reply(api):
    sealed = {"type": "redacted_thinking", "data": "c2VhbGVk"}
    said = api.text("Looking.")
    between = [sealed, said] if api.name == "messages" else [said | {"phase": "commentary"}]
    calls = api.tool("search", pattern="x"), api.tool("no such tool")
    return [api.thought("I ponder"), *between, *calls]


@pytest.mark.parametrize(
    "settings",
    [{}, {"thinking": True, "reply_tokens": 4000}, {"thinking": False}, {"tool_calls": "text"}],
)
async def test_every_request_has_the_vendors_own_type(ask, api, settings):
    history = ev.Asked("a"), ev.Used("agent", "c", "search", "x", "[", "bad"), ev.Said("b")
    brief = Brief("go", history, images=(ev.Image("a.png", "image/png", b"\x89PNG"),))
    assert await ask(thinking_reply(api), [api.text("ok")], brief=brief, **settings) == Done()
    assert [fits(post.json(), request_type(api)) for post in api.posts()] == [True, True]


async def test_a_wrong_field_deep_in_a_request_would_be_found(ask, api):
    await ask([api.text("ok")])
    for spoil in (lambda part: part.update(surplus=1), lambda part: part.pop("text")):
        body = api.posts()[0].json()
        spoil((body.get("messages") or body["input"])[0]["content"][0])
        assert not fits(body, request_type(api))


def test_the_vendors_sdk_reads_the_mocks_stream(api):
    parts = thinking_reply(api)
    api.script(parts)
    strict = {"api_key": "dummy", "_strict_response_validation": True}
    if api.name == "messages":
        from anthropic import Anthropic

        client = Anthropic(base_url=api.server.origin, **strict)
        with client, client.messages.stream(model="fake", max_tokens=9, messages=[]) as stream:
            read = stream.get_final_message().content
    else:
        from openai import OpenAI

        client = OpenAI(base_url=api.settings["url"], **strict)
        with client, client.responses.stream(model="fake", input="go") as stream:
            read = stream.get_final_response().output
    for part, found in zip(parts, (each.to_dict() for each in read), strict=True):
        if "content" in part:
            assert found["content"][0]["text"] == part["content"][0]["text"]
        else:
            assert part.items() <= found.items()


@pytest.mark.parametrize(
    ("url", "protocol", "model", "cost"),
    [
        ("https://api.anthropic.com/v1", None, "claude-haiku-4-5", 0.0015),
        ("https://api.openai.com/v1", "chat", "gpt-5", 0.00225),
        ("https://gateway.example/v1", "messages", "claude-haiku-4-5", 0.0015),
        ("https://gateway.example/v1", "chat", "gpt-5", None),
        ("https://api.openai.com/v1", None, "not-a-model", None),
    ],
)
async def test_a_listed_model_has_its_vendors_price(url, protocol, model, cost):
    agent, usage = OpenAIAgent(url=url, model=model, api=protocol), TokenUsage(1000, 100)
    assert await cost_of(agent, usage, off_machine=True) == pytest.approx(cost)
    assert await cost_of(agent, usage, off_machine=False) is None


@pytest.mark.parametrize(("name", "is_warned"), [("claude-haiku-4-5", False), ("unlisted", True)])
def test_doctor_says_when_a_limit_on_cost_cannot_count(user, cloud, name, is_warned):
    agent = cloud.agent(egress="cloud", api="messages") | {"model": name}
    user.configure(agents={"local": agent}, max_cost_usd=1)
    assert ("Set `prices`" in user.run("doctor").stdout) == is_warned
    assert cloud.requests == []
