"""Whether a local server answers, and has its agent's model."""

from dataclasses import dataclass
from typing import Final

import anyio
import httpx2
import msgspec

from ...config import OpenAIAgent
from ...core.text import one_line
from ...engines.openai.errors import tls_step
from ...engines.openai.server import Server, Timeouts
from ...events import SaysoError

_TIMEOUT_S: Final = 5


@dataclass(frozen=True, slots=True)
class Trouble:
    problem: str
    fix: str
    fatal: bool = True
    """If not, a real request may still work."""
    outage: bool = False
    """A turn would fall back to the escalation agent."""


class _Model(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: list[_Model] | None


async def probe(name: str, agent: OpenAIAgent) -> Trouble | None:
    """Only for an agent that was found to be local."""
    server = Server(agent, Timeouts())
    start = f"Start the server, or correct `url` under [agents.{name}]."
    try:
        with anyio.fail_after(_TIMEOUT_S):
            async with server.client() as client:
                return await _look_for_model(name, server, client)
    except SaysoError as error:
        return Trouble("Its settings cannot be used.", str(error))
    except httpx2.ConnectError as error:
        if step := tls_step(str(error)):
            problem = f"Cannot connect to {server.host}: {server.quote(str(error))}."
            return Trouble(problem, f"{step}.", outage=True)
        return Trouble(f"Nothing answers at {server.host}.", start, outage=True)
    except (httpx2.HTTPError, TimeoutError):
        return Trouble(f"{server.host} did not list its models.", start, fatal=False)


async def _look_for_model(name: str, server: Server, client: httpx2.AsyncClient) -> Trouble | None:
    model, table = server.agent.model, f"[agents.{name}]"
    response = await client.get(server.api("/models"))
    if response.status_code in (401, 403):
        fix = f"Put its key in a variable, and name that in `api_key_env` under {table}."
        return Trouble(f"The server refuses sayso (HTTP {response.status_code}).", fix)
    try:
        listed = [m.id for m in msgspec.json.decode(response.content, type=_Models).data or ()]
    except ValueError:
        problem = f"The server answers, but with no list of models (HTTP {response.status_code})."
        fix = f"Wait if it is loading, or check `url` under {table}, which often ends in /v1."
        return Trouble(problem, fix, fatal=False)

    if {model.lower(), f"{model.lower()}:latest"} & set(map(str.lower, listed)):
        return None
    if len(listed) == 1 and await _says(client, server.beside_api("/props"), "total_slots"):
        return None  # llama.cpp serves its one model under any name.
    problem = f"The server does not list {model}. It has: {one_line(', '.join(listed)) or 'none'}."
    choose = f"`model` under {table} to one that it has."
    if await _says(client, server.beside_api("/"), "Ollama is running"):
        return Trouble(problem, f"Run `ollama pull {model}`, or set {choose}")
    return Trouble(problem, f"Set {choose}", fatal=False)


async def _says(client: httpx2.AsyncClient, url: str, words: str) -> bool:
    response = await client.get(url)
    return response.is_success and words in response.text
