"""Reading and writing files for an agent, each as a tool call."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from itertools import islice
from pathlib import Path

from anyio.to_thread import run_sync
from msgspec.structs import replace

from ...core.text import size_text
from ...events import SaysoError, Used
from ...wire import acp
from ...wire.content import ToolFields, ToolKind
from ...wire.errors import Code, RpcError
from ...wire.shapes import Empty
from ...workspace import files
from ...workspace.paths import locate
from ..base import Host, OpenCall
from .translator import Translator


class Files:
    def __init__(self, agent: str, host: Host, translator: Translator) -> None:
        self._agent, self._host, self._translator = agent, host, translator

    async def read(self, params: acp.ReadFile) -> acp.FileText:
        async with self._permitted("read", path=params.path) as call:
            text = await run_sync(_lines, self._path(call), params.line, params.limit)
        await call.finish("ok", text, call.files)
        used = Used(self._agent, call.id, "read", call.place.name, "{}", text, call.files)
        sent = self._host.outgoing(used).output
        await self._host.sending(len(sent.encode()), call.files)
        return acp.FileText(sent)

    async def write(self, params: acp.WriteFile) -> Empty:
        async with self._permitted("edit", path=params.path, content=params.content) as call:
            await files.write(self._path(call), params.content)
        await call.finish("ok", "", call.files)
        return Empty()

    def _path(self, call: OpenCall) -> Path:
        """In the copy, if the agent works on one."""
        place = call.place
        return place.path if place.zone == "outside" else locate(self._host.root, place.name).path

    @asynccontextmanager
    async def _permitted(self, kind: ToolKind, **given: str) -> AsyncGenerator[OpenCall]:
        """A denial or a failure goes back as an error."""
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
    """The text exactly as it is, since the agent may write it back."""
    if path.stat().st_size > files.MAX_FILE_BYTES or not path.is_file():
        raise SaysoError(f"Only a text file of up to {size_text(files.MAX_FILE_BYTES)} is read.")
    start = max(first - 1, 0)
    with path.open(encoding="utf-8", newline="") as file:
        return "".join(islice(file, start, None if limit is None else start + max(limit, 0)))
