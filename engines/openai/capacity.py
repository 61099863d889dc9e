"""What a local server says of its model: the window that it really runs with, and its tools.

All are GETs with no body. Ollama's /api/show is left alone: it gives the window that the model
was trained with, not the one it is served with, and for some models it is passed to the cloud.
"""

import asyncio
from typing import Literal, TypeAlias

import httpx2
from msgspec import Struct, field

from .locality import decode, full_name, probe
from .server import Server

Product: TypeAlias = Literal["llama.cpp", "Ollama", "LM Studio"]


class Capacity(Struct, frozen=True):
    window: int | None = None
    product: Product | None = None
    drops_tools: bool = False
    """The model's template leaves out the tools, or the calls that were made to them."""
    loading: bool = False
    """llama.cpp says nothing until its model is loaded."""
    unloaded: bool = False
    """Ollama and LM Studio know the window only once a request has made them load the model."""


class _Generation(Struct):
    n_ctx: int = 0


class _Template(Struct):
    supports_tools: bool = True
    supports_tool_calls: bool = True


class _Props(Struct):
    default_generation_settings: _Generation | None = None
    chat_template_caps: _Template = field(default_factory=_Template)


class _Running(Struct):
    name: str = ""
    context_length: int | None = None


class _Ollama(Struct):
    models: list[_Running] | None


class _Listed(Struct):
    id: str = ""
    loaded_context_length: int | None = None


class _Studio(Struct):
    data: list[_Listed]


async def find_capacity(server: Server, client: httpx2.AsyncClient) -> Capacity:
    urls = map(server.beside_api, ("/props", "/api/ps", "/api/v0/models"))
    props, running, listed = await asyncio.gather(*(probe(server, client, url) for url in urls))
    model = server.agent.model
    if isinstance(props, httpx2.Response) and props.status_code == 503:
        return Capacity(loading="loading model" in props.text.lower())
    llama = decode(props, _Props) or _Props()
    generation, template = llama.default_generation_settings, llama.chat_template_caps
    windows: list[int | None] = [generation.n_ctx] if generation else []
    if ollama := decode(running, _Ollama):
        named = (m for m in ollama.models or () if full_name(m.name) == full_name(model))
        windows += (m.context_length for m in named)
    if studio := decode(listed, _Studio):
        windows += (m.loaded_context_length for m in studio.data if m.id == model)
    window = next((size for size in windows if size and size > 0), None)
    return Capacity(
        window,
        "llama.cpp" if llama != _Props() else None,
        drops_tools=not (template.supports_tools and template.supports_tool_calls),
        unloaded=window is None and bool(ollama or studio),
    )
