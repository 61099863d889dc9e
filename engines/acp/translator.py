"""One prompt to a running agent: its updates become events, its requests tool calls.

The peer runs handlers concurrently, so each takes its turn at one fair lock to keep the order of
the messages. None holds that lock while it waits for a person.
"""

from dataclasses import dataclass, field
from typing import Final

import anyio
from msgspec import structs

from ...core.tool_policy import ToolCall
from ...events import Delta, Replied, SaysoError, Warned
from ...wire import acp, content
from ...wire.content import ToolFields
from ..base import Host, OpenCall
from .profile import Profile
from .tools import translate

_DETAILS_S: Final = 2
_MAX_REPLY_CHARS: Final = 16_000_000


@dataclass
class _Call:
    fields: ToolFields
    logged: OpenCall | None = None
    allowed: bool | None = None
    detailed: anyio.Event = field(default_factory=anyio.Event)
    asking: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Translator:
    def __init__(self, agent: str, host: Host, profile: Profile) -> None:
        self.session: str | None = None
        """Set when the prompt goes. What comes before is a replay."""
        self.worked = False
        """Whether the model has produced anything."""
        self.spent: float | None = None
        """What the agent's whole session has cost, in dollars."""
        self.order = anyio.Lock()
        self._agent, self._host, self._profile = agent, host, profile
        self._calls: dict[str, _Call] = {}
        self._said: list[str] = []
        self._thought: list[str] = []
        self._heard = 0

    async def update(self, params: acp.SessionUpdate) -> None:
        if params.session_id != self.session:
            return
        async with self.order:
            match update := params.update:
                case content.AgentChunk(content.Text(text)):
                    self._hear(self._said, Delta(self._agent, text))
                case content.ThoughtChunk(content.Text(text)):
                    self._hear(self._thought, Delta(self._agent, text, reasoning=True))
                case content.ToolCall() | content.ToolCallUpdate():
                    await self._progress(self._note(update))
                case content.UsageUpdate(cost=content.Cost(amount, "USD")):
                    self.spent = amount
                case _:
                    pass

    async def request_permission(self, params: acp.RequestPermission) -> acp.Permission:
        async with self.order:
            call = self._note(params.tool_call)
        if call.fields.kind == "read":
            # opencode's request names no file, and can overtake the update that does.
            with anyio.move_on_after(_DETAILS_S):
                await call.detailed.wait()
        # A standing yes would keep later calls from sayso, so "allow_always" is never chosen.
        options = {option.kind: option.option_id for option in params.options}
        if "allow_once" not in options:
            await self._host.record(Warned(f"{self._agent} offered no way to allow a call once."))
        call.allowed, call.asking = False, anyio.CancelScope()
        with call.asking:
            async with self.order:
                logged = await self._start(call)
            call.allowed = "allow_once" in options and not await logged.permit()
        chosen = options.get("allow_once" if call.allowed else "reject_once")
        return acp.Permission(acp.Cancelled() if chosen is None else acp.Selected(chosen))

    def translate(self, fields: ToolFields) -> ToolCall:
        return translate(fields, self._profile, self._host.root)

    async def begin(self, call: ToolCall) -> OpenCall:
        """Hold `order` for this."""
        await self.end_reply()
        return await self._host.begin(call)

    async def end_reply(self) -> None:
        text, reasoning = "".join(self._said), "".join(self._thought)
        self._said, self._thought, self._heard = [], [], 0
        if text or reasoning:
            await self._host.record(Replied(self._agent, text, reasoning))

    def _hear(self, pieces: list[str], delta: Delta) -> None:
        self.worked = True
        self._heard += len(delta.text)
        if self._heard > _MAX_REPLY_CHARS:
            raise SaysoError(f"The reply of {self._agent} went on without end. Try again.")
        # JavaScript cuts text between the halves of a surrogate pair, which cannot be stored.
        text = delta.text.encode(errors="replace").decode()
        pieces.append(text)
        self._host.show(structs.replace(delta, text=text))

    def _note(self, fields: ToolFields) -> _Call:
        """An empty field is no news: some agents leave blank what they have already said."""
        self.worked = True
        call = self._calls.setdefault(fields.tool_call_id, _Call(fields))
        news = {name: value for name, value in structs.asdict(fields).items() if value}
        call.fields = structs.replace(call.fields, **news)
        if fields.locations or fields.raw_input:
            call.detailed.set()
        return call

    async def _start(self, call: _Call) -> OpenCall:
        """Log a call once, and go by the latest account of it."""
        if call.logged:
            await call.logged.revise(self.translate(call.fields))
        else:
            call.logged = await self.begin(self.translate(call.fields))
        return call.logged

    async def _progress(self, call: _Call) -> None:
        if call.fields.status in (None, "pending"):
            return
        # What was asked about stays as it was judged. Other calls may name their files only now.
        logged = (
            call.logged if call.logged and call.allowed is not None else await self._start(call)
        )
        if call.fields.status == "in_progress":
            return
        del self._calls[call.fields.tool_call_id]
        call.asking.cancel()
        output = "\n".join(
            part.content.text
            for part in call.fields.content or ()
            if isinstance(part, content.Output) and isinstance(part.content, content.Text)
        ).encode(errors="replace")
        failure = "denied" if call.allowed is False else "failed"
        await logged.finish("ok" if call.fields.status == "completed" else failure, output.decode())
