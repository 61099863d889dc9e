import json

import pytest

from sayso.agent.messages import ChatMessage, ModelRequest
from sayso.config import OpenAIAgent
from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Done
from sayso.engines.openai.request import Dialect, encode
from support.host import run_engine
from support.model import error

HELLO = [ChatMessage("user", "hello")]
WISHES = {"reply_tokens": 300, "temperature": 0.7, "thinking": False, "grammar": 'root ::= "a"'}
LLAMA = Dialect("llama.cpp", takes_wishes=True)
PROPS = {"default_generation_settings": {"n_ctx": 8192}}


def agent(**settings):
    return OpenAIAgent(url="http://127.0.0.1/v1", model="m", **settings)


def added(dialect, wishes=WISHES, **settings):
    body = json.loads(encode(ModelRequest(HELLO, **wishes), agent(**settings), dialect))
    plain = ("model", "stream", "stream_options", "messages", "tools")
    return {key: value for key, value in body.items() if key not in plain}


def test_a_server_off_the_machine_hears_no_wish():
    assert added(Dialect()) == {}


def test_an_unknown_local_server_hears_only_standard_fields():
    assert added(Dialect(takes_wishes=True)) == {"max_tokens": 300, "temperature": 0.7}


def test_llama_cpp_hears_every_wish():
    assert added(LLAMA) == {
        "max_tokens": 300,
        "temperature": 0.7,
        "chat_template_kwargs": {"enable_thinking": False},
        "grammar": 'root ::= "a"',
        "timings_per_token": True,
        "return_progress": True,
    }


def test_a_grammar_never_goes_with_tools():
    assert "grammar" not in added(LLAMA, WISHES | {"tools": [{"type": "function"}]})


def test_settings_outrank_wishes():
    body = added(LLAMA, temperature=0, top_p=0.5, reply_tokens=9, thinking=True)
    assert (body["temperature"], body["top_p"], body["max_tokens"]) == (0, 0.5, 9)
    assert body["chat_template_kwargs"] == {"enable_thinking": True}


@pytest.mark.parametrize(("reply_tokens", "budget"), [(None, 2048), (9_000, 2048), (1_000, 500)])
def test_llama_cpp_thinks_within_a_budget(reply_tokens, budget):
    assert added(LLAMA, {}, reply_tokens=reply_tokens)["thinking_budget_tokens"] == budget


def test_extra_body_is_merged_in_last():
    body = added(LLAMA, extra_body={"temperature": 1, "chat_template_kwargs": {"style": "terse"}})
    assert body["temperature"] == 1
    assert body["chat_template_kwargs"] == {"enable_thinking": False, "style": "terse"}


@pytest.mark.parametrize("key", ["model", "Model", "messages", "me\u017f\u017fages", "tools"])
def test_extra_body_cannot_replace_what_was_checked_and_previewed(key):
    with pytest.raises(ValueError, match="extra_body cannot set"):
        agent(extra_body={key: "other"})


@pytest.mark.parametrize(
    "headers", [{"X-Key": "secret\nX: y"}, {"X-Key: secret": ""}, {"Content-Length": "secret"}]
)
def test_a_bad_header_is_refused_unquoted(headers):
    with pytest.raises(ValueError, match="header") as refusal:
        agent(headers=headers)
    assert "secret" not in str(refusal.value)


def test_only_settings_that_can_move_the_destination_are_in_the_target():
    assert agent(temperature=1, top_p=1, reply_tokens=1, thinking=True).target == agent().target
    assert agent(headers={"X-Provider": "b"}).target != agent().target
    assert agent(extra_body={"provider": "b"}).target != agent().target


async def test_headers_are_sent_and_stay_out_of_errors(play, model):
    headers = {"authorization": "Basic secret1", "X-Key": " secret2 "}
    ending = await play(error(401, "bad secret1 or secret2"), headers=headers, key="unused")
    sent = model.posts[0].headers
    assert (sent.get_all("Authorization"), sent["X-Key"]) == (["Basic secret1"], "secret2")
    assert "secret" not in ending.message


async def test_with_settings_the_first_request_is_still_the_size_previewed(engine, model, host):
    model.routes["/props"] = PROPS
    cloud = engine(egress="cloud", temperature=0.2, thinking=False, extra_body={"seed": 1})
    assert await run_engine(cloud, Brief("go"), host, off_machine=True) == Done()
    [request] = model.requests
    assert (len(request.body), request.json()["seed"]) == (cloud.compose(Brief("go")).size, 1)


async def test_llama_cpp_is_recognised_whatever_the_config_says(play, model):
    model.routes["/props"] = PROPS
    await play(thinking=True)
    assert "thinking_budget_tokens" in model.chats[0]


async def test_a_template_that_drops_past_calls_gets_them_as_text(explore, model):
    caps = {"supports_tools": True, "supports_tool_calls": False}
    model.routes["/props"] = PROPS | {"chat_template_caps": caps}
    await explore()
    assert "tools" not in model.chats[0]


def test_lm_studio_gets_room_to_think_beyond_a_short_replys_cap():
    dialect, short = Dialect("LM Studio", takes_wishes=True), {"reply_tokens": 120}
    assert added(dialect, short)["max_tokens"] == 120 + 2_048
    assert added(dialect, short, reply_tokens=99)["max_tokens"] == 99
