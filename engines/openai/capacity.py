"""What a local server says of its model: the window that it really runs with, and its tools.

No probe carries a prompt. Only an agent that was found to be local gets any, since Ollama passes
on even a question about a cloud model.
"""

import asyncio
import re
from typing import Final, Literal, TypeAlias

import httpx2
from msgspec import Struct, field

from .locality import Version, decode, full_name, probe
from .server import Server

CODING_WINDOW: Final = 16_384

Product: TypeAlias = Literal["llama.cpp", "Ollama", "LM Studio"]


class Capacity(Struct, frozen=True):
    window: int | None = None
    """What the model is loaded with."""
    product: Product | None = None
    drops_tools: bool = False
    drops_calls: bool = False
    """Its template leaves the model's own past calls out of the prompt."""
    loading: bool = False
    """llama.cpp says nothing until its model is loaded."""
    provisional: bool = False
    """The next request may load the model, and only then is its window known."""
    on_cpu: bool = False
    is_blind: bool = False
    """It is known to take no images."""


class _Generation(Struct):
    n_ctx: int = 0


class _Template(Struct):
    supports_tools: bool = True
    supports_tool_calls: bool = True


class _Props(Struct):
    role: str = ""
    default_generation_settings: _Generation | None = None
    modalities: dict[str, object] = {}
    chat_template_caps: _Template = field(default_factory=_Template)


class _Running(Struct):
    name: str = ""
    context_length: int | None = None
    size_vram: int | None = None


class _Ollama(Struct):
    models: list[_Running] | None


class _Shown(Struct):
    parameters: str = ""
    model_info: dict[str, object] = {}


class _Listed(Struct):
    id: str = ""
    loaded_context_length: int | None = None


class _Studio(Struct):
    data: list[_Listed]


async def find_capacity(server: Server, client: httpx2.AsyncClient, *, load: bool) -> Capacity:
    """`load` lets llama.cpp's router start the model, which it must do to say anything of it."""
    urls = map(server.beside_api, ("/props", "/api/ps", "/api/version", "/api/v0/models"))
    props, ps, version, listed = await asyncio.gather(*(probe(server, client, u) for u in urls))
    model = server.agent.model
    if is_router := (decode(props, _Props) or _Props()).role == "router":
        query = {"model": model} if load else {"model": model, "autoload": "false"}
        url = httpx2.URL(server.beside_api("/props")).copy_merge_params(query)
        props = await probe(server, client, str(url))
    if isinstance(props, httpx2.Response) and props.status_code == 503:
        return Capacity(loading="loading model" in props.text.lower())
    if (llama := decode(props, _Props) or _Props()) != _Props() or is_router:
        return _of_llama(llama)
    if (ollama := decode(ps, _Ollama)) or decode(version, Version):
        running = (ollama and ollama.models) or ()
        ours = next((m for m in running if full_name(m.name) == full_name(model)), _Running())
        window = _positive(ours.context_length)
        return Capacity(window, "Ollama", provisional=True, on_cpu=ours.size_vram == 0)
    if studio := decode(listed, _Studio):
        loaded = next((m for m in studio.data if m.id == model), _Listed())
        window = _positive(loaded.loaded_context_length)
        return Capacity(window, "LM Studio", provisional=window is None)
    return Capacity()


async def window_to_ask(server: Server, client: httpx2.AsyncClient, ollama: Capacity) -> int:
    """The agent's setting, or else at least enough for coding, as far as the model was trained."""
    url, agent = server.beside_api("/api/show"), server.agent
    shown = decode(await probe(server, client, url, {"model": agent.model}), _Shown) or _Shown()
    own = re.findall(r"^num_ctx\s+(\d{1,9})$", shown.parameters, re.MULTILINE)
    wanted = agent.context_tokens or max(CODING_WINDOW, ollama.window or 0, *map(int, own))
    family = shown.model_info.get("general.architecture")
    return min(wanted, _positive(shown.model_info.get(f"{family}.context_length")) or wanted)


def _of_llama(props: _Props) -> Capacity:
    window = _positive((props.default_generation_settings or _Generation()).n_ctx)
    template = props.chat_template_caps
    drops = not template.supports_tools, not template.supports_tool_calls
    is_blind = props.modalities.get("vision") is False
    return Capacity(window, "llama.cpp", *drops, provisional=window is None, is_blind=is_blind)


def _positive(size: object) -> int | None:
    return size if isinstance(size, int) and size > 0 else None
