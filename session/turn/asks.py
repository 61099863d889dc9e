"""What a confined program asks for as it works: a file outside its view, or a run of the check."""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

import anyio
import msgspec
from anyio import from_thread
from anyio.lowlevel import current_token

from ...agent.host import OpenCall
from ...core.consent.tool_policy import ToolCall
from ...core.handoff.brief import check_report
from ...events import CheckFinished, SaysoError
from ..workspace import Workspace

_USAGE: Final = "It takes `read PATH...` or `check`."
_MAX_WORDS: Final = 200


class ProgramAsks:
    """The asks of one run of a program. A file is put to the tool policy once, as a read."""

    def __init__(
        self,
        workspace: Workspace,
        begin: Callable[[ToolCall], Awaitable[OpenCall]],
        check: Callable[[], Awaitable[CheckFinished | None]],
    ) -> None:
        self._workspace, self._begin, self._check = workspace, begin, check
        self._answers: dict[str, str] = {}
        self._token, self._one_by_one = current_token(), anyio.Lock()
        self._waiting, self._is_over = anyio.CancelScope(), False

    async def answer(self, verb: str, body: bytes) -> str:
        """The output of the sandbox's command."""
        paths = [os.fsdecode(each) for each in body.split(b"\0")[:_MAX_WORDS] if each]
        async with self._one_by_one:
            try:
                if verb == "check":
                    return check_report(await self._check())
                if verb == "hook":
                    paths = [path for path in paths if os.path.isfile(path)]  # noqa: PTH113
                elif verb != "read" or not paths:
                    return _USAGE
                return "\n".join([await self._read(path) for path in paths])
            except SaysoError as error:
                return str(error)

    def starting(self, folder: str, arguments: Sequence[str]) -> None:
        """Hear, in the watcher's thread, of a program that waits to start with these arguments."""
        paths = (os.path.normpath(Path(folder, word)) for word in arguments[:_MAX_WORDS])
        if wanted := [*filter(self._is_missing, paths)]:
            from_thread.run(self._open, wanted, token=self._token)

    def withdraw(self) -> None:
        """Let a start that waits go on without its files, as the program is being ended."""
        self._is_over = True
        self._waiting.cancel()

    def _is_missing(self, path: str) -> bool:
        """Whether a path is a file of the workspace that a yes could add to the view."""
        workspace = self._workspace
        name = path.removeprefix(f"{workspace.root}/")
        if name == path or path in self._answers or not os.path.isfile(path):  # noqa: PTH113
            return False
        if os.path.lexists(workspace.copy.folder / name):  # It has built one of its own.
            return False
        return not (workspace.view.holds(name) or workspace.privacy.is_private(name))

    async def _open(self, paths: Sequence[str]) -> None:
        with anyio.CancelScope() as self._waiting, suppress(SaysoError):
            async with self._one_by_one:
                for path in () if self._is_over else paths:
                    await self._read(path)

    async def _read(self, path: str) -> str:
        if not (path.isprintable() and os.path.lexists(path)):
            return f"There is no {path!a}."
        if path not in self._answers:
            arguments = msgspec.json.encode({"path": path}).decode()
            call = await self._begin(ToolCall("read", "open", arguments, path, paths=(path,)))
            denial = await call.permit()
            self._answers[path] = denial.reason if denial else f"You can now read {path}."
            await call.finish(denial.status if denial else "ok", self._answers[path])
        return self._answers[path]
