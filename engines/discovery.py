"""Looking on this machine's loopback ports for a model that is local and can call tools.

A server is known by its answers and not by its port, since anything may listen on 8080. The
requests carry no prompt and no key.
"""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Final

import anyio
import httpx2
from msgspec import Struct

from ..config import OpenAIAgent
from ..core.text import one_line
from ..events import SaysoError
from .openai.locality import Locality, decode
from .openai.server import Server, Timeouts

VARIABLE: Final = "SAYSO_DISCOVER"
USUAL_PORTS: Final = (11434, 8080, 1234)
"""Ollama's, llama.cpp's and LM Studio's, in the order of preference."""

_TIMEOUTS: Final = Timeouts(probe=2)
_DEADLINE_S: Final = 10


@dataclass(frozen=True, slots=True)
class Found:
    product: str
    agent: OpenAIAgent

    def __str__(self) -> str:
        return (
            f"{one_line(PurePath(self.agent.model).name)} from {self.product} at {self.agent.url}"
        )


def ports_to_try() -> tuple[int, ...]:
    """The usual ports, unless the variable lists others. Empty or 0, it lists none."""
    if (given := os.environ.get(VARIABLE)) is None:
        return USUAL_PORTS
    words = given.replace(",", " ").split()
    if not all(word.isdecimal() and len(word) < 6 and int(word) < 2**16 for word in words):
        raise SaysoError(f"{VARIABLE} must be 0, or a list of ports such as 11434,8080.")
    return tuple(filter(None, map(int, words)))


async def discover(ports: Sequence[int]) -> Found | None:
    return next(filter(None, await asyncio.gather(*map(_search, ports))), None)


async def _search(port: int) -> Found | None:
    origin = f"http://127.0.0.1:{port}"

    def server(model: str) -> Server:
        return Server(OpenAIAgent(url=f"{origin}/v1", model=model), _TIMEOUTS)

    with anyio.move_on_after(_DEADLINE_S):
        async with server("").client() as client:
            client.base_url, client.timeout = origin, _TIMEOUTS.probe
            try:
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
            except httpx2.HTTPError:
                return None
    return None


class _Tag(Struct):
    name: str


class _Tags(Struct):
    models: list[_Tag]


class _Shown(Struct):
    capabilities: list[str] = []


class _Props(Struct):
    chat_template_caps: dict[str, object]


class _Model(Struct):
    id: str
    type: str = ""
    state: str = ""
    capabilities: list[str] = []


class _Models(Struct):
    data: list[_Model]


async def _models(client: httpx2.AsyncClient) -> tuple[str, list[str]]:
    """Which server this is, and those of its models that may have tools, the best first."""
    # llama.cpp imitates Ollama's list, so it has to be recognised first.
    if props := decode(await client.get("/props"), _Props):
        listed = decode(await client.get("/v1/models"), _Models)
        has_tools = props.chat_template_caps.get("supports_tools") is True
        return "llama.cpp", [model.id for model in listed.data] if listed and has_tools else []
    if tags := decode(await client.get("/api/tags"), _Tags):
        return "Ollama", [model.name for model in tags.models]
    listed = decode(await client.get("/api/v0/models"), _Models)
    return "LM Studio", [
        model.id
        for model in sorted(listed.data if listed else (), key=lambda m: m.state != "loaded")
        if model.type in ("llm", "vlm") and "tool_use" in model.capabilities
    ]


async def _ollama_has_tools(client: httpx2.AsyncClient, model: str) -> bool:
    shown = decode(await client.post("/api/show", json={"model": model}), _Shown)
    return shown is not None and {"completion", "tools"} <= set(shown.capabilities)
