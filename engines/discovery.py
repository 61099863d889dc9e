"""Looking on this machine's loopback ports for a model that is local and can call tools.

A server is known by its answers and not by its port, since anything may listen on 8080. The
requests carry no prompt and no key.
"""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Final, TypeAlias
from urllib.parse import urlsplit

import anyio
import httpx2
from msgspec import Struct
from msgspec.structs import replace

from ..config import OpenAIAgent
from ..core.text import one_line
from ..events import SaysoError
from ..events.policy import is_loopback
from .openai.locality import Locality
from .openai.probes import ListedModel, LlamaProps, ModelList, OllamaDetails, OllamaModels, decode
from .openai.server import ModelServer, Timeouts

_VARIABLE: Final = "SAYSO_DISCOVER"
USUAL_PORTS: Final = (11434, 9931, 8080, 1234)
"""The ports of Ollama, llama.cpp (two) and LM Studio, in the order of preference."""

ServerPlace: TypeAlias = int | str
"""A port of 127.0.0.1, or a URL on this machine."""

_TIMEOUTS: Final = Timeouts(probe=2)
_DEADLINE_S: Final = 10


class Found(Struct, frozen=True):
    product: str
    agent: OpenAIAgent

    def __str__(self) -> str:
        name = one_line(PurePath(self.agent.model).name)
        return f"{name} from {self.product} at {self.agent.url}"


def places_to_try() -> tuple[ServerPlace, ...]:
    """Where to look for a server: the ports in SAYSO_DISCOVER, or OLLAMA_HOST and the usual."""
    if (given := os.environ.get(_VARIABLE)) is None:
        return (*_ollama_host(), *USUAL_PORTS)
    words = given.replace(",", " ").split()
    if not all(word.isdecimal() and len(word) < 6 and int(word) < 2**16 for word in words):
        raise SaysoError(f"{_VARIABLE} must be 0, or a list of ports such as 11434,8080.")
    return tuple(filter(None, map(int, words)))


def _ollama_host() -> list[str]:
    """OLLAMA_HOST as a URL, read as Ollama reads it, unless it is off this machine."""
    if not (given := os.environ.get("OLLAMA_HOST", "").strip(" \"'")):
        return []
    has_scheme = "://" in given
    try:
        url = urlsplit(given if has_scheme else f"http://{given}")
        host, port = url.hostname or "127.0.0.1", url.port
    except ValueError:
        return []
    if url.scheme not in ("http", "https") or not is_loopback(host):
        return []
    port = port or ({"http": 80, "https": 443}[url.scheme] if has_scheme else USUAL_PORTS[0])
    host = f"[{host}]" if ":" in host else host
    return [f"{url.scheme}://{host}:{port}{url.path.rstrip('/')}"]


async def discover(places: Sequence[ServerPlace]) -> Found | None:
    """The first local model with tools that is served at one of these places."""
    return next(filter(None, await asyncio.gather(*map(_search, places))), None)


async def _search(place: ServerPlace) -> Found | None:
    origin = f"http://127.0.0.1:{place}" if isinstance(place, int) else place

    def server(model: str) -> ModelServer:
        return ModelServer(OpenAIAgent(url=f"{origin}/v1", model=model), _TIMEOUTS)

    with anyio.move_on_after(_DEADLINE_S), suppress(httpx2.HTTPError, SaysoError):
        async with server("").client() as client:
            client.base_url, client.timeout = origin, _TIMEOUTS.probe
            product, models = await _models(client)
            for model in models:
                # Locality comes first: Ollama passes on even a question about a cloud model.
                candidate = server(model)
                if "embed" in model.lower():
                    continue
                if (await Locality(candidate).inspect(client)).forwards:
                    continue
                if product != "Ollama" or await _ollama_has_tools(client, model):
                    return Found(product, candidate.agent)
    return None


async def _models(client: httpx2.AsyncClient) -> tuple[str, list[str]]:
    """Which server this is, and those of its models that may have tools, the best first."""
    # llama.cpp imitates Ollama's list, so it has to be recognised first.
    if (props := decode(await client.get("/props"), LlamaProps)) and props != LlamaProps():
        listed = decode(await client.get("/v1/models"), ModelList) or ModelList([])
        has_tools = props.chat_template_caps.supports_tools
        if props.role == "router":
            return "llama.cpp", await _routed(client, listed.data)
        return "llama.cpp", [model.id for model in listed.data if has_tools]
    if tags := decode(await client.get("/api/tags"), OllamaModels):
        return "Ollama", [model.name for model in tags.models or () if model.name]
    listed = decode(await client.get("/api/v0/models"), ModelList)
    return "LM Studio", [
        model.id
        for model in sorted(listed.data if listed else (), key=lambda m: m.state != "loaded")
        if model.type in ("llm", "vlm") and "tool_use" in model.capabilities
    ]


async def _routed(client: httpx2.AsyncClient, models: list[ListedModel]) -> list[str]:
    """The models of a llama.cpp router that may have tools. None is loaded just to find out."""
    ready: list[str] = []
    for model in (model for model in models if model.status.value == "loaded"):
        answer = await client.get("/props", params={"model": model.id, "autoload": "false"})
        if (decode(answer, LlamaProps) or LlamaProps()).chat_template_caps.supports_tools:
            ready.append(model.id)
    return ready + [model.id for model in models if model.status.value != "loaded"]


async def _ollama_has_tools(client: httpx2.AsyncClient, model: str) -> bool:
    shown = decode(await client.post("/api/show", json={"model": model}), OllamaDetails)
    return shown is not None and {"completion", "tools"} <= set(shown.capabilities)


async def local_models(agent: OpenAIAgent) -> list[str]:
    """The models on an agent's server that show no sign of leaving the machine, declared or not."""
    found: list[str] = []
    with anyio.move_on_after(_TIMEOUTS.probe), suppress(httpx2.HTTPError, SaysoError):
        server = ModelServer(agent, _TIMEOUTS)
        async with server.client() as client:
            listed = decode(await client.get(server.api("/models")), ModelList) or ModelList([])
            for model in (each.id for each in listed.data if "embed" not in each.id.lower()):
                locality = Locality(ModelServer(replace(agent, model=model), _TIMEOUTS))
                locality.in_doubt = True  # The user vouched for one model, and not for the others.
                if not (await locality.inspect(client)).forwards:
                    found.append(model)
    return found
