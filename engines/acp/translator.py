"""One prompt to a running agent: its updates become events, its requests tool calls.

The peer runs handlers concurrently, so each takes its turn at one fair lock to keep the order of
the messages. None holds that lock while it waits for a person.
"""

import json
import os
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Final, cast

import anyio
from anyio.to_thread import run_sync
from msgspec import structs
from msgspec.structs import replace

from ...agent.host import CallHost, OpenCall
from ...core.consent.tool_policy import ToolCall
from ...core.text import one_line, size_text
from ...events import Delta, Replied, SaysoError, ToolKind, Used, Warned
from ...wire import acp, content
from ...wire.content import DiffContent, ToolFields
from ...wire.framing import Code, RpcError
from ...wire.shapes import Empty
from ...workspace.files import operations
from ...workspace.paths import locate
from .profiles import Profile

# To move or delete is no plain edit: it can be done to a folder, and need not name all it touches.
_KINDS: Final[dict[str | None, ToolKind]] = {
    "read": "read",
    "search": "search",
    "edit": "edit",
    "execute": "execute",
    "fetch": "fetch",
}
_PATH_KEYS: Final = ("path", "file_path", "filePath", "filepath")


_DETAILS_S: Final = 2
_MAX_REPLY_CHARS: Final = 16_000_000


@dataclass
class _AcpCall:
    fields: ToolFields
    logged: OpenCall | None = None
    allowed: bool | None = None
    detailed: anyio.Event = field(default_factory=anyio.Event)
    asking: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class AcpTranslator:
    def __init__(self, agent: str, host: CallHost, profile: Profile) -> None:
        self.session: str | None = None
        """The session's id, set when the prompt goes. Updates before that are a replay."""
        self.worked = False
        """Whether the model has produced anything."""
        self.spent: float | None = None
        """What the agent's whole session has cost, in dollars."""
        self.order = anyio.Lock()
        self._agent, self._host, self._profile = agent, host, profile
        self._calls: dict[str, _AcpCall] = {}
        self._said: list[str] = []
        self._thought: list[str] = []
        self._reply_chars = 0

    async def update(self, params: acp.SessionUpdate) -> None:
        if params.session_id != self.session:
            return
        async with self.order:
            match update := params.update:
                case content.AgentChunk(content.TextContent(text)):
                    self._add_piece(self._said, Delta(self._agent, text))
                case content.ThoughtChunk(content.TextContent(text)):
                    self._add_piece(self._thought, Delta(self._agent, text, reasoning=True))
                case content.ToolCallStart() | content.ToolCallUpdate():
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
        return acp.Permission(acp.CancelledOutcome() if chosen is None else acp.Selected(chosen))

    def translate(self, fields: ToolFields) -> ToolCall:
        return _translate(fields, self._profile, self._host.root)

    async def begin(self, call: ToolCall) -> OpenCall:
        """Log the reply so far, and then a tool call. The caller holds the `order` lock."""
        await self.end_reply()
        return await self._host.begin(call)

    async def end_reply(self) -> None:
        text, reasoning = "".join(self._said), "".join(self._thought)
        self._said, self._thought, self._reply_chars = [], [], 0
        if text or reasoning:
            await self._host.record(Replied(self._agent, text, reasoning))

    def _add_piece(self, pieces: list[str], delta: Delta) -> None:
        self.worked = True
        self._reply_chars += len(delta.text)
        if self._reply_chars > _MAX_REPLY_CHARS:
            raise SaysoError(f"The reply of {self._agent} went on without end. Try again.")
        # JavaScript cuts text between the halves of a surrogate pair, which cannot be stored.
        text = delta.text.encode(errors="replace").decode()
        pieces.append(text)
        self._host.show(structs.replace(delta, text=text))

    def _note(self, fields: ToolFields) -> _AcpCall:
        """Merge an update into its tool call. Some agents leave blank what they said before."""
        self.worked = True
        call = self._calls.setdefault(fields.tool_call_id, _AcpCall(fields))
        news = {name: value for name, value in structs.asdict(fields).items() if value}
        call.fields = structs.replace(call.fields, **news)
        if fields.locations or fields.raw_input:
            call.detailed.set()
        return call

    async def _start(self, call: _AcpCall) -> OpenCall:
        """Log a tool call once, and go by the latest account of it."""
        if call.logged:
            await call.logged.revise(self.translate(call.fields))
        else:
            call.logged = await self.begin(self.translate(call.fields))
        return call.logged

    async def _progress(self, call: _AcpCall) -> None:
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
            if isinstance(part, content.ToolOutputBlock)
            and isinstance(part.content, content.TextContent)
        ).encode(errors="replace")
        failure = "denied" if call.allowed is False else "failed"
        await logged.finish("ok" if call.fields.status == "completed" else failure, output.decode())


class FileRequests:
    """Reads and writes files for an ACP agent, each as a tool call that the session decides."""

    def __init__(self, agent: str, host: CallHost, translator: AcpTranslator) -> None:
        self._agent, self._host, self._translator = agent, host, translator

    async def read(self, params: acp.ReadFileParams) -> acp.FileText:
        async with self._permitted("read", path=params.path) as call:
            text = await run_sync(_lines, self._path(call), params.line, params.limit)
        await call.finish("ok", text, call.files)
        used = Used(self._agent, call.id, "read", call.place.name, "{}", text, call.files)
        sent = self._host.redact(used).output
        await self._host.declare_egress(len(sent.encode()), call.files)
        return acp.FileText(sent)

    async def write(self, params: acp.WriteFileParams) -> Empty:
        async with self._permitted("edit", path=params.path, content=params.content) as call:
            await operations.write(self._path(call), params.content)
        await call.finish("ok", "", call.files)
        return Empty()

    def _path(self, call: OpenCall) -> Path:
        """The file that a call names: in the copy, if the agent works on one."""
        place = call.place
        return place.path if place.zone == "outside" else locate(self._host.root, place.name).path

    @asynccontextmanager
    async def _permitted(self, kind: content.ToolKind, **given: str) -> AsyncGenerator[OpenCall]:
        """Run a block as a permitted tool call. A denial or failure becomes an RPC error."""
        made = self._translator.translate(ToolFields("", kind=kind, raw_input=given))
        async with self._translator.order:
            call = await self._translator.begin(replace(made, runner="sayso"))
        if denial := await call.permit():
            await call.finish(denial.status, denial.reason)
            raise RpcError(Code.INVALID_PARAMS, denial.reason)
        try:
            yield call
        except (SaysoError, OSError, UnicodeError) as error:
            await call.finish("failed", str(error))
            code = Code.NOT_FOUND if isinstance(error, FileNotFoundError) else Code.INTERNAL_ERROR
            raise RpcError(code, str(error)) from error


def _lines(path: Path, first: int, limit: int | None) -> str:
    """A range of a file's lines exactly as they are, since the agent may write them back."""
    if path.stat().st_size > operations.MAX_FILE_BYTES or not path.is_file():
        raise SaysoError(
            f"Only a text file of up to {size_text(operations.MAX_FILE_BYTES)} is read."
        )
    start = max(first - 1, 0)
    with path.open(encoding="utf-8", newline="") as file:
        return "".join(islice(file, start, None if limit is None else start + max(limit, 0)))


def _translate(fields: ToolFields, profile: Profile, root: Path) -> ToolCall:
    raw: object = fields.raw_input
    given = cast(dict[str, object], raw) if isinstance(raw, dict) else {"input": raw} if raw else {}
    arguments = json.dumps(given, ensure_ascii=False).encode(errors="replace").decode()
    kind = _KINDS.get(fields.kind, "other")
    is_web = kind == "fetch" or "url" in given or fields.title == "websearch"
    paths = [location.path for location in fields.locations or ()]
    paths += [part.path for part in fields.content or () if isinstance(part, DiffContent)]
    paths += [path for key in _PATH_KEYS if isinstance(path := given.get(key), str)]
    call = ToolCall(
        kind="other" if "command" in given and kind != "execute" else kind,
        tool=fields.kind or one_line(fields.title or "tool"),
        arguments=arguments,
        text=f"{fields.title or 'A tool'} {arguments}".removesuffix(" {}"),
        paths=tuple(dict.fromkeys(paths)),
        destination="the web" if is_web else "",
        hears_why=False,
        is_tracked=not profile.asks_first,
    )
    match call.kind, given:
        case "execute", {"command": str(command)}:
            return replace(call, text=command)
        case "search", {"pattern": str(pattern)}:
            within = call.paths or (".",)
            subject = f"{pattern} in {', '.join(within)}"
            return replace(call, subject=subject, paths=within, glob=pattern)
        case "search", _:
            return replace(call, paths=call.paths or (".",), glob=None)
        case "read", _:
            read = (os.path.normpath(root / os.path.expanduser(path)) for path in call.paths)  # noqa: PTH111
            attached = (file for path in read for file in profile.attachments(root, Path(path)))
            return replace(call, attached=tuple(map(str, attached)))
        case _:
            return call
