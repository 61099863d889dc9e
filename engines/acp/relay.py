"""One prompt to a running agent: its updates become events, its requests questions.

The peer runs handlers concurrently, so each takes its turn at one fair lock to keep the order of
the messages. None holds that lock while it waits for a person.
"""

from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final

import anyio
from msgspec import structs

from ...core.text import clip, one_line
from ...events import Delta, Replied, SaysoError, ToolFinished, ToolStarted, ToolStatus, Warned
from ...wire import acp, content
from ...wire.content import ToolFields
from ...workspace.paths import Place, locate
from ..base import Host
from ..judging import Use, private_in_reach, private_name, touching
from ..program import new_call_id
from .profile import Profile
from .tools import assess

_DETAILS_S: Final = 2
_MAX_REPLY_CHARS: Final = 16_000_000


@dataclass
class Call:
    fields: ToolFields
    id: str = field(default_factory=new_call_id)
    """Ours, since an agent may use one id again."""
    use: Use | None = None
    """There once the call is in the log."""
    allowed: bool | None = None
    declared: int | None = None
    """The bytes of its result that were logged before it ran."""
    detailed: anyio.Event = field(default_factory=anyio.Event)
    asking: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    tracking: AsyncExitStack = field(default_factory=AsyncExitStack)


class Relay:
    def __init__(self, agent: str, host: Host, profile: Profile) -> None:
        self.session: str | None = None
        """Set when the prompt goes. What comes before is a replay."""
        self.worked = False
        """Whether the model has produced anything."""
        self.spent: float | None = None
        """What the agent's whole session has cost, in dollars."""
        self.order = anyio.Lock()
        self._agent, self._host, self._profile = agent, host, profile
        self._calls: dict[str, Call] = {}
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
            call.allowed = "allow_once" in options and await self._clear(call)
        chosen = options.get("allow_once" if call.allowed else "reject_once")
        return acp.Permission(acp.Cancelled() if chosen is None else acp.Selected(chosen))

    async def start(self, call: Call) -> Use:
        """Judge a call as things stand now, and log it once."""
        is_new = call.use is None
        use = call.use = assess(self._host, call.fields)
        if is_new:
            await self.end_reply()
            tool = call.fields.kind or one_line(call.fields.title or "tool")
            await self._host.record(
                ToolStarted(self._agent, call.id, use.kind, tool, use.subject, use.arguments)
            )
        return use

    def has_allowed(self, use: Use) -> bool:
        """Whether a call that is still running was allowed to do this to these files."""
        allowed: set[Path] = set()
        for call in self._calls.values():
            if call.allowed and call.use and call.use.kind in (use.kind, "edit"):
                allowed.update(place.path for place in call.use.places)
        return all(place.path in allowed for place in use.places)

    async def end_reply(self) -> None:
        text, reasoning = "".join(self._said), "".join(self._thought)
        self._said, self._thought, self._heard = [], [], 0
        if text or reasoning:
            await self._host.record(Replied(self._agent, text, reasoning))

    async def close(self) -> None:
        """Stop tracking edits. Call it once the process is gone."""
        with anyio.CancelScope(shield=True):
            for call in self._calls.values():
                await call.tracking.aclose()

    def _hear(self, pieces: list[str], delta: Delta) -> None:
        self.worked = True
        self._heard += len(delta.text)
        if self._heard > _MAX_REPLY_CHARS:
            raise SaysoError(f"The reply of {self._agent} went on without end. Try again.")
        # JavaScript cuts text between the halves of a surrogate pair, which cannot be stored.
        text = delta.text.encode(errors="replace").decode()
        pieces.append(text)
        self._host.show(structs.replace(delta, text=text))

    def _note(self, fields: ToolFields) -> Call:
        """An empty field is no news: some agents leave blank what they have already said."""
        self.worked = True
        call = self._calls.setdefault(fields.tool_call_id, Call(fields))
        news = {name: value for name, value in structs.asdict(fields).items() if value}
        call.fields = structs.replace(call.fields, **news)
        if fields.locations or fields.raw_input:
            call.detailed.set()
        return call

    async def _clear(self, call: Call) -> bool:
        """Decide whether a call may run, and do what must be done before it does."""
        host = self._host
        async with self.order:
            use = await self.start(call)
        attached = self._attached(use)
        if stray := next((place for place in attached if self._is_off_limits(place)), None):
            why = f"it would also send {stray.alias}, which is private, protected or outside"
            await host.record(Warned(f"{self._agent} may not read {use.subject}: {why}."))
            return False
        use = call.use = touching(host, use, attached)
        if host.off_machine:
            if private_name(host, use):
                return False
            # A refusal carries no reason, so the model could not learn to search elsewhere.
            if names := one_line(", ".join(await private_in_reach(host, use)), 300):
                reason = f"There is no sandbox, so it can read private files: {names}"
                use = replace(use, question="read", reason=reason)
        if not await self._permit(use):
            return False
        # The agent sends a result on at once, so only now is the log ahead of the bytes.
        await host.sending(size := use.reads, use.files)
        call.declared = size
        if self._profile.asks_first and use.writes != ():
            await call.tracking.aclose()
            await call.tracking.enter_async_context(host.editing(call.id, use.writes))
        return True

    def _attached(self, use: Use) -> list[Place]:
        root = self._host.root
        reads = (root / place.alias for place in use.places if use.kind == "read")
        paths = (path for read in reads for path in self._profile.attachments(root, read))
        return [locate(root, str(path)) for path in paths]

    def _is_off_limits(self, place: Place) -> bool:
        privacy = self._host.shell.walls.privacy
        is_private = self._host.off_machine and privacy.is_private(place.known_as(privacy))
        return is_private or place.zone != "inside"

    async def _permit(self, use: Use) -> bool:
        if use.kind == "fetch":
            return await self._host.permit_egress("the web", use.subject)
        return not use.question or await self._host.permit(use.question, use.subject, use.reason)

    async def _progress(self, call: Call) -> None:
        if call.fields.status in (None, "pending"):
            return
        # What was allowed stays as it was judged. Other calls may name their files only now.
        use = call.use if call.use and call.allowed is not None else await self.start(call)
        if call.fields.status == "in_progress":
            return
        del self._calls[call.fields.tool_call_id]
        call.asking.cancel()
        await call.tracking.aclose()
        status: ToolStatus = "ok" if call.fields.status == "completed" else "failed"
        if call.allowed is False and status == "failed":
            status = "denied"
        output = "\n".join(
            part.content.text
            for part in call.fields.content or ()
            if isinstance(part, content.Output) and isinstance(part.content, content.Text)
        ).encode(errors="replace")
        files = use.files if status == "ok" else ()
        if (more := len(output) - (call.declared or 0)) > 0 or (files and call.declared is None):
            await self._host.sending(max(more, 0), files)
        await self._host.record(ToolFinished(call.id, status, clip(output.decode()), files))
