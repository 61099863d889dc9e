"""Asking a local server about itself, with no prompt, and the shapes of its answers."""

from typing import TypeAlias, TypeVar

import anyio
import httpx2
import msgspec
from msgspec import Struct

from .server import ModelServer

_T = TypeVar("_T")
Probed: TypeAlias = httpx2.Response | httpx2.HTTPError | None
"""The outcome of a probe: an answer, an error, or None if it took too long."""


async def probe(
    server: ModelServer, client: httpx2.AsyncClient, url: str, body: dict[str, str] | None = None
) -> Probed:
    with anyio.move_on_after(server.timeouts.probe):
        try:
            return await (client.post(url, json=body) if body else client.get(url))
        except httpx2.HTTPError as error:
            return error
    return None


def decode(answer: Probed, kind: type[_T]) -> _T | None:
    """A probe's answer as this type, or None if the probe failed or has another shape."""
    if not isinstance(answer, httpx2.Response) or not answer.is_success:
        return None
    try:
        return msgspec.json.decode(answer.content, type=kind)
    except ValueError:
        return None


class _Generation(Struct, frozen=True):
    n_ctx: int = 0


class _TemplateCaps(Struct, frozen=True):
    supports_tools: bool | None = None
    supports_tool_calls: bool | None = None


class LlamaProps(Struct, frozen=True):
    """llama.cpp's answer at /props."""

    role: str = ""
    default_generation_settings: _Generation | None = None
    modalities: dict[str, object] = {}
    chat_template_caps: _TemplateCaps = _TemplateCaps()


class OllamaModel(Struct):
    name: str = ""
    model: str = ""
    remote_host: str | None = None
    context_length: int | None = None
    size_vram: int | None = None


class OllamaModels(Struct):
    """Ollama's installed models at /api/tags, or its loaded ones at /api/ps."""

    models: list[OllamaModel] | None


class OllamaDetails(Struct):
    """Ollama's answer about one model at /api/show."""

    capabilities: list[str] = []
    parameters: str = ""
    model_info: dict[str, object] = {}


class OllamaVersion(Struct):
    version: str


class _LoadStatus(Struct, frozen=True):
    value: str = ""


class ListedModel(Struct):
    id: str
    type: str = ""
    state: str = ""
    status: _LoadStatus = _LoadStatus()
    capabilities: list[str] = []
    loaded_context_length: int | None = None


class ModelList(Struct):
    """Any server's models at /v1/models, or LM Studio's with more fields at /api/v0/models."""

    data: list[ListedModel]
