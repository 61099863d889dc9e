"""Reading and writing files for an agent, under the same guards as its own tool calls."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from itertools import islice
from pathlib import Path

from anyio.to_thread import run_sync

from ...core.text import clip, size_text
from ...events import SaysoError, ToolFinished, Used
from ...privacy import MARK
from ...wire import acp
from ...wire.content import ToolFields, ToolKind
from ...wire.errors import Code, RpcError
from ...wire.shapes import Empty
from ...workspace import files
from ..base import Host
from ..judging import Use, private_name
from .relay import Call, Relay


class Files:
    def __init__(self, agent: str, host: Host, relay: Relay) -> None:
        self._agent, self._host, self._relay = agent, host, relay
        self._redacted: set[Path] = set()

    async def read(self, params: acp.ReadFile) -> acp.FileText:
        call, use = await self._cleared("read", params.path)
        path = use.places[0].path
        async with self._reporting(call):
            text = await run_sync(_lines, path, params.line, params.limit)
        used = Used(self._agent, call.id, "read", use.subject, use.arguments, text, use.files)
        sent = self._host.outgoing(used).output
        if sent != text:
            self._redacted.add(path)
        await self._host.sending(len(sent.encode()), use.files)
        await self._host.record(ToolFinished(call.id, "ok", clip(text), use.files))
        return acp.FileText(sent)

    async def write(self, params: acp.WriteFile) -> Empty:
        call, use = await self._cleared("edit", params.path)
        path = use.places[0].path
        async with self._reporting(call):
            if path in self._redacted and MARK in params.content:
                raise SaysoError("This would replace text that was withheld from you.")
            await files.write(path, params.content)
        await self._host.record(ToolFinished(call.id, "ok", "", use.files))
        return Empty()

    async def _cleared(self, kind: ToolKind, path: str) -> tuple[Call, Use]:
        host, relay = self._host, self._relay
        call = Call(ToolFields("", kind=kind, raw_input={"path": path}))
        async with relay.order:
            use = await relay.start(call)
        if not use.places or (host.off_machine and private_name(host, use)):
            allowed = False
        elif use.question and not relay.has_allowed(use):
            allowed = await host.permit(use.question, use.subject, use.reason)
        else:
            allowed = True
        if not allowed:
            await host.record(ToolFinished(call.id, "denied"))
            raise RpcError(Code.INVALID_PARAMS, "The user does not allow this.")
        return call, use

    @asynccontextmanager
    async def _reporting(self, call: Call) -> AsyncGenerator[None]:
        try:
            yield
        except (SaysoError, OSError, UnicodeError) as error:
            await self._host.record(ToolFinished(call.id, "failed", str(error)))
            code = Code.NOT_FOUND if isinstance(error, FileNotFoundError) else Code.INTERNAL_ERROR
            raise RpcError(code, str(error)) from error


def _lines(path: Path, first: int, limit: int | None) -> str:
    """The text exactly as it is, since the agent may write it back."""
    if path.stat().st_size > files.MAX_FILE_BYTES or not path.is_file():
        raise SaysoError(f"Only a text file of up to {size_text(files.MAX_FILE_BYTES)} is read.")
    start = max(first - 1, 0)
    with path.open(encoding="utf-8", newline="") as file:
        return "".join(islice(file, start, None if limit is None else start + max(limit, 0)))
