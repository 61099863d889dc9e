"""One attempt's requests to a chat API: declaring each, reading its response, and retrying.

A request is tried again only while nothing of its answer has arrived, or if the server proves to
have read only part of it, or could not read the model's call. The agent counts as unreachable only
while nothing of any answer has arrived, since the turn may then go elsewhere.
"""

import re
from typing import Any, Final, assert_never

import anyio
import httpx2
from msgspec import Struct, field
from msgspec.structs import replace

from ...agent.context_window import tokens_in
from ...agent.host import ChatHost, Report
from ...agent.messages import NO_REPLY
from ...agent.parsing.reply import Reply
from ...core.consent.egress import Grant
from ...core.handoff.brief import entry_text
from ...core.routing.endings import Declined, Failed
from ...events import Asked, Delta, Progress, Replied, Said, UsageReported, Warned
from ...patterns import regex
from . import errors
from .errors import RetryPauses, Trouble
from .locality import Locality
from .prices import cost_of, has_price
from .prompt_cache import PromptProgress, cached_tokens
from .protocols import ollama
from .reasoning_passback import PassbackCollector, ReasoningPassback
from .receiver import Receiver
from .request import Dialect, encode, protocol_for, url_of
from .server import ModelServer, ask_model
from .speed import ReadingSpeed
from .window import Capacity, Window, find_capacity, window_to_ask

_MAX_SLIPS: Final = 3
_IS_BLIND: Final = regex(r"image|\bvision|multi-?modal|content.* must be a string", re.IGNORECASE)
_NOTABLE_PAUSE_S: Final = 1
_SLIPPED: Final = Asked(
    "Your tool call could not be parsed, so nothing ran. Make it again, with its arguments as one "
    "valid JSON object. Escape quotes and line breaks inside strings."
)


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
                problem = await self._send(reply)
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
        for part in (self._dialect, self._passback):
            part.mend(problem.complaint)
            if self._body() != refused:
                return True
        return False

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
        if found.product == "Ollama" and self.server.agent.protocol == "chat" and not self._only_v1:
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
        protocol = protocol_for(server.agent, self._dialect)
        url, translator = url_of(server, protocol), protocol.translator()
        told = self._show, self._begun, self._reading
        receiver = Receiver(server, self._dialect, translator, reply, collector, *told)
        self._progress = None
        problem: Trouble | None = None

        async def trace(step: str, about: dict[str, Any]) -> None:
            """Log the request only when it is about to go out on an open connection."""
            is_start = step.endswith(".send_request_headers.started")
            if is_start and about["request"].method != b"CONNECT":
                await self.host.record_request(url, body, self.window.transcript.files)
                self._sent_at = anyio.current_time()

        try:
            async with ask_model(self.client, url, body, trace=trace) as response:
                self.locality.notice(response)
                problem = await receiver.receive(response)
        except httpx2.HTTPError as error:
            # Only the usage can be missing once the model has said why it finished.
            problem = None if reply.finish else errors.from_exception(server, error)
        finally:
            with anyio.CancelScope(shield=True):
                await self._record(reply, has_output=translator.has_output)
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

    async def _record(self, reply: Reply, *, has_output: bool) -> None:
        """Log the reply, even if only part of it arrived: the person has seen it."""
        self._answered |= reply.begun
        for delta in reply.close():
            self._show(delta)
        events: list[Report] = [*self.window.transcript.take_unlogged()] if reply.begun else []
        text = "" if self.window.transcript.aside else reply.text
        calls = len(reply.calls) if reply.is_native and len(reply.calls) > 1 else 0
        if text or reply.reasoning or calls:
            events.append(Replied(reply.agent, text, reply.reasoning, calls))
        agent, off_machine = self.server.agent, self.grant.off_machine
        if usage := reply.usage:
            tokens = usage.prompt_tokens, usage.completion_tokens
            cost = await cost_of(agent, usage, off_machine=off_machine)
            cached = cached_tokens(usage, self._progress)
            events.append(UsageReported(reply.agent, *tokens, cost, cached))
            self._charges |= bool(cost)
        if events:
            await self.host.record(*events)
        is_uncounted = (reply.begun or has_output) and not usage
        if is_uncounted and (self._charges or (off_machine and await has_price(agent))):
            # The reply was cut before the event that has its cost, so no sum is whole.
            await self.host.record(UsageReported(reply.agent))
            await self.host.cost_unknown()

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
