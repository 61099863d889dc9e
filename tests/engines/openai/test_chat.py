import asyncio
import socket
import threading

import pytest

from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Done, Failed
from sayso.engines.openai import Timeouts
from sayso.events import Delta, Progress, Replied, ToolStarted, UsageReported
from support.host import run_engine
from support.http import Response
from support.model import DONE, call, chunks, dead_url, delta, error

LOOK = call("read_file", path=".")


async def test_a_reply_is_shown_as_it_arrives_and_logged_whole(play, host):
    seen = threading.Event()
    host.show = lambda update: (host.shown.append(update), update.text == "one " and seen.set())
    usage = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
    start = delta(reasoning_content="h"), delta(reasoning="m"), delta(content="one ")
    assert await play(chunks(*start, seen.wait, delta("stop", content="two"), usage)) == Done()
    assert isinstance(host.shown[0], Progress)
    assert host.shown[2:] == [
        Delta("agent", "m", reasoning=True),
        Delta("agent", "one "),
        Delta("agent", "two"),
    ]
    assert host.events == [Replied("agent", "one two", "hm"), UsageReported("agent", 7, 2)]


async def test_a_response_that_is_not_streamed_works_too(play, host):
    made = {"function": {"name": "read_file", "arguments": {"path": "."}}}
    messages = {"content": None, "tool_calls": [made, made]}, {"content": "fine"}
    assert await play(*(Response(200, {"choices": [{"message": m}]}) for m in messages)) == Done()
    assert [event.subject for event in host.recorded(ToolStarted)] == [".", "."]
    assert host.recorded(Replied) == [Replied("agent", calls=2), Replied("agent", "fine")]


async def test_every_request_is_declared_before_it_is_sent(play, model, host):
    (host.root / "a.txt").write_text("text")
    declared = []

    async def sending(size, files):
        declared.append((len(model.posts), size, list(files)))

    host.declare_egress = sending
    assert await play(500, call("read_file", path="a.txt"), None, "done") == Done()
    sizes = [len(request.body) for request in model.posts]
    assert declared == list(zip(range(4), sizes, [[], [], ["a.txt"], ["a.txt"]], strict=True))


async def test_nothing_is_sent_that_could_not_be_declared(play, model, host):
    async def sending(size, files):
        raise OSError("disk full")

    host.declare_egress = sending
    with pytest.raises(OSError, match="disk full"):
        await play(LOOK)
    assert model.posts == []


@pytest.mark.parametrize("egress", [None, "local"])
async def test_a_dead_server_is_unreachable(engine, host, egress):
    ending = await run_engine(engine(url=dead_url(), egress=egress), "go", host)
    assert ending.unreachable
    assert "Start the server" in ending.message
    assert host.sent == []


@pytest.mark.parametrize("reply", [500, 503, None, [delta(role="assistant")]])
async def test_a_server_that_keeps_failing_is_unreachable(play, model, reply):
    assert (await play(reply, reply, reply)).unreachable
    assert len(model.chats) == 3


async def test_a_server_that_fails_after_an_answer_is_not_unreachable(play):
    ending = await play(LOOK, 500, 500, 500)
    assert "scripted error 500" in ending.message
    assert not ending.unreachable


@pytest.mark.parametrize(
    "tail", [[], [b"data: {\n\n"], [{"error": {"message": "boom"}}, DONE], [delta("error"), DONE]]
)
async def test_a_failure_mid_answer_is_an_error_and_is_not_retried(play, model, host, tail):
    ending = await play(chunks(delta(content="half"), *tail))
    assert ending == Failed(ending.message, unreachable=False)
    assert len(model.chats) == 1
    assert host.events == [Replied("agent", "half")]


async def test_a_call_in_a_cut_stream_does_not_run(play, host):
    made = {"function": vars(call("write_file", path="a", content="x"))}
    ending = await play(chunks(delta(tool_calls=[made])))
    assert not ending.unreachable
    assert host.events == []


async def test_a_loading_model_is_waited_for(play, host):
    assert await play(*[error(503, "Loading model", type="unavailable_error")] * 6) == Done()
    assert any("load" in update.text for update in host.shown)


async def test_the_wait_for_a_loading_model_ends(engine, model, host):
    model.script.append(error(503, "Loading model"))
    assert (await run_engine(engine(Timeouts(backoff=(), loading=0)), "go", host)).unreachable


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (error(404, "no such model"), ["no such model", "has fake"]),
        (error(401, "who?"), ["who?", "api_key_env"]),
        (Response(400, {"error": "x does not support tools"}), ["can call tools", "tool_calls"]),
        (Response(200, "<html>"), ["<html>", "/v1"]),
        (Response(200, {}), ["chat API"]),
    ],
)
async def test_a_refusal_gives_the_cause_and_the_next_step(play, model, reply, words):
    ending = await play(reply)
    assert all(word in ending.message for word in words)
    assert not ending.unreachable
    assert len(model.chats) == 1


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([429] * 3, "rate_limited"),
        ([error(400, "too big", type="exceed_context_size_error")], "context"),
        ([error(400, "too big", code="context_length_exceeded")], "context"),
        ([[delta("length", content="half an ans"), DONE]], "context"),
        ([[delta(content=",".join(map(str, range(700_000))))]], "stuck"),
    ],
)
async def test_limits_are_declines(play, model, replies, cause):
    assert (await play(*replies)).cause == cause
    assert len(model.chats) == len(replies)


async def test_without_its_key_an_agent_is_unavailable_but_still_tries(engine, model, host):
    agent = engine(api_key_env="MY_KEY")
    assert (await agent.inspect()).unavailable == "no_key"
    model.script.append(401)
    assert "Set MY_KEY" in (await run_engine(agent, "go", host)).message
    assert "Authorization" not in model.posts[-1].headers


async def test_a_given_key_overrides_the_variable(play, model, monkeypatch):
    monkeypatch.setenv("MY_KEY", "from-variable")
    ending = await play(error(401, "bad given-key"), api_key_env="MY_KEY", key="given-key")
    assert model.posts[-1].headers["Authorization"] == "Bearer given-key"
    assert "given-key" not in ending.message


async def test_secrets_stay_out_of_errors(play, model, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-secret1\r\n")
    echo = error(401, "bad sk-secret1 or secret2")
    ending = await play(echo, api_key_env="MY_KEY", url=f"{model.url}/?key=secret2")
    assert model.posts[0].headers["Authorization"] == "Bearer sk-secret1"
    assert model.posts[0].path == "/v1/chat/completions?key=secret2"
    assert "secret" not in ending.message

    monkeypatch.setenv("MY_KEY", "sk-secret\n1")
    ending = await play(api_key_env="MY_KEY")
    assert "MY_KEY" in ending.message
    assert "secret" not in ending.message


async def test_cancelling_closes_the_connection(engine, host):
    loop = asyncio.get_running_loop()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        agent = engine(url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1", egress="cloud")
        attempt = asyncio.create_task(run_engine(agent, Brief("go"), host, off_machine=True))
        with (await loop.sock_accept(listener))[0] as peer:
            assert (await loop.sock_recv(peer, 4)) == b"POST"
            attempt.cancel()
            while await loop.sock_recv(peer, 65536):
                pass
        with pytest.raises(asyncio.CancelledError):
            await attempt
