"""One conversation with a running Claude Code: its frames become events, its requests questions.

One task reads frames, and never waits for a person. Each permission request has a task of its own,
which asks, answers, and then keeps the call's edits tracked until the reader sees its result.
"""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Final, assert_never

import anyio
from anyio.abc import Process, TaskGroup
from anyio.to_thread import run_sync

from ...core.handoff import Handoff
from ...core.text import clip
from ...events import Delta, Progress, Replied, ThreadOpened, ToolFinished, ToolStarted
from ...wire.framing import Lines
from ..base import Host
from ..judging import Use, private_in_reach, private_name
from ..program import new_call_id
from . import frames
from .frames import Block, ControlRequest, Frame, Input, Result
from .tools import assess, quoted_files, quotes
from .usage import Meter

_SAID_NO: Final = "The user did not allow this."
_PRIVATE: Final = "{} is private. Work without it, and search only where there is no such file."


@dataclass
class _Call:
    id: str
    use: Use
    quotes: bool = False
    denied: bool = False
    declared: int = 0
    """The bytes of its result that were logged before it ran."""
    asking: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    over: anyio.Event = field(default_factory=anyio.Event)
    tracked: anyio.Event | None = None
    """There once the call is allowed, and set once its edits are in the log."""


class Relay:
    def __init__(self, agent: str, host: Host, tasks: TaskGroup) -> None:
        self.api_error: str | None = None
        self.worked = False
        """Whether the model has produced anything."""
        self.meter = Meter()
        self.thread: str | None = None
        self._agent, self._host, self._tasks = agent, host, tasks
        self._outbox, self._unsent = anyio.create_memory_object_stream[bytes](float("inf"))
        self._calls: dict[str, _Call] = {}
        self._requests: dict[str, _Call] = {}
        self._reasoning = ""
        self._sent = 0

    async def converse(self, process: Process, handoff: Handoff) -> Result | None:
        """Send the handoff, and follow the work to its result or to the end of the output."""
        assert process.stdout
        lines = Lines(process.stdout)
        self._tasks.start_soon(self._write, process)
        self._sent = handoff.size
        with self._outbox:
            self._outbox.send_nowait(frames.prompt(handoff.text))
            while line := await lines.receive():
                frame = frames.decode(line)
                if frame and (result := await self._handle(frame)):
                    return result
        return None

    def close(self) -> None:
        """Withdraw every question and stop tracking edits. Call it once the process is gone."""
        self._outbox.close()
        self._unsent.close()
        for call in self._calls.values():
            call.asking.cancel()
            call.over.set()

    async def _write(self, process: Process) -> None:
        assert process.stdin
        # If it has died, the reader finds out and says why.
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError):
            async with process.stdin:
                async for line in self._unsent:
                    await process.stdin.send(line)

    def _send(self, line: bytes) -> None:
        with suppress(anyio.ClosedResourceError):
            self._outbox.send_nowait(line)

    async def _handle(self, frame: Frame) -> Result | None:
        match frame:
            case frames.System():
                if frame.subtype == "init" and frame.session_id:
                    self.thread = frame.session_id
                    await self._host.record(ThreadOpened(self._agent, frame.session_id))
                elif frame.subtype == "api_retry":
                    self._host.show(Progress("Claude Code's request failed, and it is retrying"))
                    await self._host.sending(self._sent)
            case frames.StreamEvent():
                self.worked = True
                if not frame.parent_tool_use_id:
                    self.meter.follow(frame.event)
                piece = frame.event.delta
                if (text := piece.text or piece.thinking) and not frame.parent_tool_use_id:
                    self._host.show(Delta(self._agent, text, reasoning=not piece.text))
            case frames.Assistant():
                await self._heard(frame)
            case frames.User():
                for block in frame.message.blocks:
                    if block.type == "tool_result":
                        await self._finish(block)
            case ControlRequest():
                await self._requested(frame)
            case frames.ControlCancel():
                if call := self._requests.get(frame.request_id):
                    call.asking.cancel()
            case Result():
                self.meter.result = frame
                return frame
            case _:
                assert_never(frame)
        return None

    async def _heard(self, frame: frames.Assistant) -> None:
        self.api_error = frame.error
        if frame.error:
            return
        self.worked = True
        self.meter.note(frame.message)
        for block in frame.message.blocks:
            if block.type == "tool_use":
                await self._start(block.id, block.name, block.input)
            elif not frame.parent_tool_use_id:  # A subagent's words are its tool call's result.
                self._reasoning += block.thinking
                if block.text:
                    await self._host.record(Replied(self._agent, block.text, self._reasoning))
                    self._reasoning = ""

    async def _start(self, key: str, tool: str, arguments: Input) -> _Call:
        """Log a call, once, under an id of ours: a gateway's ids need not be distinct."""
        if key not in self._calls:
            use = assess(self._host, tool, arguments)
            call = self._calls[key] = _Call(new_call_id(), use)
            await self._host.record(
                ToolStarted(self._agent, call.id, use.kind, tool, use.subject, use.arguments)
            )
        return self._calls[key]

    async def _requested(self, frame: ControlRequest) -> None:
        request = frame.request
        if request.subtype != "can_use_tool":
            self._send(frames.unsupported(frame.request_id))
            return
        key = request.tool_use_id or frame.request_id
        call = await self._start(key, request.tool_name, request.input)
        # Judge what will really run, as things stand now: an earlier call may have made a symlink.
        call.use = assess(self._host, request.tool_name, request.input)
        call.quotes = quotes(request.tool_name, request.input)
        call.asking = anyio.CancelScope()
        self._requests[frame.request_id] = call
        self._tasks.start_soon(self._answer, frame, call)

    async def _answer(self, frame: ControlRequest, call: _Call) -> None:
        host = self._host
        with call.asking as asking:
            if refusal := await self._refusal(call):
                call.denied = True
                self._send(frames.deny(frame.request_id, refusal))
                return
            if call.use.kind in ("read", "search"):
                # Claude Code sends a result on at once, so only now is the log ahead of the bytes.
                await host.sending(size := call.use.reads, call.use.files)
                call.declared = size
        if asking.cancel_called:
            return
        call.tracked = tracked = anyio.Event()
        writes = call.use.writes
        try:
            async with nullcontext() if writes == () else host.editing(call.id, writes):
                self._send(frames.allow(frame.request_id, frame.request.input))
                with anyio.CancelScope(shield=True):
                    await call.over.wait()
        finally:
            tracked.set()

    async def _refusal(self, call: _Call) -> str | None:
        """Why a call may not run, in words for the model."""
        host, use = self._host, call.use
        if host.off_machine:
            if private := private_name(host, use):
                return _PRIVATE.format(private)
            if in_reach := await private_in_reach(host, use):
                return _PRIVATE.format(in_reach[0])
        if use.question and not await host.permit(use.question, use.subject, use.reason):
            return _SAID_NO
        return None

    async def _finish(self, block: Block) -> None:
        call = self._calls.pop(block.tool_use_id, None)
        if call is None:
            return
        call.asking.cancel()
        call.over.set()
        output = block.output
        size = len(output.encode())
        self._sent += max(size, call.declared)
        files = call.use.files if call.tracked else ()
        if call.tracked and call.quotes and not block.is_error:
            files = tuple(sorted({*files, *await run_sync(quoted_files, self._host.root, output)}))
        if size > call.declared:
            await self._host.sending(size - call.declared, files)
        if call.tracked:
            await call.tracked.wait()
        status = "denied" if call.denied else "failed" if block.is_error else "ok"
        await self._host.record(ToolFinished(call.id, status, clip(output), files))
