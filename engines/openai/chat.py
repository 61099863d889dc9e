"""One attempt's requests to a chat API: declaring each, reading its response, and retrying.

A request is tried again only while nothing of its answer has arrived, or if the server proves to
have read only part of it, or could not read the model's call. The agent counts as unreachable only
while nothing of any answer has arrived, since the turn may then go elsewhere.
"""

import re
from collections.abc import AsyncIterator, Callable
from typing import Any, Final, assert_never

import anyio
import httpx2
import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from ...agent.context_window import tokens_in
from ...agent.host import ChatHost, Report
from ...agent.messages import NO_REPLY
from ...agent.parsing.reply import Chunk, Reply
from ...core.consent.egress import Grant
from ...core.handoff.brief import entry_text
from ...core.routing.endings import Declined, Failed
from ...events import Asked, Delta, Progress, Replied, Said, UsageReported, Warned
from ...patterns import regex
from . import errors, ollama
from .errors import RetryPauses, Trouble
from .locality import Locality
from .prompt_cache import PromptProgress, cached_tokens, progress_in
from .reasoning_passback import PassbackCollector, ReasoningPassback
from .request import Dialect, encode
from .server import MAX_BODY_BYTES, ModelServer, is_streamed
from .speed import ReadingSpeed
from .window import Capacity, Window, find_capacity, window_to_ask

_MAX_SLIPS: Final = 3
_IS_BLIND: Final = regex(r"image|\bvision|multi-?modal|content.* must be a string", re.IGNORECASE)
_NOTABLE_PAUSE_S: Final = 1
_SLIPPED: Final = Asked(
    "Your tool call could not be parsed, so nothing ran. Make it again, with its arguments as one "
    "valid JSON object. Escape quotes and line breaks inside strings."
)

_DONE: Final = "[DONE]"


class ChatModel(Struct):
    """A model behind a chat API, as the loop talks to it for one attempt."""

    server: ModelServer
    locality: Locality
    client: httpx2.AsyncClient
    grant: Grant
    host: ChatHost
    window: Window
    speed: ReadingSpeed | None = None
    """What is told how long the first request took to read."""
    _sent_at: float = 0
    _progress: PromptProgress | None = None
    _answered: bool = False
    _capacity: Capacity | None = None
    _dialect: Dialect = field(default_factory=Dialect)
    _passback: ReasoningPassback = field(default_factory=ReasoningPassback)
    _charges: bool = False
    _only_v1: bool = False
    """Whether the server looks like Ollama, but Ollama's own API has failed."""

    def __post_init__(self) -> None:
        self._passback = ReasoningPassback(self.window.name, self.window.transcript.brief.history)

    async def connect(self) -> Declined | Failed | None:
        found = await self._exchange(sends=False)
        return None if isinstance(found, Reply) else found

    async def ask(self) -> Reply | Declined | Failed:
        self.host.show(Progress(f"Waiting for {self.grant.agent}"))
        return await self._exchange(sends=True)

    async def _exchange(self, *, sends: bool) -> Reply | Declined | Failed:
        timeouts, agent = self.server.timeouts, self.grant.agent
        pauses, slips = RetryPauses(timeouts), 0
        loaded_by = anyio.current_time() + timeouts.loading
        while True:
            reply = Reply(agent, self.window.transcript.parser())
            problem = await self._confirm_locality() or await self._learn_capacity()
            if problem is None:
                if not sends:
                    return reply
                if too_large := await self.window.prepare():
                    return too_large
                try:
                    problem = await self._send(reply)
                finally:
                    with anyio.CancelScope(shield=True):
                        await self._record(reply)
            if (problem := problem or await self._check_was_read(reply)) is None:
                return reply
            if problem.kind == "slip" and (slips := slips + 1) < _MAX_SLIPS:
                self._tell_of_slip(reply)
                continue
            if (not reply.begun and self._reword(problem)) or self.window.mend(problem):
                continue
            if problem.kind in ("no_connection", "outage"):
                self.locality.forget()
                self._capacity = None
            if reply.begun or problem.kind in ("context", "no_tools", "slip", "fatal"):
                return self._ending(problem, reply)
            if problem.kind == "loading" and anyio.current_time() < loaded_by:
                self.host.show(Progress(f"Waiting for {agent} to load its model"))
                self.locality.forget()
                await anyio.sleep(timeouts.loading_poll)
                continue
            pause = pauses.next(asked=problem.retry_after, patient=problem.overloaded)
            if pause is None:
                return self._ending(problem, reply)
            await self._wait(pause)

    def _tell_of_slip(self, reply: Reply) -> None:
        self._answered = True
        if reply.text:
            self.window.transcript.add(Said(reply.text))
        else:
            self.window.transcript.note(NO_REPLY)
        self.window.transcript.note(_SLIPPED)

    def _reword(self, problem: Trouble) -> bool:
        """Put the request in a form that the server may take, and say whether there was one."""
        if problem.status and _IS_BLIND.search(problem.message) and self.window.drop_images():
            return True
        if self._dialect.num_ctx and ollama.is_refusal(problem):
            self._only_v1, self._capacity = True, None
            return True
        if not problem.complaint:
            return False
        refused = self._body()
        self._dialect.mend(problem.complaint)
        self._passback.mend(problem.complaint)
        return self._body() != refused

    async def _wait(self, pause: float) -> None:
        agent = self.grant.agent
        if pause >= _NOTABLE_PAUSE_S:  # A script sees warnings, and no progress.
            await self.host.record(Warned(f"{agent} is busy. Waiting {pause:.0f} s to try again."))
        self.host.show(Progress(f"Trying {agent} again"))
        await anyio.sleep(pause)

    async def _confirm_locality(self) -> Trouble | None:
        if self.grant.off_machine:
            return None
        found = await self.locality.confirm(self.client)
        if found.forwards:
            return Trouble(
                "fatal",
                f"sayso held back a request to {self.grant.agent}, which proves not to be local. "
                f"{found.forwards} Run the prompt again to be asked, or set the agent's egress.",
            )
        # Trying anyway could reach a server that came up just after the probes.
        return errors.from_exception(self.server, found.down) if found.down else None

    async def _learn_capacity(self) -> Trouble | None:
        """Probe a local server's window. Off the machine, the first request is as previewed."""
        if self._capacity or self.grant.off_machine:
            return None
        found = await find_capacity(self.server, self.client, load=True)
        if found.loading:
            return errors.loading(self.server)
        self._capacity, self._dialect = found, Dialect(found.product, takes_wishes=True)
        if found.product == "Ollama" and not self._only_v1:
            self._dialect.num_ctx = await window_to_ask(self.server, self.client, found)
            found = replace(found, window=self._dialect.num_ctx)
        self.window.adopt(found, begun=self._answered)
        return None

    async def _check_was_read(self, reply: Reply) -> Trouble | None:
        window, found = self.window, Capacity()
        sent, read = window.transcript.tokens, reply.usage.read if reply.usage else None
        if self._capacity and self._capacity.provisional:
            found = await find_capacity(self.server, self.client, load=False)
            self._capacity = Capacity()
        if found.window and read and read > found.window:
            found = Capacity()  # Another client has had the model loaded anew since.
        if problem := await window.audit(read, found):
            return problem
        window.adopt(found, begun=True)
        window.calibrate(sent, read)
        return None

    def _body(self) -> bytes:
        transcript = self.window.transcript
        if transcript.is_capable and self._dialect.product == "llama.cpp":
            self._passback.recall(transcript.brief.history)
        request = transcript.request()
        return encode(request, self.server.agent, self._dialect, self._passback)

    async def _send(self, reply: Reply) -> Trouble | None:
        server, body, collector = self.server, self._body(), PassbackCollector()
        is_native = bool(self._dialect.num_ctx)
        url = server.beside_api(ollama.PATH) if is_native else server.api("/chat/completions")
        receiver = _Receiver(
            server, self._dialect, reply, collector, self._show, self._begun, self._reading
        )
        self._progress = None
        headers = {"Content-Type": "application/json"}

        async def trace(step: str, about: dict[str, Any]) -> None:
            """Log the request only when it is about to go out on an open connection."""
            is_start = step.endswith(".send_request_headers.started")
            if is_start and about["request"].method != b"CONNECT":
                await self.host.record_request(url, body, self.window.transcript.files)
                self._sent_at = anyio.current_time()

        try:
            async with self.client.stream(
                "POST", url, content=body, headers=headers, extensions={"trace": trace}
            ) as response:
                self.locality.notice(response)
                problem = await receiver.receive(response)
        except httpx2.HTTPError as error:
            # Only the usage can be missing once the model has said why it finished.
            problem = None if reply.finish else errors.from_exception(server, error)
        self._passback.expect(PassbackCollector() if problem else collector, self.host.redact)
        return problem

    def _begun(self) -> None:
        speed, self.speed = self.speed, None
        if speed:  # Only the task is sure not to have been in the server's cache.
            task = entry_text(self.window.transcript.entries[-1])
            speed.note(tokens_in(task), anyio.current_time() - self._sent_at)

    def _reading(self, progress: PromptProgress) -> None:
        self._progress, agent = progress, self.grant.agent
        is_read = progress.processed >= progress.total
        self.host.show(Progress(f"Waiting for {agent}" if is_read else progress.text(agent)))

    def _show(self, delta: Delta) -> None:
        """Show a piece of the reply, unless it answers an aside, which is for sayso alone."""
        if delta.reasoning or not self.window.transcript.aside:
            self.host.show(delta)

    async def _record(self, reply: Reply) -> None:
        """Log the reply, even if only part of it arrived: the person has seen it."""
        self._answered |= reply.begun
        for delta in reply.close():
            self._show(delta)
        events: list[Report] = [*self.window.transcript.take_unlogged()] if reply.begun else []
        text = "" if self.window.transcript.aside else reply.text
        calls = len(reply.calls) if reply.is_native and len(reply.calls) > 1 else 0
        if text or reply.reasoning or calls:
            events.append(Replied(reply.agent, text, reply.reasoning, calls))
        if usage := reply.usage:
            tokens = usage.prompt_tokens, usage.completion_tokens
            cached = cached_tokens(usage, self._progress)
            events.append(UsageReported(reply.agent, *tokens, usage.cost_usd, cached))
        if events:
            await self.host.record(*events)
        if usage and usage.cost_usd:
            self._charges = True
        elif self._charges and reply.begun and not usage:
            await self.host.cost_unknown()  # The reply was cut before the event that has its cost.

    def _ending(self, problem: Trouble, reply: Reply) -> Declined | Failed:
        match problem.kind:
            case "no_connection" | "outage" | "loading":
                return Failed(problem.message, unreachable=not self._answered)
            case "rate_limited" if not reply.begun:
                asked = f" It asks for {problem.retry_after:,.0f} s." if problem.retry_after else ""
                return Declined("rate_limited", problem.message + asked)
            case "context":
                return Declined("context", problem.message)
            case "slip":
                keeps = "The model keeps making calls that cannot be parsed."
                return Declined("stuck", f"{keeps} {problem.message}")
            case "runaway":
                return Declined("stuck", problem.message)
            case "fatal" | "no_tools" | "rate_limited":
                return Failed(problem.message)
            case _:
                assert_never(problem.kind)


class _Receiver(Struct):
    """Reads one response into a reply: events, Ollama's lines, or a single object."""

    server: ModelServer
    dialect: Dialect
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
        reply, server = self.reply, self.server
        try:
            chunk = self._last = msgspec.json.decode(data, type=Chunk)
            self.collector.add(data)
        except (ValueError, RecursionError):
            return errors.not_chat(server, data)
        if chunk.error:
            return errors.from_error(server, data)
        if whole and not chunk.choices:
            return errors.not_chat(server, data)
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
        yield "line", ollama.as_chunk(line.strip())
