import pytest

from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Done
from sayso.events import Asked, Compacted, Replied, Said, UsageReported
from support.host import run_engine
from support.http import Response
from support.ollama import END, FakeOllama, said

LONG = Brief("the task", (Asked("some more words " * 100), Said("yes")) * 20)
"""8,500 tokens."""


@pytest.fixture
def model():
    with FakeOllama() as server:
        yield server


async def test_it_is_asked_for_a_window_that_fits_coding(explore, model, host):
    model.lines.append([said(thinking="hm"), said("hello"), END])
    assert await explore() == Done()
    assert (model.native[0]["options"], model.chats) == ({"num_ctx": 16_384}, [])
    assert host.events == [Replied("agent", "hello", "hm"), UsageReported("agent", 9, 2)]


@pytest.mark.parametrize(
    ("loaded", "shown", "setting", "asked"),
    [
        (4096, {}, 6_000, 6_000),
        (65_536, {}, None, 65_536),
        (4096, {"parameters": "top_k 1\nnum_ctx     32768"}, None, 32_768),
        (4096, {"model_info": {"general.architecture": "a", "a.context_length": 8192}}, 9999, 8192),
    ],
)
async def test_the_window_asked_for(play, model, loaded, shown, setting, asked):
    model.load(loaded)
    model.routes["/api/show"] = shown
    model.lines.append([said("ok"), END])
    await play(context_tokens=setting)
    assert model.native[0]["options"]["num_ctx"] == asked


async def test_settings_become_options(play, model):
    model.lines.append([said("ok"), END])
    extra = {"seed": 1, "keep_alive": "1h", "options": {"top_k": 2}}
    await play(temperature=0, reply_tokens=50, thinking=False, extra_body=extra)
    [body] = model.native
    options = {"num_ctx": 8_000, "temperature": 0, "num_predict": 50, "seed": 1, "top_k": 2}
    assert (body["options"], body["think"], body["keep_alive"]) == (options, False, "1h")


async def test_a_call_goes_back_with_its_thinking_and_result(play, model, host):
    (host.root / "a").write_text("the text")
    function = {"name": "read_file", "arguments": {"path": "a"}}
    model.lines += [
        [said(thinking="hm", tool_calls=[{"function": function}]), END],
        [said("ok"), END],
    ]
    assert await play() == Done()
    *_, made, result = model.native[1]["messages"]
    assert (made["thinking"], made["tool_calls"][0]["function"]) == ("hm", function)
    assert (result["tool_name"], "the text" in result["content"]) == ("read_file", True)


@pytest.mark.parametrize(
    "refusal",
    [
        Response(404, "not found"),
        Response(403, "only /v1"),
        Response(501, "no"),
        Response(200, "<html>"),
        Response(500, {"error": "model requires more system memory than is available"}),
    ],
)
async def test_without_its_own_api_the_smaller_window_is_kept_to(play, model, host, refusal):
    model.lines.append(refusal)
    assert await play(brief=LONG, context_tokens=16_384) == Done()
    assert [event.window for event in host.recorded(Compacted)] == [4096]
    assert model.chats[0]["messages"][-1]["content"] == "the task"
    assert len(model.posts[0].body) < 4096 * 4


@pytest.mark.parametrize("tail", [{"error": "error parsing tool call: raw='{'"}, said()])
async def test_a_call_that_it_cannot_parse_is_the_models_slip(play, model, tail):
    model.lines += [[said(thinking="hm"), tail]] * 3
    assert (await play()).cause == "stuck"
    assert "could not be parsed" in model.native[1]["messages"][-1]["content"]


async def test_a_model_without_tools_gets_them_as_text(explore, model):
    model.lines += [Response(400, {"error": "fake does not support tools"}), [said("ok"), END]]
    assert await explore() == Done()
    assert ["tools" in body for body in model.native] == [True, False]


async def test_off_the_machine_it_gets_only_the_previewed_request(engine, model, host):
    assert await run_engine(engine(egress="cloud"), Brief("go"), host, off_machine=True) == Done()
    assert [request.path for request in model.requests] == ["/v1/chat/completions"]
