"""Fitting an attempt's requests to what its server turns out to take: its window, and tools."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...agent.context_window import tokens_in
from ...agent.messages import Message
from ...agent.transcript import Transcript
from ...config.settings import OpenAIAgent
from ...core.endings import Declined
from ...core.handoff import attachment_text, left_out, task_text
from ...events import Compacted, Warned
from ..base import Host
from ..mcp.servers import server_of
from .capacity import Capacity
from .errors import MORE_ROOM, Trouble

_SMALLEST_WINDOW: Final = 500
_MOST_CHARS_PER_TOKEN: Final = 7

_RESERVED_TOKENS: Final = 1_200
"""For sayso's own prompt and tools, and a short reply."""


class Window(Struct):
    name: str
    agent: OpenAIAgent
    transcript: Transcript
    host: Host
    size: int | None
    """In the model's tokens. The transcript's room is in estimated ones, and may be less."""
    truncated: bool = False
    _recorded: int = 0
    _notices: list[str] = []

    def __post_init__(self) -> None:
        self._notices += make_room(self.transcript, self.size)

    def adopt(self, found: Capacity, *, begun: bool) -> None:
        if self.agent.tool_calls == "auto":
            self.transcript.as_text |= found.drops_tools or found.drops_calls
            self.transcript.lacks_calls |= found.drops_calls
        if found.is_blind:
            self.drop_images()
        if found.window and found.window < (self.size or math.inf):
            self.size = found.window
            self._notices += make_room(self.transcript, self.size)
            (self.transcript.narrow if begun else self.transcript.begin)(found.window)

    def drop_images(self) -> bool:
        """Whether there were any."""
        if images := self.transcript.brief.images:
            self.transcript.brief = replace(self.transcript.brief, images=())
            self._notices.append(left_out(self.name, images))
        return bool(images)

    async def prepare(self) -> Declined | None:
        """Log any compaction since the last request, unless the next cannot fit even so."""
        transcript, tokens = self.transcript, self.transcript.tokens
        self.host.gauge(tokens, self.size)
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
            was_native, transcript.as_text = not transcript.as_text, True
            return was_native
        if problem.kind != "context":
            return False
        self.size = problem.window or self.size
        share = problem.window / problem.tokens if problem.window and problem.tokens else 0.75
        room = max(1, min(int(before * min(share, 1)), self.size or before))
        self._notices += make_room(transcript, room)
        transcript.narrow(room)
        return transcript.tokens < before

    async def audit(self, read: int | None, found: Capacity) -> Trouble | None:
        """Hold the server's count against what it was sent. `found` is news since the request."""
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
        """Some text takes far more tokens than estimated, and would overflow unforeseen."""
        if self.size and read and read > sent * 1.2:
            self.transcript.narrow(max(1, self.size * sent // read))


def _was_cut(messages: Sequence[Message], read: int) -> bool:
    """Whether a server's count of tokens shows that it cut the prompt without saying so.

    A low count is not enough, since some servers count only what was not in their cache. But no
    cache holds the newest message, and what a cache leaves over has no reason to be window-sized.
    """
    if read >= sum(map(_fewest_tokens, messages)):
        return False
    is_window_sized = math.isclose(read, 2 ** round(math.log2(read)), rel_tol=0.01)
    return is_window_sized or read < _fewest_tokens(messages[-1])


def _fewest_tokens(message: Message) -> int:
    return len(" ".join(message.text.split())) // _MOST_CHARS_PER_TOKEN


def make_room(transcript: Transcript, window: int | None) -> list[str]:
    """Take out the largest MCP servers until the task has room, and return a notice for each."""
    brief = transcript.brief
    if not (window and brief.tools):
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
