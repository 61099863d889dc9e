"""One conversation with a running Claude Code: its frames become events, its requests tool calls.

One task reads frames, and never waits for a person. Each permission request has a task of its own.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, assert_never

import anyio
import msgspec
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled
from anyio.to_thread import run_sync
from msgspec.structs import replace

from ...agent.host import CallHost, OpenCall
from ...core.consent.tool_policy import FILE_KINDS, ToolCall
from ...core.handoff.brief import Handoff
from ...events import Delta, Progress, Replied, ThreadOpened, ToolKind, UsageReported
from ...wire.framing import Lines
from ...workspace.paths import locate
from ...workspace.process import Child
from . import frames
from .frames import (
    ClaudeFrame,
    ClaudeMessage,
    ClaudeUsage,
    ControlRequest,
    Input,
    MessageBlock,
    ResultFrame,
    Streamed,
)

_KINDS: Final[dict[str, ToolKind]] = {
    "Read": "read",
    "Glob": "search",
    "Grep": "search",
    "Edit": "edit",
    "NotebookEdit": "edit",
    "Write": "edit",
    "Bash": "execute",
    "WebFetch": "fetch",
    "WebSearch": "fetch",
}
_SUBAGENTS: Final = ("Agent", "Task")  # Claude Code takes the second for the first.
_MAX_PATH_CHARS: Final = 1_024


class UsageMeter:
    """Adds up the tokens and cost of one run of Claude Code."""

    def __init__(self) -> None:
        self.result: ResultFrame | None = None
        self.is_mid_message = False
        """Whether the API is still answering, so Claude Code has not counted this request."""
        self._messages: dict[str, ClaudeUsage] = {}
        self._streaming = ""

    def note(self, message: ClaudeMessage) -> None:
        """Count a message's usage once, though each of its blocks repeats it."""
        if message.usage:
            self._messages.setdefault(message.id, message.usage)

    def follow(self, event: Streamed) -> None:
        if event.message:
            self.note(event.message)
            self._streaming, self.is_mid_message = event.message.id, True
        elif event.usage and (start := self._messages.get(self._streaming)):
            self._messages[self._streaming] = ClaudeUsage(
                start.prompt_tokens, event.usage.output_tokens
            )
            self.is_mid_message = False

    def usage(self, agent: str, before_usd: float, total_usd: float | None) -> UsageReported:
        """This run's tokens and cost. Claude Code's total counts on from `before_usd`."""
        if total_usd is not None and total_usd >= before_usd:
            total_usd = round(total_usd - before_usd, 10)
        stated = self.result and self.result.usage
        if not (used := [stated] if stated else self._messages.values()):
            return UsageReported(agent, cost_usd=total_usd)
        read = sum(each.prompt_tokens for each in used)
        return UsageReported(agent, read, sum(each.output_tokens for each in used), total_usd)


@dataclass
class _ClaudeCall:
    logged: OpenCall
    quotes: bool = False
    asking: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class ClaudeTranslator:
    def __init__(self, agent: str, host: CallHost, tasks: TaskGroup) -> None:
        self.api_error: str | None = None
        self.worked = False
        """Whether the model has produced anything."""
        self.meter = UsageMeter()
        self.thread: str | None = None
        self._agent, self._host, self._tasks = agent, host, tasks
        self._outbox, self._unsent = anyio.create_memory_object_stream[bytes](float("inf"))
        self._calls: dict[str, _ClaudeCall] = {}
        self._requests: dict[str, _ClaudeCall] = {}
        self._reasoning = ""
        self._sent = 0

    async def converse(self, process: Child, handoff: Handoff) -> ResultFrame | None:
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
        """Withdraw every open question, and stop writing to Claude Code."""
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

    async def _handle(self, frame: ClaudeFrame) -> ResultFrame | None:
        match frame:
            case frames.System():
                if frame.subtype == "init" and frame.session_id:
                    self.thread = frame.session_id
                    await self._host.record(ThreadOpened(self._agent, frame.session_id))
                elif frame.subtype == "api_retry":
                    self._host.show(Progress("Claude Code's request failed, and it is retrying"))
                    await self._host.declare_egress(self._sent)
            case frames.StreamEvent():
                self.worked = True
                if not frame.parent_tool_use_id:
                    self.meter.follow(frame.event)
                piece = frame.event.delta
                if (text := piece.text or piece.thinking) and not frame.parent_tool_use_id:
                    self._host.show(Delta(self._agent, text, reasoning=not piece.text))
            case frames.Assistant():
                await self._on_message(frame)
            case frames.UserFrame():
                for block in frame.message.blocks:
                    if block.type == "tool_result":
                        await self._finish(block)
            case ControlRequest():
                await self._on_request(frame)
            case frames.ControlCancel():
                if call := self._requests.get(frame.request_id):
                    call.asking.cancel()
            case ResultFrame():
                self.meter.result = frame
                return frame
            case _:
                assert_never(frame)
        return None

    async def _on_message(self, frame: frames.Assistant) -> None:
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

    async def _start(self, key: str, tool: str, arguments: Input) -> _ClaudeCall:
        if key not in self._calls:
            self._calls[key] = _ClaudeCall(await self._host.begin(_translate(tool, arguments)))
        return self._calls[key]

    async def _on_request(self, frame: ControlRequest) -> None:
        request = frame.request
        if request.subtype != "can_use_tool":
            self._send(frames.unsupported(frame.request_id))
            return
        key = request.tool_use_id or frame.request_id
        call = await self._start(key, request.tool_name, request.input)
        # Judge what will really run, as things stand now: an earlier call may have made a symlink.
        await call.logged.revise(_translate(request.tool_name, request.input))
        call.quotes = _quotes_files(request.tool_name, request.input)
        call.asking = anyio.CancelScope()
        self._requests[frame.request_id] = call
        self._tasks.start_soon(self._answer, frame, call)

    async def _answer(self, frame: ControlRequest, call: _ClaudeCall) -> None:
        with call.asking:
            denial = await call.logged.permit()
            await checkpoint_if_cancelled()
            if denial:
                self._send(frames.deny(frame.request_id, denial.reason))
            else:
                self._send(frames.allow(frame.request_id, frame.request.input))

    async def _finish(self, block: MessageBlock) -> None:
        if call := self._calls.pop(block.tool_use_id, None):
            call.asking.cancel()
            quoting = block.output if call.quotes and not block.is_error else ""
            files = await run_sync(_quoted_files, self._host.root, quoting)
            await call.logged.finish("failed" if block.is_error else "ok", block.output, files)
            self._sent += call.logged.sent


def _translate(tool: str, arguments: Input) -> ToolCall:
    encoded, kind = msgspec.json.encode(arguments).decode(), _KINDS.get(tool, "other")
    call = ToolCall(kind, tool, encoded, f"{tool} {encoded}", paths=_paths(kind, tool, arguments))
    match kind, arguments:
        case "execute", {"command": str(command)}:
            return replace(call, text=command)
        case "search", {"pattern": str(pattern)}:
            subject = " in ".join((pattern, *call.paths))
            return replace(call, subject=subject, glob="" if tool == "Grep" else pattern)
        case "search", _:
            return replace(call, glob=None)
        case _ if tool.startswith("mcp__"):  # sayso's config cannot declare such a server local.
            return replace(call, destination=f"the MCP server {tool.split('__')[1]}")
        case _:
            # A subagent's own calls come to us one by one.
            return replace(call, is_tracked=tool in _SUBAGENTS)


def _quotes_files(tool: str, arguments: Input) -> bool:
    """Whether a call's result holds lines of files that are not known beforehand."""
    return tool == "Grep" and arguments.get("output_mode") == "content"


def _quoted_files(root: Path, output: str) -> tuple[str, ...]:
    """The files that a search's result quotes, each match being a line that starts `path:`."""
    lines = (line[:_MAX_PATH_CHARS] for line in output.split("\n"))
    heads = {line[: colon.start()] for line in lines for colon in re.finditer(":", line)}
    names: set[str] = set()
    for head in heads:
        with suppress(ValueError, OSError):
            if (root / head).is_file():
                names.add(locate(root, head).name)
    return tuple(sorted(names))


def _paths(kind: ToolKind, tool: str, arguments: Input) -> tuple[str, ...]:
    if kind == "search":
        path = arguments.get("path") or "."
    else:
        path = arguments.get("notebook_path" if tool == "NotebookEdit" else "file_path")
    return (path,) if kind in FILE_KINDS and isinstance(path, str) else ()
