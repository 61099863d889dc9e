import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.engines.discovery import USUAL_PORTS, discover, places_to_try
from sayso.session.config import find_config
from support.http import Response
from support.model import FakeModel
from support.session import live, of, send, stored, turn

TOOLS = ["completion", "tools"]


class Ollama(FakeModel):
    def __init__(self, models, remote=()):
        super().__init__()
        self.models, self.shown = models, []
        hosts = dict.fromkeys(remote, "https://far.example")
        tags = [{"name": name, "remote_host": hosts.get(name)} for name in models]
        self.routes["/api/tags"] = {"models": tags}

    def respond(self, request):
        if request.path != "/api/show":
            return super().respond(request)
        self.shown.append(name := request.json()["model"])
        return Response(200, {"capabilities": self.models[name]})


def be_llama_cpp(server, model="coder.gguf", tools=True):
    server.routes["/props"] = {"chat_template_caps": {"supports_tools": tools}}
    server.routes["/v1/models"] = {"data": [{"id": model}]}


async def test_of_ollamas_models_it_picks_a_local_one_with_tools():
    models = {
        "big:120b-Cloud": TOOLS,
        "ordinary:latest": TOOLS,
        "vectors:latest": ["embedding", "tools"],
        "chatty:latest": ["completion"],
        "coder:4b": TOOLS,
    }
    with Ollama(models, remote=["ordinary:latest"]) as ollama:
        found = await discover([ollama.port])
    assert (found.product, found.agent.model) == ("Ollama", "coder:4b")
    assert found.agent.egress is None  # So each turn looks again for signs of forwarding.
    assert ollama.shown == ["vectors:latest", "chatty:latest", "coder:4b"]
    assert ollama.chats == []


async def test_of_lm_studios_models_it_prefers_a_loaded_one(model):
    tools = {"capabilities": ["tool_use"]}
    model.routes["/api/v0/models"] = {
        "data": [
            {"id": "idle", "type": "llm", "state": "not-loaded", **tools},
            {"id": "vectors", "type": "embeddings", "state": "loaded", **tools},
            {"id": "chatty", "type": "llm", "state": "loaded"},
            {"id": "ready", "type": "vlm", "state": "loaded", **tools},
        ]
    }
    found = await discover([model.port])
    assert (found.product, found.agent.model) == ("LM Studio", "ready")


@pytest.mark.parametrize(
    "routes",
    [
        {"/props": {"chat_template_caps": {"supports_tools": False}}},
        {"/v1/models": {"data": [{"id": "Qwen3-Embedding.gguf"}]}},
        {"/health/liveliness": Response(200, '"I\'m alive!"')},
        {"/props": Response(200, "<html>my web app</html>")},
        {"/props": Response(200, b"\xff\xfe")},
        {"/v1/models": {"data": None}},
    ],
    ids=["no tools", "embedding", "gateway", "web app", "binary", "odd list"],
)
async def test_an_unfit_server_is_passed_over_for_the_next(model, cloud, routes):
    be_llama_cpp(model)
    be_llama_cpp(cloud)
    assert (await discover([model.port, cloud.port])).agent.url == model.url
    model.routes |= routes
    assert (await discover([model.port, cloud.port])).agent.url == cloud.url


async def test_it_follows_neither_a_proxy_nor_a_redirect(model, cloud, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", cloud.origin)
    model.routes["/props"] = Response(307, "", {"Location": f"{cloud.origin}/props"})
    assert await discover([model.port]) is None
    assert model.requests
    assert cloud.requests == []


def test_the_variable_lists_the_ports(monkeypatch):
    for given, ports in {"": (), "0": (), "81, 82": (81, 82)}.items():
        monkeypatch.setenv("SAYSO_DISCOVER", given)
        assert places_to_try() == ports
    for given in ("far.example:80", "70000"):
        monkeypatch.setenv("SAYSO_DISCOVER", given)
        with pytest.raises(ev.SaysoError, match="list of ports"):
            places_to_try()
    monkeypatch.delenv("SAYSO_DISCOVER")
    monkeypatch.delenv("OLLAMA_HOST", raising=False)
    assert places_to_try() == USUAL_PORTS


async def test_a_configured_primary_stops_the_search(user, model, cloud, monkeypatch):
    monkeypatch.setenv("SAYSO_DISCOVER", str(cloud.port))
    user.configure(agents={"local": model.agent()})
    assert (await find_config(find_home(), user.project)).settings.agents["local"].url == model.url
    assert cloud.requests == []


async def test_a_server_that_starts_later_is_found_on_reload_and_resume(user, model, monkeypatch):
    monkeypatch.setenv("SAYSO_DISCOVER", str(model.port))
    async with live(user) as session:
        assert "sayso init --download" in (await turn(session)).end.message
        be_llama_cpp(model)
        assert (await send(session, ev.Reload())).ok
        assert (await turn(session)).end.outcome == "done"
    be_llama_cpp(model, "other.gguf")
    async with live(user, resume="last") as session:
        assert (await turn(session)).end.outcome == "done"

    assert [chat["model"] for chat in model.chats] == ["coder.gguf", "other.gguf"]
    warnings = "\n".join(warning.text for warning in of(stored(), ev.Warned))
    assert f"Using coder.gguf from llama.cpp at {model.url}" in warnings
    assert "Using other.gguf" in warnings


@pytest.mark.parametrize(
    ("given", "places"),
    [
        ("127.0.0.1:11500", ["http://127.0.0.1:11500"]),
        (":11500", ["http://127.0.0.1:11500"]),
        ("0.0.0.0", ["http://0.0.0.0:11434"]),
        ("https://localhost/ollama/", ["https://localhost:443/ollama"]),
        ("[::]:81", ["http://[::]:81"]),
        ("far.example:11434", []),
        ("localhost:port", []),
    ],
)
def test_ollama_host_is_tried_first_if_it_is_on_this_machine(monkeypatch, given, places):
    monkeypatch.setenv("OLLAMA_HOST", given)
    monkeypatch.setenv("SAYSO_DISCOVER", "0")
    assert places_to_try() == ()
    monkeypatch.delenv("SAYSO_DISCOVER")
    assert places_to_try() == (*places, *USUAL_PORTS)


async def test_a_server_at_the_unspecified_address_is_local():
    with Ollama({"coder:4b": TOOLS}) as ollama:
        found = await discover([f"http://0.0.0.0:{ollama.port}"])
    assert found.agent.looks_local


async def test_a_template_that_only_drops_past_calls_is_still_found(model):
    be_llama_cpp(model)
    model.routes["/props"]["chat_template_caps"]["supports_tool_calls"] = False
    assert (await discover([model.port])).agent.model == "coder.gguf"


@pytest.mark.parametrize(("tools", "picked"), [(True, "ready"), (False, "idle")])
async def test_of_a_routers_models_it_prefers_a_loaded_one_with_tools(model, tools, picked):
    states = {"idle": "unloaded", "ready": "loaded"}
    model.routes = {
        "/props": {"role": "router"},
        "/props?model=ready&autoload=false": {"chat_template_caps": {"supports_tools": tools}},
        "/v1/models": {"data": [{"id": k, "status": {"value": v}} for k, v in states.items()]},
    }
    assert (await discover([model.port])).agent.model == picked


async def test_a_server_elsewhere_that_is_declared_local_offers_no_model_that_forwards(user):
    models = dict.fromkeys(["fake", "other:7b", "huge:cloud", "ordinary:latest"], TOOLS)
    with Ollama(models, remote=["ordinary:latest"]) as ollama:
        ollama.routes["/v1/models"] = {"data": [{"id": name} for name in models]}
        # This spelling of the mock's address is not recognised as loopback.
        agent = ollama.agent(egress="local") | {"url": f"http://127.1:{ollama.port}/v1"}
        user.configure(agents={"local": agent})
        async with live(user) as session:
            choices = (await send(session, ev.Query("models"))).choices
    assert [name for name in choices if name in models] == ["fake", "other:7b"]
