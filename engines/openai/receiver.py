"""Reading one response into a reply, whatever its protocol."""

from collections.abc import AsyncIterator, Callable
from typing import Final

import httpx2
import msgspec
from msgspec import Struct

from ...agent.parsing.reply import Chunk, Reply
from ...events import Delta
from . import errors
from .errors import Trouble
from .prompt_cache import PromptProgress, progress_in
from .protocols.base import Dialect, Translator
from .reasoning_passback import PassbackCollector
from .server import MAX_BODY_BYTES, ModelServer, is_streamed

_DONE: Final = "[DONE]"


class Receiver(Struct):
    """Reads one response into a reply: events, Ollama's lines, or a single object."""

    server: ModelServer
    dialect: Dialect
    translator: Translator
    reply: Reply
    collector: PassbackCollector
    show: Callable[[Delta], None]
    begun: Callable[[], None]
    reading: Callable[[PromptProgress], None]
    _last: Chunk | None = None

    async def receive(self, response: httpx2.Response) -> Trouble | None:
        if not response.is_success:
            await response.aread()
            return errors.from_response(self.server, response)
        if self.dialect.num_ctx:
            return await self._follow(_lines(response))
        if is_streamed(response):
            return await self._follow(_events(response))
        await response.aread()
        return self._take(response.text, whole=True)

    async def _follow(self, stream: AsyncIterator[tuple[str, str]]) -> Trouble | None:
        async for kind, data in stream:
            if data == _DONE:
                return errors.slip(self.server) if self._is_ollama and self._broke_off else None
            if kind == "error":
                return errors.from_error(self.server, data)
            if data and kind != "ping" and (problem := self._take(data, whole=kind == "line")):
                return problem
            if self.reply.is_over:
                return None  # Closing the connection is what stops the model.
        if self.reply.finish:
            return None
        if self._broke_off:
            return errors.slip(self.server)
        return errors.cut_short(self.server, "the stream ended")

    @property
    def _is_ollama(self) -> bool:
        last = self._last
        fingerprint = last.system_fingerprint if last else None
        return self.dialect.product == "Ollama" or fingerprint == "fp_ollama"

    @property
    def _broke_off(self) -> bool:
        """Whether the last event was empty, which is how Ollama's /v1 hides an error mid-stream."""
        if self.reply.finish or self._last is None:
            return False
        said = next((choice.delta for choice in self._last.choices or ()), None)
        is_empty = said is not None and not any(msgspec.structs.astuple(said))
        return is_empty and (self._is_ollama or self.reply.begun)

    def _take(self, data: str, *, whole: bool) -> Trouble | None:
        try:
            texts = list(self.translator.chunks(data))
            chunks = [msgspec.json.decode(text, type=Chunk) for text in texts]
            for text in texts:
                self.collector.add(text)
        except (ValueError, RecursionError):
            return errors.not_chat(self.server, data)
        if whole and not any(chunk.choices or chunk.error for chunk in chunks):
            return errors.not_chat(self.server, data)
        return next(filter(None, map(self._add, chunks, texts)), None)

    def _add(self, chunk: Chunk, data: str) -> Trouble | None:
        reply, server, self._last = self.reply, self.server, chunk
        if chunk.error:
            return errors.from_error(server, data)
        if progress := progress_in(data):
            self.reading(progress)
        for delta in reply.add(chunk):
            self.show(delta)
        if reply.begun:
            self.begun()
        if "malformed" in (reply.finish or "").lower():
            return errors.slip(server)
        if reply.finish in ("error", "abort", "content_filter"):
            ended = f"{server.host} ended the answer with {reply.finish}."
            return Trouble("fatal", f"{ended} Try again.")
        if reply.runs_away:
            return Trouble("runaway", "The model's reply went on without end.")
        return None


async def _events(response: httpx2.Response) -> AsyncIterator[tuple[str, str]]:
    async for event in httpx2.EventSource(response, MAX_BODY_BYTES):
        yield event.event, event.data.strip()


async def _lines(response: httpx2.Response) -> AsyncIterator[tuple[str, str]]:
    async for line in response.aiter_lines():
        yield "line", line.strip()
