"""One conversation with a running Claude Code: its frames become events, its requests tool calls.

One task reads frames, and never waits for a person. Each permission request has a task of its own.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import assert_never

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled
from anyio.to_thread import run_sync

from ...core.handoff import Handoff
from ...events import Delta, Progress, Replied, ThreadOpened
from ...wire.framing import Lines
from ...workspace.child import Child
from ..base import Host, OpenCall
from . import frames
from .frames import Block, ControlRequest, Frame, Input, Result
from .tools import quoted_files, quotes, translate
from .usage import Meter


@dataclass
class _Call:
    logged: OpenCall
    quotes: bool = False
    asking: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Translator:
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

    async def converse(self, process: Child, handoff: Handoff) -> Result | None:
        """Send the handoff, and follow the work to its result or to the end of the output."""
        lines = Lines(process.stdout)
        self._tasks.start_soon(self._write, process)
        self._sent = handoff.size
        with self._outbox:
            self._outbox.send_nowait(frames.prompt(handoff.text, handoff.brief.images))
            while line := await lines.receive():
                frame = frames.decode(line)
                if frame and (result := await self._handle(frame)):
                    return result
        return None

    def close(self) -> None:
        """Withdraw every question."""
        self._outbox.close()
        self._unsent.close()
        for call in self._calls.values():
            call.asking.cancel()

    async def _write(self, process: Child) -> None:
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
        if key not in self._calls:
            self._calls[key] = _Call(await self._host.begin(translate(tool, arguments)))
        return self._calls[key]

    async def _requested(self, frame: ControlRequest) -> None:
        request = frame.request
        if request.subtype != "can_use_tool":
            self._send(frames.unsupported(frame.request_id))
            return
        key = request.tool_use_id or frame.request_id
        call = await self._start(key, request.tool_name, request.input)
        # Judge what will really run, as things stand now: an earlier call may have made a symlink.
        await call.logged.revise(translate(request.tool_name, request.input))
        call.quotes = quotes(request.tool_name, request.input)
        call.asking = anyio.CancelScope()
        self._requests[frame.request_id] = call
        self._tasks.start_soon(self._answer, frame, call)

    async def _answer(self, frame: ControlRequest, call: _Call) -> None:
        with call.asking:
            denial = await call.logged.permit()
            await checkpoint_if_cancelled()
            if denial:
                self._send(frames.deny(frame.request_id, denial.reason))
            else:
                self._send(frames.allow(frame.request_id, frame.request.input))

    async def _finish(self, block: Block) -> None:
        if call := self._calls.pop(block.tool_use_id, None):
            call.asking.cancel()
            quoting = block.output if call.quotes and not block.is_error else ""
            files = await run_sync(quoted_files, self._host.root, quoting)
            await call.logged.finish("failed" if block.is_error else "ok", block.output, files)
            self._sent += call.logged.sent
