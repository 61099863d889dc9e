"""Running a command line in the workspace, inside a sandbox where there is one."""

import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Final, Literal

import anyio
from anyio.to_thread import run_sync
from msgspec.structs import replace

from ..events import CheckFinished, Value
from ..privacy.credentials import without_secrets
from .process import Output, communicate, spawn
from .sandbox import Diagnosis, Sandbox, find_sandbox
from .sandbox.discovery import with_private_tmp
from .sandbox.planner import Planner
from .sandbox.planner import Walls as Walls

_CANNOT_RUN: Final = 126
"""What a shell exits with for a command that it cannot start."""

_NO_GIT: Final = "[git's history may hold a private file, so it is hidden. Work without git.]"

NO_BYTECODE: Final = {"PYTHONDONTWRITEBYTECODE": "1"}
"""Python takes cached bytecode for current after an edit of the same size in the same second."""


class Ran(Value, frozen=True):
    exit_code: int | None
    """None if it ran out of time."""
    output: str
    """stdout and stderr, in the order written, as a terminal would be left showing them."""


class Shell:
    def __init__(self, root: Path, environ: Mapping[str, str], walls: Walls) -> None:
        self.root, self.walls, self.privacy = root, walls, walls.privacy
        self.environ = environ
        """What an engine's program may inherit. A command gets none of its secrets."""
        self._environ = without_secrets(environ, walls.secret_names) | NO_BYTECODE
        self._planner = Planner(root, environ, walls)
        self._found: Sandbox | Diagnosis | None = None

    async def is_sandboxed(self) -> bool:
        """The answer never changes, so a command that needed no question cannot run bare."""
        return await self._sandbox() is not None

    async def run(self, command: str, timeout_s: float, *, network: bool = False) -> Ran:
        shell = shutil.which("bash", path=os.defpath) or "/bin/sh"
        # An outer shell joins the streams, so that even a syntax error keeps its place and line.
        argv = ["/bin/sh", "-c", 'exec "$0" -c "$1" 2>&1 </dev/null', shell, command]
        try:
            if sandbox := await self._sandbox():
                return await self._run_confined(sandbox, argv, timeout_s, network)
            return await _run(argv, self.root, self._environ, timeout_s)
        except (OSError, ValueError) as error:
            return Ran(_CANNOT_RUN, f"The command could not be started: {error}")

    async def check(
        self, command: str, phase: Literal["before", "after"], timeout_s: float, *, network: bool
    ) -> CheckFinished:
        ran = await self.run(command, timeout_s, network=network)
        late = f"\n[The check was stopped after {timeout_s:g} s. See check_timeout_s.]"
        output = ran.output + late * (ran.exit_code is None)
        return CheckFinished(phase, ran.exit_code == 0, ran.exit_code, command, output)

    async def hide_private(
        self, argv: Sequence[str], keep: Collection[Path] | None = None
    ) -> list[str] | None:
        """Wrap a program so that it sees no private or hidden file. None if there is no sandbox.

        Its network, home and writes stay as they are. Start it in the workspace. With `keep`,
        the machine's credentials are hidden too, all but those.
        """
        if sandbox := await self._sandbox():
            return sandbox.wrap(argv, await run_sync(self._planner.hide_private, keep))
        return None

    async def _sandbox(self) -> Sandbox | None:
        if self._found is None:
            found = await find_sandbox(self._environ, (self.root, *self.walls.writable))
            self._found = self._found or found
        return self._found if isinstance(self._found, Sandbox) else None

    async def _run_confined(
        self, sandbox: Sandbox, argv: Sequence[str], timeout_s: float, network: bool
    ) -> Ran:
        layout, watch = await run_sync(partial(self._planner.confine, network=network))
        # These could make the sandbox's own program load a library that a command wrote.
        loader = {k: v for k, v in self._environ.items() if k.startswith(("LD_", "DYLD_"))}
        environ = {k: v for k, v in self._environ.items() if k not in loader}
        notes: list[str] = []
        with with_private_tmp(replace(layout, variables=loader)) as layout:
            try:
                ran = await _run(sandbox.wrap(argv, layout), layout.cwd, environ, timeout_s)
            finally:
                with anyio.CancelScope(shield=True):
                    notes = await run_sync(watch.tidy)
        if "not a git repo" in ran.output and await run_sync(self.walls.histories):
            notes.append(_NO_GIT)
        return Ran(ran.exit_code, "\n".join([ran.output, *notes]))


async def _run(argv: Sequence[str], cwd: Path, environ: Mapping[str, str], timeout_s: float) -> Ran:
    output, errors, exit_code = Output(), Output(), None
    async with spawn(argv, cwd=cwd, env=environ) as process:
        with anyio.move_on_after(timeout_s):
            exit_code = await communicate(process, b"", output.add, errors.add)
    # The command's own streams are joined, so this is the sandbox speaking.
    if exit_code and errors.text and not output.text:
        raise OSError(errors.text.strip())
    return Ran(exit_code, await run_sync(lambda: output.on_screen))
