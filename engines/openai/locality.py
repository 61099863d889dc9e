"""Whether a server on this machine keeps what it is sent.

A loopback URL proves little: Ollama passes cloud models on, and so does a gateway. Probes look for
signs of that, and carry no prompt. A server that was down has shown nothing yet, so it is probed
again before it gets its first request.
"""

import asyncio
from typing import Final, TypeAlias, TypeVar

import anyio
import httpx2
import msgspec
from msgspec import Struct

from .server import ModelServer

_T = TypeVar("_T")
_Probed: TypeAlias = httpx2.Response | httpx2.HTTPError | None

_NOT_READY: Final = (502, 503, 504)
_GATEWAY: Final = "The server is a LiteLLM gateway, which passes requests on."


class ServerLocality(Struct, frozen=True):
    forwards: str = ""
    """Why it cannot count as local, if it cannot."""
    down: httpx2.ConnectError | None = None


class _OllamaModel(msgspec.Struct):
    name: str = ""
    model: str = ""
    remote_host: str | None = None


class _OllamaTags(msgspec.Struct):
    models: list[_OllamaModel] | None


class OllamaVersion(msgspec.Struct):
    version: str


class Locality:
    def __init__(self, server: ModelServer) -> None:
        self._server = server
        self._settled: ServerLocality | None = None
        self._answered_as_gateway = False
        self.in_doubt = server.agent.egress is None and server.agent.on_loopback
        """If not, the config has said all there is to know."""

    async def inspect(self, client: httpx2.AsyncClient) -> ServerLocality:
        self.forget()
        return await self.confirm(client)

    async def confirm(self, client: httpx2.AsyncClient) -> ServerLocality:
        """What the last inspection found, or a new one if that was not conclusive."""
        if not self.in_doubt:
            return ServerLocality()
        model = self._server.agent.model
        if _is_cloud_name(model):
            return ServerLocality(f"{model} is an Ollama cloud model, which runs off this machine.")
        if self._answered_as_gateway:
            return ServerLocality(_GATEWAY)
        if self._settled:
            return self._settled

        paths = ("/api/tags", "/api/version", "/", "/health/liveliness")
        urls = [*map(self._server.beside_api, paths), self._server.api("/models")]
        probed = await asyncio.gather(*(probe(self._server, client, url) for url in urls))
        down = next((answer for answer in probed if isinstance(answer, httpx2.ConnectError)), None)
        finding = ServerLocality(_sign(model, *probed), down)
        if all(isinstance(a, httpx2.Response) and a.status_code not in _NOT_READY for a in probed):
            self._settled = finding
        return finding

    def forget(self) -> None:
        """The server went away, and whatever takes its port next may be another."""
        self._settled = None

    def notice(self, response: httpx2.Response) -> None:
        """Some gateways show themselves only in their answer to a chat request."""
        self._answered_as_gateway |= _has_gateway_header(response)


async def probe(
    server: ModelServer, client: httpx2.AsyncClient, url: str, body: dict[str, str] | None = None
) -> _Probed:
    with anyio.move_on_after(server.timeouts.probe):
        try:
            return await (client.post(url, json=body) if body else client.get(url))
        except httpx2.HTTPError as error:
            return error
    return None


def _sign(
    model: str, tags: _Probed, version: _Probed, home: _Probed, alive: _Probed, models: _Probed
) -> str:
    if listed := decode(tags, _OllamaTags):
        for entry in listed.models or ():
            if entry.remote_host and full_name(model) in map(full_name, (entry.name, entry.model)):
                return f"Ollama passes {model} on to another host."
    elif decode(version, OllamaVersion) or _says(home, "ollama is running"):
        return f"The server is Ollama, but its model list cannot be read to see where {model} runs."
    # The words matter, since some servers answer 200 on every path.
    if _says(alive, "i'm alive") or any(map(_has_gateway_header, (tags, home, alive, models))):
        return _GATEWAY
    if None in (tags, version, home, alive, models):
        return f"The server is too slow to answer, so it is not known where {model} runs."
    return ""


def _is_cloud_name(model: str) -> bool:
    tag = full_name(model).rpartition(":")[2]
    return tag == "cloud" or tag.endswith("-cloud")


def full_name(model: str) -> str:
    name = model.strip().lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _has_gateway_header(answer: _Probed) -> bool:
    return isinstance(answer, httpx2.Response) and any(
        h.startswith("x-litellm-") for h in answer.headers
    )


def _says(answer: _Probed, words: str) -> bool:
    return (
        isinstance(answer, httpx2.Response) and answer.is_success and words in answer.text.lower()
    )


def decode(answer: _Probed, kind: type[_T]) -> _T | None:
    if not isinstance(answer, httpx2.Response) or not answer.is_success:
        return None
    try:
        return msgspec.json.decode(answer.content, type=kind)
    except ValueError:
        return None
