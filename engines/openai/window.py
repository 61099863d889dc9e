"""A local server's window and tools: what it says of them, and fitting requests to them.

No probe carries a prompt. Only an agent that was found to be local gets any, since Ollama passes
on even a question about a cloud model.
"""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Final, Literal, TypeAlias

import httpx2
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...agent.context_window import tokens_in
from ...agent.host import ChatHost
from ...agent.messages import ChatMessage
from ...agent.transcript import ModelTranscript
from ...config.agents import OpenAIAgent
from ...core.handoff.brief import attachment_text, instructions_within, left_out, task_text
from ...core.routing.endings import Declined
from ...events import Compacted, Used, Warned
from ..mcp.servers import server_of
from .errors import MORE_ROOM, Trouble
from .locality import full_name
from .probes import (
    LlamaProps,
    ModelList,
    OllamaDetails,
    OllamaModel,
    OllamaModels,
    OllamaVersion,
    decode,
    probe,
)
from .server import ModelServer

CODING_WINDOW: Final = 16_384
NO_TOOLS_IN_TEMPLATE: Final = "The model's chat template has no form for native tool calls."

Product: TypeAlias = Literal["llama.cpp", "Ollama", "LM Studio"]

_SMALLEST_WINDOW: Final = 500
_MOST_CHARS_PER_TOKEN: Final = 7

_RESERVED_TOKENS: Final = 1_200
"""The tokens kept for sayso's own prompt and tools, and a short reply."""


class Capacity(Struct, frozen=True):
    """What a local server says that its model can take."""

    window: int | None = None
    """The window that the model is loaded with, in tokens."""
    product: Product | None = None
    drops_tools: bool = False
    drops_calls: bool = False
    """Whether the chat template leaves the model's own past calls out of the prompt."""
    loading: bool = False
    """Whether llama.cpp is still loading its model, and says nothing until it has."""
    provisional: bool = False
    """Whether the window will only be known once the next request has loaded the model."""
    on_cpu: bool = False
    is_blind: bool = False
    """Whether the model is known to take no images."""


async def find_capacity(server: ModelServer, client: httpx2.AsyncClient, *, load: bool) -> Capacity:
    """Probe a local server. `load` lets llama.cpp's router start the model to describe it."""
    urls = map(server.beside_api, ("/props", "/api/ps", "/api/version", "/api/v0/models"))
    props, ps, version, listed = await asyncio.gather(*(probe(server, client, u) for u in urls))
    model = server.agent.model
    if is_router := (decode(props, LlamaProps) or LlamaProps()).role == "router":
        query = {"model": model} if load else {"model": model, "autoload": "false"}
        url = httpx2.URL(server.beside_api("/props")).copy_merge_params(query)
        props = await probe(server, client, str(url))
    if isinstance(props, httpx2.Response) and props.status_code == 503:
        return Capacity(loading="loading model" in props.text.lower())
    if (llama := decode(props, LlamaProps) or LlamaProps()) != LlamaProps() or is_router:
        return _of_llama(llama)
    if (ollama := decode(ps, OllamaModels)) or decode(version, OllamaVersion):
        running = (ollama and ollama.models) or ()
        ours = next((m for m in running if full_name(m.name) == full_name(model)), OllamaModel())
        window = _positive(ours.context_length)
        return Capacity(window, "Ollama", provisional=True, on_cpu=ours.size_vram == 0)
    if studio := decode(listed, ModelList):
        window = _positive(next((m.loaded_context_length for m in studio.data if m.id == model), 0))
        return Capacity(window, "LM Studio", provisional=window is None)
    return Capacity()


async def window_to_ask(server: ModelServer, client: httpx2.AsyncClient, ollama: Capacity) -> int:
    """The window to ask Ollama for: the agent's or enough for coding, up to the trained size."""
    url, agent = server.beside_api("/api/show"), server.agent
    answer = await probe(server, client, url, {"model": agent.model})
    shown = decode(answer, OllamaDetails) or OllamaDetails()
    own = re.findall(r"^num_ctx\s+(\d{1,9})$", shown.parameters, re.MULTILINE)
    wanted = agent.context_tokens or max(CODING_WINDOW, ollama.window or 0, *map(int, own))
    family = shown.model_info.get("general.architecture")
    return min(wanted, _positive(shown.model_info.get(f"{family}.context_length")) or wanted)


def _of_llama(props: LlamaProps) -> Capacity:
    settings, template = props.default_generation_settings, props.chat_template_caps
    window = _positive(settings and settings.n_ctx)
    drops = template.supports_tools is False, template.supports_tool_calls is False
    is_blind = props.modalities.get("vision") is False
    return Capacity(window, "llama.cpp", *drops, provisional=window is None, is_blind=is_blind)


def _positive(size: object) -> int | None:
    return size if isinstance(size, int) and size > 0 else None


class Window(Struct):
    """Keeps one try's transcript within the model's window, as that becomes known."""

    name: str
    agent: OpenAIAgent
    transcript: ModelTranscript
    host: ChatHost
    size: int | None = None
    """The window in the model's tokens. The transcript's room is estimated, and may be less."""
    said_once: set[str] = set()
    """The notices that hold for all tries, and that an earlier one has given."""
    truncated: bool = False
    _recorded: int = 0
    _notices: list[str] = []

    def __post_init__(self) -> None:
        self.size = self.agent.context_tokens
        self._notices += make_room(self.transcript, self.size)

    def adopt(self, found: Capacity, *, begun: bool) -> None:
        if self.agent.tool_calls == "auto":
            if found.drops_tools or found.drops_calls:
                # Once the agent has made a call, the person has been told of this lasting fact.
                history = self.transcript.brief.history
                is_known = any(isinstance(e, Used) and e.agent == self.name for e in history)
                self.transcript.as_text |= is_known
                self._fall_back_to_text(NO_TOOLS_IN_TEMPLATE)
            self.transcript.lacks_calls |= found.drops_calls
        if found.is_blind:
            self.drop_images()
        if found.window and found.window < (self.size or math.inf):
            self.size = found.window
            self._notices += make_room(self.transcript, self.size)
            (self.transcript.narrow if begun else self.transcript.begin)(found.window)

    def _fall_back_to_text(self, why: str) -> bool:
        """Offer the tools as text from now on, say so, and return whether that is a change."""
        was_native, self.transcript.as_text = not self.transcript.as_text, True
        notice = f"{self.name} makes its tool calls as text, which is less reliable. {why}"
        if was_native and notice not in self.said_once:
            self.said_once.add(notice)
            self._notices.append(notice)
        return was_native

    def drop_images(self) -> bool:
        """Leave the task's images out, and return whether there were any."""
        if images := self.transcript.brief.images:
            self.transcript.brief = replace(self.transcript.brief, images=())
            self._notices.append(left_out(self.name, images))
        return bool(images)

    async def prepare(self) -> Declined | None:
        """Log any compaction since the last request, unless the next cannot fit even so."""
        transcript, tokens = self.transcript, self.transcript.tokens
        self.host.report_window(tokens, self.size, transcript.parts)
        while self._notices:
            await self.host.record(Warned(self._notices.pop(0)))
        if self.size and tokens > self.size:
            return Declined(
                "context",
                f"The task needs about {tokens:,} tokens, and {self.name}'s window holds "
                f"{self.size:,}. Shorten it, or give the model a larger window.",
            )
        if (freed := transcript.freed - self._recorded) > 0:
            self._recorded = transcript.freed
            window = self.size or transcript.room or 0
            await self.host.record(Compacted(self.name, window, tokens + freed, tokens))
        return None

    def mend(self, problem: Trouble) -> bool:
        """Change the request to get past a refusal, and say whether that was possible."""
        transcript, before = self.transcript, self.transcript.tokens
        if problem.kind == "no_tools" and self.agent.tool_calls == "auto":
            return self._fall_back_to_text("Its server refuses native ones for this model.")
        if problem.kind != "context":
            return False
        self.size = problem.window or self.size
        share = problem.window / problem.tokens if problem.window and problem.tokens else 0.75
        room = max(1, min(int(before * min(share, 1)), self.size or before))
        self._notices += make_room(transcript, room)
        transcript.narrow(room)
        return transcript.tokens < before

    async def audit(self, read: int | None, found: Capacity) -> Trouble | None:
        """Whether the server cut the prompt, by the tokens it `read` and the window `found`."""
        sent = self.transcript.tokens
        if found.window and sent > found.window:
            window = found.window
        elif read and read >= _SMALLEST_WINDOW and _was_cut(self.transcript.messages(), read):
            window = min(found.window or read, self.size or sent)
        else:
            return None
        self.truncated = True
        said = (
            f"{self.name} was sent about {sent:,} tokens, and read only {read or window:,} of "
            "them, so its reply was set aside."
        )
        await self.host.record(Warned(said))
        return Trouble("context", f"{said} {MORE_ROOM}", window=window)

    def calibrate(self, sent: int, read: int | None) -> None:
        """Shrink the room if the text took far more tokens than estimated, lest it overflow."""
        if self.size and read and read > sent * 1.2:
            self.transcript.narrow(max(1, self.size * sent // read))


def _was_cut(messages: Sequence[ChatMessage], read: int) -> bool:
    """Whether a server's count of tokens shows that it cut the prompt without saying so.

    A low count is not enough, since some servers count only what was not in their cache. But no
    cache holds the newest message, and what a cache leaves over has no reason to be window-sized.
    """
    if read >= sum(map(_fewest_tokens, messages)):
        return False
    is_window_sized = math.isclose(read, 2 ** round(math.log2(read)), rel_tol=0.01)
    return is_window_sized or read < _fewest_tokens(messages[-1])


def _fewest_tokens(message: ChatMessage) -> int:
    return len(" ".join(message.text.split())) // _MOST_CHARS_PER_TOKEN


def make_room(transcript: ModelTranscript, window: int | None) -> list[str]:
    """Fit the instructions and the MCP servers to a window, and return a notice for each cut."""
    if not window:
        return []
    kept, cuts = instructions_within(transcript.brief.instructions, window)
    if cuts:
        transcript.brief = replace(transcript.brief, instructions=kept)
        transcript.offer(transcript.brief.tools)
    return [*cuts, *_leave_out_servers(transcript, window)]


def _leave_out_servers(transcript: ModelTranscript, window: int) -> list[str]:
    """Take out the largest MCP servers until the task has room."""
    if not (brief := transcript.brief).tools:
        return []
    task = tokens_in("".join([task_text(brief), *map(attachment_text, brief.instructions)]))
    allowance = min(window // 2, window - task - _RESERVED_TOKENS)
    sizes: Counter[str] = Counter()
    for tool in brief.tools:
        sizes[server_of(tool.name)] += tokens_in(msgspec.json.encode(tool).decode())

    notices: list[str] = []
    for server, size in sizes.most_common():
        if sizes.total() > allowance:
            del sizes[server]
            notices.append(
                f"The MCP server {server} is left out: its tools take about {size:,} tokens, and "
                f"the window holds {window:,}. Have it offer fewer, or use a larger window."
            )
    if notices:
        transcript.offer(tuple(tool for tool in brief.tools if server_of(tool.name) in sizes))
    return notices
