import threading
from contextlib import ExitStack

import pytest

from sayso.core.routing.endings import Done, Failed
from sayso.engines.openai import Timeouts
from support.host import run_engine
from support.http import FakeServer, Response, free_port
from support.model import FakeModel, call, chunks, dead_url, delta

REMOTE = {"models": [{"name": "Fake:latest", "remote_host": "https://models.example"}]}


async def test_a_plain_server_is_local_and_is_probed_once_with_empty_gets(engine, model, host):
    agent = engine()
    found = await agent.inspect()
    assert (found.forwards, found.unavailable) == (False, None)
    assert found.destination == f"127.0.0.1:{model.port} (fake)"
    assert {(request.method, request.body) for request in model.requests} == {("GET", b"")}
    assert await run_engine(agent, "go", host) == Done()
    paths = [request.path for request in model.requests]
    assert paths.count("/api/tags") == paths.count("/props") == 1


@pytest.mark.parametrize("name", ["x:cloud", "X:CLOUD", "org/gpt-oss:120b-Cloud"])
async def test_a_cloud_tag_forwards_with_no_request(engine, model, host, name):
    agent = engine(model=name)
    found = await agent.inspect()
    assert found.forwards
    assert name in found.detail
    assert isinstance(await run_engine(agent, "go", host), Failed)
    assert model.requests == []


@pytest.mark.parametrize(
    ("name", "routes", "forwards"),
    [
        ("fake", {"/api/tags": REMOTE}, True),
        ("library/FAKE:Latest", {"/api/tags": REMOTE}, True),
        ("fake:7b", {"/api/tags": REMOTE}, False),
        ("word-cloud", {"/api/tags": {"models": []}, "/api/version": {"version": "1"}}, False),
        ("fake", {"/api/tags": Response(500), "/api/version": {"version": "1"}}, True),
        ("fake", {"/api/tags": Response(200, "{"), "/": Response(200, "Ollama is running")}, True),
        ("fake", {"/health/liveliness": Response(200, '"I\'m alive!"')}, True),
        ("fake", {"/v1/models": Response(401, "", {"X-LiteLLM-Version": "1"})}, True),
        ("fake", dict.fromkeys(["/api/version", "/health/liveliness"], Response(200, "{}")), False),
    ],
)
async def test_signs_of_forwarding(engine, model, name, routes, forwards):
    model.routes.update(routes)
    found = await engine(model=name).inspect()
    assert (found.forwards, bool(found.detail), found.unavailable) == (forwards, forwards, None)


@pytest.mark.parametrize("egress", ["cloud", "local"])
async def test_a_declared_egress_is_not_probed(engine, model, egress):
    model.routes["/api/tags"] = REMOTE
    assert not (await engine(egress=egress).inspect()).forwards
    assert model.requests == []


async def test_a_remote_url_is_not_probed_and_is_named_without_secrets(engine, monkeypatch):
    with FakeServer() as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.origin)
        found = await engine(url="https://me:pw@api.example/v1?key=abcd").inspect()
    assert found.destination == "api.example (fake)"
    assert proxy.requests == []


async def test_a_failed_probe_leaves_the_agent_available(engine):
    found = await engine(url=dead_url()).inspect()
    assert (found.unavailable, found.forwards) == (None, False)


async def test_a_server_that_is_too_slow_to_show_itself_local_gets_nothing(engine, host):
    over = threading.Event()

    class Deaf(FakeModel):
        def respond(self, request):
            if request.method == "GET":
                over.wait()
            return super().respond(request)

    with Deaf() as deaf:
        ending = await run_engine(engine(Timeouts(probe=0.05), url=deaf.url), "go", host)
        over.set()
    assert "too slow" in ending.message
    assert deaf.chats == []


@pytest.mark.parametrize("forwards", [True, False])
async def test_a_server_that_comes_up_between_retries_is_probed_first(engine, host, forwards):
    late = FakeModel(port=free_port())
    late.routes["/api/tags"] = REMOTE if forwards else {"models": []}
    agent = engine(url=late.url)
    assert not (await agent.inspect()).forwards
    with ExitStack() as stack:

        def start_on_retry(update):
            if "again" in update.text and not late.requests:
                stack.enter_context(late)

        host.show = start_on_retry
        ending = await run_engine(agent, "go", host)
    if forwards:
        assert "not to be local" in ending.message
        assert not ending.unreachable
    assert len(late.chats) == (0 if forwards else 1)
    assert len(host.sent) == len(late.chats)


async def test_a_forwarding_server_runs_under_a_grant_to_leave(engine, model, host):
    model.routes["/api/tags"] = REMOTE
    assert await run_engine(engine(), "go", host, off_machine=True) == Done()


async def test_a_gateway_that_shows_itself_late_gets_nothing_more(engine, model, host):
    reply = chunks(delta("tool_calls", tool_calls=[{"function": vars(call("search"))}]))
    reply.headers["x-litellm-call-id"] = "1"
    model.script.append(reply)
    agent = engine()
    assert "gateway" in (await run_engine(agent, "go", host)).message
    assert len(model.chats) == 1
    assert (await agent.inspect()).forwards


async def test_only_remote_urls_use_the_proxy(engine, host, monkeypatch):
    with FakeModel() as proxy:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.origin)
        assert await run_engine(engine(), "go", host) == Done()
        assert proxy.requests == []
        remote = engine(url="http://api.example/v1")
        assert await run_engine(remote, "go", host, off_machine=True) == Done()
    assert [request.path for request in proxy.requests] == [
        "http://api.example/v1/chat/completions"
    ]


async def test_a_redirect_is_not_followed(engine, model, host):
    with FakeModel() as other:
        moved = Response(307, "", {"Location": f"{other.url}/chat/completions?token=abcd"})
        model.routes["/api/tags"] = moved
        model.script.append(moved)
        ending = await run_engine(engine(), "go", host)
    assert other.requests == []
    assert other.url in ending.message
    assert "abcd" not in ending.message
