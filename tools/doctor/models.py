"""Whether a local model is served, and has the room and the speed for coding. None is loaded."""

import sys
from typing import Final

import anyio
import httpx2
import msgspec

from ...config import AgentSettings, EmbeddedAgent, OpenAIAgent
from ...core.text import one_line
from ...engines.openai import ollama
from ...engines.openai.errors import tls_step
from ...engines.openai.locality import probe
from ...engines.openai.server import ModelServer, Timeouts
from ...engines.openai.window import CODING_WINDOW, Product, find_capacity, window_to_ask
from ...events import SaysoError

_TIMEOUTS: Final = Timeouts(probe=5)
_SMALLEST_USEFUL: Final = 8_192
_LIST_DEVICES: Final = (
    "import xllamacpp; print([d['type'].name for d in xllamacpp.get_device_info()])"
)

_ENLARGE: Final[dict[Product | None, str]] = {
    "llama.cpp": "Start llama-server with `--ctx-size {0}`",
    "Ollama": "Start Ollama with OLLAMA_CONTEXT_LENGTH={0}",
    "LM Studio": "Load the model in LM Studio with a context length of {0}",
}
_OLLAMA_ON_CPU: Final = (
    "Ollama runs it on the CPU. For GPU speed, install the GPU's driver and a build of Ollama for "
    "it, then see that `ollama ps` says GPU."
)
_EMBEDDED_ON_CPU: Final = (
    "It runs on the CPU. For GPU speed, use Ollama or llama-server, or install xllamacpp's CUDA, "
    "ROCm or Vulkan wheel from https://github.com/xorbitsai/xllamacpp, as PyPI has none for Linux."
)


class ModelProblem(msgspec.Struct, frozen=True):
    problem: str
    fix: str
    fatal: bool = True
    """If not, a real request may still work."""
    outage: bool = False
    """A turn would fall back to the escalation agent."""


class _ServedModel(msgspec.Struct):
    id: str


class _ServedModels(msgspec.Struct):
    data: list[_ServedModel] | None


async def find_trouble(name: str, agent: OpenAIAgent) -> ModelProblem | None:
    """Only for an agent that was found to be local."""
    server = ModelServer(agent, Timeouts())
    start = f"Start the server, or correct `url` under [agents.{name}]."
    try:
        with anyio.fail_after(_TIMEOUTS.probe):
            async with server.client() as client:
                return await _look_for_model(name, server, client)
    except SaysoError as error:
        return ModelProblem("Its settings cannot be used.", str(error))
    except httpx2.ConnectError as error:
        if step := tls_step(str(error)):
            problem = f"Cannot connect to {server.host}: {server.quote(str(error))}."
            return ModelProblem(problem, f"{step}.", outage=True)
        return ModelProblem(f"Nothing answers at {server.host}.", start, outage=True)
    except (httpx2.HTTPError, TimeoutError):
        return ModelProblem(f"{server.host} did not list its models.", start, fatal=False)


async def _look_for_model(
    name: str, server: ModelServer, client: httpx2.AsyncClient
) -> ModelProblem | None:
    model, table = server.agent.model, f"[agents.{name}]"
    response = await client.get(server.api("/models"))
    if response.status_code in (401, 403):
        fix = f"Put its key in a variable, and name that in `api_key_env` under {table}."
        return ModelProblem(f"The server refuses sayso (HTTP {response.status_code}).", fix)
    try:
        listed = [
            m.id for m in msgspec.json.decode(response.content, type=_ServedModels).data or ()
        ]
    except ValueError:
        problem = f"The server answers, but with no list of models (HTTP {response.status_code})."
        fix = f"Wait if it is loading, or check `url` under {table}, which often ends in /v1."
        return ModelProblem(problem, fix, fatal=False)

    if {model.lower(), f"{model.lower()}:latest"} & set(map(str.lower, listed)):
        return None
    if len(listed) == 1 and await _says(client, server.beside_api("/props"), "total_slots"):
        return None  # llama.cpp serves its one model under any name.
    problem = f"The server does not list {model}. It has: {one_line(', '.join(listed)) or 'none'}."
    choose = f"`model` under {table} to one that it has."
    if await _says(client, server.beside_api("/"), "Ollama is running"):
        return ModelProblem(problem, f"Run `ollama pull {model}`, or set {choose}")
    return ModelProblem(problem, f"Set {choose}", fatal=False)


async def _says(client: httpx2.AsyncClient, url: str, words: str) -> bool:
    response = await client.get(url)
    return response.is_success and words in response.text


class Fitness(msgspec.Struct, frozen=True):
    window: int | None = None
    details: tuple[str, ...] = ()
    fix: str = ""


async def fitness_of(name: str, agent: AgentSettings) -> Fitness:
    """Only for an agent that was found to be local."""
    match agent:
        case EmbeddedAgent(context_tokens=window):
            notes = [_EMBEDDED_ON_CPU] if await _lacks_gpu() else []
            return _judge(name, window, window, "", notes)
        case OpenAIAgent():
            server = ModelServer(agent, _TIMEOUTS)
            async with server.client() as client:
                return await _served(name, server, client)
        case _:
            return Fitness()


async def _served(name: str, server: ModelServer, client: httpx2.AsyncClient) -> Fitness:
    found, setting = await find_capacity(server, client, load=False), server.agent.context_tokens
    window, enlarge = found.window, _ENLARGE.get(found.product, "")
    notes = [_OLLAMA_ON_CPU] if found.on_cpu else []
    if found.product == "Ollama" and await _has_own_api(server, client):
        window = await window_to_ask(server, client, found)
        enlarge = "Choose a model that was trained for {0} tokens"
        loaded = f" It is loaded with {found.window:,} now." if found.window else ""
        notes.insert(0, f"sayso asks Ollama for that window.{loaded}")
    if window:
        return _judge(name, min(window, setting or window), setting, enlarge, notes)
    why = "the model is not loaded" if found.product else "the server does not say"
    if setting:
        return _judge(name, setting, setting, "", [f"That is not confirmed, as {why}.", *notes])
    return Fitness(details=(f"Window: not known, as {why}.", *notes))


def _judge(name: str, window: int, setting: int | None, enlarge: str, notes: list[str]) -> Fitness:
    said, fix = f"Window: {window:,} tokens", ""
    key = f"`context_tokens` under [agents.{name}]"
    if setting and window < setting:
        said += f", which is less than its context_tokens of {setting:,}"
        fix = f"{enlarge.format(setting)}, or lower {key}."
    elif window < _SMALLEST_USEFUL:
        said += ", which is too small for most coding"
        raise_it = f"Raise {key} to {CODING_WINDOW}."
        fix = raise_it if window == setting else f"{enlarge.format(CODING_WINDOW)}."
    return Fitness(window, (f"{said}.", *notes), fix)


async def _has_own_api(server: ModelServer, client: httpx2.AsyncClient) -> bool:
    """Ollama refuses a GET there by its method, and a proxy that lacks the path by its path."""
    answer = await probe(server, client, server.beside_api(ollama.PATH))
    return isinstance(answer, httpx2.Response) and answer.status_code == 405


async def _lacks_gpu() -> bool:
    """In a child, since the library writes to stderr and starts the GPU's driver."""
    with anyio.move_on_after(_TIMEOUTS.probe):
        listed = await anyio.run_process([sys.executable, "-Pc", _LIST_DEVICES], check=False)
        return listed.returncode == 0 and b"GPU" not in listed.stdout
    return False
