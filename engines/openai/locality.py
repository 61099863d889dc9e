"""Whether a server on this machine keeps what it is sent.

A loopback URL proves little: Ollama passes cloud models on, and so does a gateway. Probes look for
signs of that, and carry no prompt. A server that was down has shown nothing yet, so it is probed
again before it gets its first request.
"""

import asyncio
from typing import Final

import httpx2
from msgspec import Struct

from .probes import OllamaModels, OllamaVersion, Probed, decode, probe
from .server import ModelServer

_NOT_READY: Final = (502, 503, 504)
_GATEWAY: Final = "The server is a LiteLLM gateway, which passes requests on."


class ServerLocality(Struct, frozen=True):
    """What the probes of a loopback server found."""

    forwards: str = ""
    """Why the server cannot count as local, or "" if it can."""
    down: httpx2.ConnectError | None = None


class Locality:
    """Finds out whether a loopback server passes requests on, and remembers the answer."""

    def __init__(self, server: ModelServer) -> None:
        self._server = server
        self._settled: ServerLocality | None = None
        self._answered_as_gateway = False
        self.in_doubt = server.agent.egress is None and server.agent.on_loopback
        """Whether probes are needed, as the config does not say where the agent runs."""

    async def inspect(self, client: httpx2.AsyncClient) -> ServerLocality:
        self.forget()
        return await self.confirm(client)

    async def confirm(self, client: httpx2.AsyncClient) -> ServerLocality:
        """The last finding on the server's locality, or a new one if that was not conclusive."""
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
        """Drop the last finding: the server went away, and another may take its port."""
        self._settled = None

    def notice(self, response: httpx2.Response) -> None:
        """Look for a gateway's headers in a chat response, where alone some show themselves."""
        self._answered_as_gateway |= _has_gateway_header(response)


def _sign(
    model: str, tags: Probed, version: Probed, home: Probed, alive: Probed, models: Probed
) -> str:
    if listed := decode(tags, OllamaModels):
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
    """An Ollama model's name in one spelling: lower case, with a tag and no default registry."""
    name = model.strip().lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _has_gateway_header(answer: Probed) -> bool:
    return isinstance(answer, httpx2.Response) and any(
        h.startswith("x-litellm-") for h in answer.headers
    )


def _says(answer: Probed, words: str) -> bool:
    return (
        isinstance(answer, httpx2.Response) and answer.is_success and words in answer.text.lower()
    )
