"""One attempt's requests to a server: streaming, retrying, and declaring each before it goes.

A request is tried again only while nothing of its answer has arrived, or if the server proves to
have read only part of it. The agent counts as unreachable only while nothing of any answer has
arrived, since the turn may then go elsewhere.
"""

from typing import assert_never

import anyio
import httpx2
import msgspec
from msgspec import Struct, field

from ...agent.calls import ToolCallParser
from ...agent.reply import Chunk, Reply
from ...core.consent import Grant
from ...core.endings import Declined, Failed
from ...events import Progress, Replied, UsageReported
from ..base import Host, Report
from . import errors
from .bodies import MAX_BODY_BYTES, is_streamed
from .capacity import Capacity, find_capacity
from .errors import Trouble
from .locality import Locality
from .request import Dialect, encode
from .server import Server
from .window import Window


class Chat(Struct):
    server: Server
    locality: Locality
    client: httpx2.AsyncClient
    grant: Grant
    host: Host
    window: Window
    _declared: bool = True
    """Whether the next request is accounted for. The first is, as the handoff."""
    _answered: bool = False
    _capacity: Capacity | None = None
    _dialect: Dialect = field(default_factory=Dialect)

    async def ask(self) -> Reply | Declined | Failed:
        timeouts, agent = self.server.timeouts, self.grant.agent
        pauses = iter(timeouts.backoff)
        loaded_by = anyio.current_time() + timeouts.loading
        self.host.show(Progress(f"Waiting for {agent}"))
        while True:
            reply = Reply(agent, ToolCallParser(self.window.transcript.schemas))
            problem = await self._vet() or await self._learn_capacity()
            if problem is None:
                if too_large := await self.window.prepare():
                    return too_large
                try:
                    problem = await self._send(reply)
                finally:
                    with anyio.CancelScope(shield=True):
                        await self._record(reply)
            if (problem := problem or await self._audit(reply)) is None:
                return reply
            if self.window.mend(problem):
                continue
            if problem.kind in ("no_connection", "outage"):
                self.locality.forget()
                self._capacity = None
            if reply.begun or problem.kind in ("context", "no_tools", "fatal"):
                return self._ending(problem, reply)
            if problem.kind == "loading" and anyio.current_time() < loaded_by:
                self.host.show(Progress(f"Waiting for {agent} to load its model"))
                self.locality.forget()
                await anyio.sleep(timeouts.loading_poll)
                continue
            pause = next(pauses, None)
            if pause is None:
                return self._ending(problem, reply)
            self.host.show(Progress(f"Trying {agent} again"))
            await anyio.sleep(max(pause, min(problem.retry_after, timeouts.retry_after)))

    async def _vet(self) -> Trouble | None:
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
        """An agent off the machine gets no probe, so its first request is the one previewed."""
        if self._capacity or self.grant.off_machine:
            return None
        found = await find_capacity(self.server, self.client)
        if found.loading:
            return errors.loading(self.server)
        self._capacity, self._dialect = found, Dialect(found.product, takes_wishes=True)
        self.window.adopt(found, begun=self._answered)
        return None

    async def _audit(self, reply: Reply) -> Trouble | None:
        window, found = self.window, Capacity()
        if self._capacity and self._capacity.unloaded and not window.size:
            found = await find_capacity(self.server, self.client)
            self._capacity = Capacity()
        sent, read = window.transcript.tokens, reply.usage.read if reply.usage else None
        if problem := await window.audit(read, found):
            return problem
        window.adopt(found, begun=True)
        window.calibrate(sent, read)
        return None

    async def _send(self, reply: Reply) -> Trouble | None:
        transcript = self.window.transcript
        body = encode(transcript.request(), self.server.agent, self._dialect)
        if not self._declared:
            await self.host.sending(len(body), transcript.files)
        try:
            async with self.client.stream(
                "POST",
                self.server.api("/chat/completions"),
                content=body,
                headers={"Content-Type": "application/json"},
            ) as response:
                self.locality.notice(response)
                problem = await self._receive(response, reply)
        except httpx2.HTTPError as error:
            # Only the usage can be missing once the model has said why it finished.
            problem = None if reply.finish else errors.from_exception(self.server, error)
        self._declared = problem is not None and problem.kind == "no_connection"
        return problem

    async def _receive(self, response: httpx2.Response, reply: Reply) -> Trouble | None:
        if not is_streamed(response):
            await response.aread()
            if not response.is_success:
                return errors.from_response(self.server, response)
            return self._take(response.text, reply, whole=True)
        async for event in httpx2.EventSource(response, MAX_BODY_BYTES):
            data = event.data.strip()
            if data == "[DONE]":
                return None
            if event.event == "error":
                return errors.from_error(self.server, data)
            if data and event.event != "ping" and (problem := self._take(data, reply)):
                return problem
            if reply.is_over:
                return None  # Closing the connection is what stops the model.
        return None if reply.finish else errors.cut_short(self.server, "the stream ended")

    def _take(self, data: str, reply: Reply, *, whole: bool = False) -> Trouble | None:
        try:
            chunk = msgspec.json.decode(data, type=Chunk)
        except (ValueError, RecursionError):
            return errors.not_chat(self.server, data)
        if chunk.error:
            return errors.from_error(self.server, data)
        if whole and not chunk.choices:
            return errors.not_chat(self.server, data)
        for delta in reply.add(chunk):
            self.host.show(delta)
        if reply.finish in ("error", "abort", "content_filter"):
            return Trouble(
                "fatal", f"{self.server.host} ended the answer with {reply.finish}. Try again."
            )
        if reply.runs_away:
            return Trouble("runaway", "The model's reply went on without end.")
        return None

    async def _record(self, reply: Reply) -> None:
        """Log what arrived, even if it is only part of an answer: the person has seen it."""
        self._answered |= reply.begun
        for delta in reply.close():
            self.host.show(delta)
        events: list[Report] = []
        if reply.text or reply.reasoning:
            events.append(Replied(reply.agent, reply.text, reply.reasoning))
        if usage := reply.usage:
            events.append(UsageReported(reply.agent, usage.prompt_tokens, usage.completion_tokens))
        if events:
            await self.host.record(*events)

    def _ending(self, problem: Trouble, reply: Reply) -> Declined | Failed:
        match problem.kind:
            case "no_connection" | "outage" | "loading":
                return Failed(problem.message, unreachable=not self._answered)
            case "rate_limited" if not reply.begun:
                return Declined("rate_limited", problem.message)
            case "context":
                return Declined("context", problem.message)
            case "runaway":
                return Declined("stuck", problem.message)
            case "fatal" | "no_tools" | "rate_limited":
                return Failed(problem.message)
            case _:
                assert_never(problem.kind)
