"""Whether a local model has the room and the speed for coding. No model is loaded to find out."""

import sys
from dataclasses import dataclass
from typing import Final

import anyio
import httpx2

from ...config import AgentSettings, EmbeddedAgent, OpenAIAgent
from ...engines.openai import ollama
from ...engines.openai.capacity import CODING_WINDOW, Product, find_capacity, window_to_ask
from ...engines.openai.locality import probe
from ...engines.openai.server import Server, Timeouts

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


@dataclass(frozen=True, slots=True)
class Fitness:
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
            server = Server(agent, _TIMEOUTS)
            async with server.client() as client:
                return await _served(name, server, client)
        case _:
            return Fitness()


async def _served(name: str, server: Server, client: httpx2.AsyncClient) -> Fitness:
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


async def _has_own_api(server: Server, client: httpx2.AsyncClient) -> bool:
    """Ollama refuses a GET there by its method, and a proxy that lacks the path by its path."""
    answer = await probe(server, client, server.beside_api(ollama.PATH))
    return isinstance(answer, httpx2.Response) and answer.status_code == 405


async def _lacks_gpu() -> bool:
    """In a child, since the library writes to stderr and starts the GPU's driver."""
    with anyio.move_on_after(_TIMEOUTS.probe):
        listed = await anyio.run_process([sys.executable, "-Pc", _LIST_DEVICES], check=False)
        return listed.returncode == 0 and b"GPU" not in listed.stdout
    return False
