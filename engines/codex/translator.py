"""The JSON that Codex writes, in its stream and its rollout file, and what it becomes in sayso.

Only what sayso uses is declared. The CLI gains frames, items and fields with most releases, so a
frame's `type` says which fields are set, and the rest is passed over.

The stream gives usage only for a turn that succeeds, and only as the thread's total. It does not
mention a command that the sandbox blocked, although the model is sent that command's output.

Codex waits for nobody, so a call is logged as it is reported, and not before it runs.
"""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Final

import msgspec
from anyio import to_thread
from anyio.abc import AnyByteReceiveStream
from msgspec import Struct

from ...agent.host import CallHost, OpenCall
from ...core.command_line import split_commands, words_of
from ...core.consent.tool_policy import ToolCall
from ...core.text import one_line
from ...events import Delta, Progress, Replied, ThreadOpened, ToolStatus, UsageReported, Warned
from ...wire.framing import BadFrameError, Lines
from ...workspace.paths import Place, locate
from ..agent_folder import find_record

_THREAD: Final = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
GUARDED: Final = (".git", ".codex", ".agents", ".aws")
"""The folders of a workspace that Codex's sandbox keeps read-only."""


_MAX_WORDS: Final = 200
_SAMPLE_CHARS: Final = 200_000

_NO_APPROVAL: Final = "It needs an approval, which Codex cannot pass on to you."
_BLOCKED: Final = re.compile(
    r'[^\n"\\]{0,200}(?:Read-only file system|Operation not permitted|Permission denied)'
)


class CodexUsage(Struct, frozen=True):
    """The tokens of a thread, over all of its turns."""

    input_tokens: int = 0
    output_tokens: int = 0


class Problem(Struct, frozen=True):
    message: str = ""


class ChangedPath(Struct, frozen=True):
    path: str


class CodexItem(Struct, frozen=True):
    id: str = ""
    type: str = ""
    status: str = ""
    text: str = ""
    message: str = ""
    command: str = ""
    aggregated_output: str = ""
    exit_code: int | None = None
    changes: tuple[ChangedPath, ...] = ()
    server: str = ""
    tool: str = ""
    arguments: Any = None
    result: Any = None
    error: Problem | None = None


class CodexFrame(Struct, frozen=True):
    type: str
    thread_id: str = ""
    message: str = ""
    item: CodexItem = CodexItem()
    usage: CodexUsage | None = None
    error: Problem = Problem()


async def read_frames(output: AnyByteReceiveStream) -> AsyncGenerator[CodexFrame]:
    lines = Lines(output)
    while line := await lines.receive():
        try:
            frame = msgspec.json.decode(line, type=CodexFrame)
        except (ValueError, RecursionError) as error:
            raise BadFrameError(str(error)) from None
        yield frame


class _RolloutPart(Struct, frozen=True):
    text: str = ""


class _Info(Struct, frozen=True):
    total_token_usage: CodexUsage


class _Payload(Struct, frozen=True):
    info: _Info | None = None
    output: str | list[_RolloutPart] | None = None


class _RolloutLine(Struct, frozen=True):
    payload: _Payload


@dataclass(frozen=True, slots=True)
class Rollout:
    """What was read from the file in which Codex records a thread."""

    end: int = 0
    """The offset up to which the file was read."""
    usage: CodexUsage | None = None
    outputs: tuple[str, ...] = ()
    """The results of tools, as the model got them."""


def find_rollout(home: Path, thread: str | None) -> Path | None:
    if not (thread and _THREAD.fullmatch(thread)):
        return None
    return find_record(home, f"sessions/*/*/*/rollout-*-{thread}.jsonl")


def read_rollout(home: Path, thread: str | None, start: int = 0) -> Rollout:
    if not (path := find_rollout(home, thread)):
        return Rollout()
    usage: CodexUsage | None = None
    outputs: list[str] = []
    with path.open("rb") as file:
        file.seek(start)
        for line in file:
            # The file has many other kinds of line, and a crash can cut its last.
            with suppress(ValueError, RecursionError):
                match msgspec.json.decode(line, type=_RolloutLine).payload:
                    case _Payload(info=_Info(total)):
                        usage = total
                    case _Payload(output=str(text)):
                        outputs.append(text)
                    case _Payload(output=list(parts)):
                        outputs.append("".join(part.text for part in parts))
                    case _:
                        pass
        return Rollout(file.tell(), usage, tuple(outputs))


@dataclass(frozen=True, slots=True)
class _CodexCall:
    made: ToolCall
    status: ToolStatus
    output: str = ""
    files: tuple[str, ...] = ()
    """The files whose text is in a command's output."""


class CodexTranslator:
    def __init__(self, agent: str, host: CallHost, sent: int) -> None:
        self.thread: str | None = None
        self.last: CodexFrame | None = None
        """The frame that ended the turn."""
        self.worked = False
        """Whether the model has produced anything."""
        self._agent, self._host = agent, host
        self._handoff_bytes, self._result_bytes = sent, 0
        self._calls: dict[str, OpenCall] = {}
        self._warned: set[str] = set()
        self._complaints: set[str] = set()
        self._reasoning = ""
        self._rejected: str | None = None
        self._edited = False

    @property
    def stopped_by(self) -> str | None:
        """The rejected call that Codex found no way around, unless it has made an edit."""
        return None if self._edited else self._rejected

    async def handle(self, frame: CodexFrame) -> None:
        match frame.type:
            case "thread.started":
                self.thread = frame.thread_id
                await self._host.record(ThreadOpened(self._agent, frame.thread_id))
            case "item.started" | "item.completed":
                await self._item(frame.item, is_over=frame.type == "item.completed")
            case "error" if frame.message.startswith("Reconnecting"):
                self._host.show(Progress("Codex's request failed, and it is retrying"))
                await self._host.declare_egress(self._handoff_bytes + self._result_bytes)
            case "turn.completed" | "turn.failed":
                self.last = frame
            case _:
                pass

    async def settle(self, before: Rollout, since: Rollout) -> None:
        """Log what only the thread's rollout file tells: usage, and blocked commands."""
        if self._reasoning:
            await self._host.record(Replied(self._agent, "", self._reasoning))
        if total := (self.last and self.last.usage) or since.usage:
            start = before.usage or CodexUsage()
            tokens = (
                max(total.input_tokens - start.input_tokens, 0),
                max(total.output_tokens - start.output_tokens, 0),
            )
            await self._host.record(UsageReported(self._agent, *tokens))
        for output in since.outputs:
            if unseen := _complaints(output) - self._complaints:
                await self._warn(f"A command of Codex's was blocked: {one_line(min(unseen), 300)}")
        if (size := sum(len(output.encode()) for output in since.outputs) - self._result_bytes) > 0:
            await self._host.declare_egress(size)

    async def _item(self, item: CodexItem, *, is_over: bool) -> None:
        self.worked |= item.type != "error"
        match item.type:
            case "error":
                await self._warn(f"Codex: {without_urls(item.message)}")
            case "reasoning" if is_over:
                self._reasoning = f"{self._reasoning}\n\n{item.text}".strip()
                self._host.show(Delta(self._agent, item.text, reasoning=True))
            case "agent_message" if is_over and item.text:
                self._host.show(Delta(self._agent, item.text))
                await self._host.record(Replied(self._agent, item.text, self._reasoning))
                self._reasoning = ""
            case _:
                if call := await to_thread.run_sync(_read_call, self._host.root, item):
                    if item.id not in self._calls:
                        self._calls[item.id] = await self._host.begin(call.made)
                    if is_over:
                        await self._finish(self._calls.pop(item.id), call)

    async def _finish(self, logged: OpenCall, call: _CodexCall) -> None:
        self._complaints |= _complaints(call.output)
        await logged.revise(call.made)
        await logged.finish(call.status, call.output, call.files)
        self._result_bytes += logged.sent
        if call.status == "denied":
            subject = one_line(call.made.text or ", ".join(call.made.paths), 300)
            self._rejected = f"Codex was refused `{subject}`. {_NO_APPROVAL}"
            await self._warn(self._rejected)
        elif call.status == "ok":
            self._rejected = None
            self._edited |= call.made.kind == "edit"

    async def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            await self._host.record(Warned(text))


def _complaints(output: str) -> set[str]:
    """The lines that tell of a blocked command, alike in plain text and inside a JSON string."""
    return set(_BLOCKED.findall(re.sub(r"\\[nrt]|[\r\t]", "\n", output)))


def without_urls(message: str) -> str:
    """A message with each URL cut to its host, since the rest can hold a key."""
    return re.sub(r"(\w+://)(?:[^/\s]*@)?([^/?#\s,)]*)[^\s,)]*", r"\1\2", message)


def _read_call(root: Path, item: CodexItem) -> _CodexCall | None:
    """The tool call that an item of Codex's stream reports, if any. This reads files."""
    output, files = "", ()
    match item.type:
        case "command_execution":
            command, output = _unwrap(item.command), item.aggregated_output
            files = tuple(_shown_files(root, command, output)) if output else ()
            made = ToolCall("execute", "shell", _json(command=command), command)
            # A rejected command is reported as a failed one that never ran.
            is_rejected = item.status == "failed" and item.exit_code is None and not output
        case "file_change":
            places = [locate(root, change.path) for change in item.changes]
            paths = tuple(place.name for place in places)
            made = ToolCall("edit", "apply_patch", _json(paths=paths), paths=paths)
            is_rejected = item.status == "failed" and any(map(_needs_approval, places))
        case "mcp_tool_call":
            tool = f"{item.server}.{item.tool}"
            output = item.error.message if item.error else msgspec.json.encode(item.result).decode()
            made = ToolCall("other", tool, _json(arguments=item.arguments), tool)
            is_rejected = bool(item.error and re.search("approval|rejected|cancelled", output))
        case _:
            return None
    if is_rejected or item.status == "declined":
        return _CodexCall(made, "denied", output, files)
    return _CodexCall(made, "ok" if item.status == "completed" else "failed", output, files)


def _json(**arguments: object) -> str:
    return msgspec.json.encode(arguments).decode()


def _needs_approval(place: Place) -> bool:
    return place.zone != "inside" or place.name.partition("/")[0] in GUARDED


def _unwrap(command: str) -> str:
    """A command in the model's own words, without the `bash -lc` around them."""
    match split_commands(command):
        case [[shell, "-c" | "-lc", inner]] if PurePath(shell).name.endswith("sh"):
            return inner
        case _:
            return command


def _shown_files(root: Path, command: str, output: str) -> Iterator[str]:
    """The files that a shell command read: it names them, and a line of each came back."""
    for word in words_of(command)[:_MAX_WORDS]:
        with suppress(OSError, ValueError):
            place = locate(root, word)
            if place.path.is_file():
                with place.path.open(encoding="utf-8", errors="replace") as file:
                    lines = set(map(str.strip, file.read(_SAMPLE_CHARS).splitlines()))
                if any(len(line) > 2 and line in output for line in lines):
                    yield place.name
