"""Running a command line in the workspace, inside a sandbox where there is one."""

import asyncio
import os
import shutil
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Final, Literal, TypeAlias

import anyio
from anyio.abc import Process
from anyio.to_thread import run_sync
from msgspec.structs import replace

from ..events import CheckFinished, Value
from ..privacy.credentials import without_secrets
from ..workspace.process import Output, communicate, spawn
from .cleanup import Watch
from .discovery import Diagnosis, Sandbox, find_sandbox, with_private_tmp
from .door import Door
from .layout import Layout
from .needs import View
from .planner import Planner
from .planner import Walls as Walls

Serve: TypeAlias = Callable[[Door], Awaitable[None]]
"""Runs the relay at a door, until it is cancelled."""
Network: TypeAlias = Serve | bool
"""The relay, or the machine's whole network, or none."""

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
        self.planner = Planner(root, environ, walls)
        self._environ = without_secrets(environ, walls.secret_names) | NO_BYTECODE
        self._found: Sandbox | Diagnosis | None = None

    async def is_sandboxed(self) -> bool:
        """The answer never changes, so a command that needed no question cannot run bare."""
        return await self._sandbox() is not None

    async def run(
        self, command: str, timeout_s: float, *, network: Network = False, view: View | None = None
    ) -> Ran:
        shell = shutil.which("bash", path=os.defpath) or "/bin/sh"
        # An outer shell joins the streams, so that even a syntax error keeps its place and line.
        argv = ["/bin/sh", "-c", 'exec "$0" -c "$1" 2>&1 </dev/null', shell, command]
        notes: list[str] = []
        try:
            async with AsyncExitStack() as stack:
                if await self._sandbox():
                    relay = None
                    if callable(network):
                        relay = await stack.enter_async_context(aclosing(Door())), network
                    plan = partial(self.planner.confine, network=network is True, view=view)
                    start = self.confined(argv, self._environ, plan, notes, relay)
                else:
                    start = spawn(argv, cwd=view.folder if view else self.root, env=self._environ)
                ran = await _run(start, timeout_s)
        except (OSError, ValueError) as error:
            return Ran(_CANNOT_RUN, f"The command could not be started: {error}")
        if "not a git repo" in ran.output and await run_sync(self.walls.histories):
            notes.append(_NO_GIT)
        return Ran(ran.exit_code, "\n".join([ran.output, *notes]))

    async def check(
        self,
        command: str,
        phase: Literal["before", "after"],
        timeout_s: float,
        *,
        network: Network = False,
        view: View | None = None,
    ) -> CheckFinished:
        ran = await self.run(command, timeout_s, network=network, view=view)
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
            return sandbox.wrap(argv, await run_sync(self.planner.hide_private, keep))
        return None

    @asynccontextmanager
    async def confined(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        plan: Callable[[], tuple[Layout, Watch]],
        notes: list[str],
        relay: tuple[Door, Serve] | None,
    ) -> AsyncGenerator[Process]:
        sandbox = await self._sandbox()
        assert sandbox, "the caller has asked"
        layout, watch = await run_sync(plan)
        if layout.overlaid and not await sandbox.can_overlay(layout.overlaid):
            layout = replace(layout, overlaid=frozenset[Path]())
        # These could make the sandbox's own program load a library that a command wrote.
        loader = {k: v for k, v in env.items() if k.startswith(("LD_", "DYLD_"))}
        env = {k: v for k, v in env.items() if k not in loader}
        layout, descriptors = replace(layout, variables=loader), ()
        if relay:
            door = relay[0]
            argv, env, descriptors = door.wrap(argv), env | door.variables, door.descriptors
            layout = replace(layout, door=door.port)
        try:
            async with AsyncExitStack() as stack:
                layout = stack.enter_context(with_private_tmp(layout))
                process = await stack.enter_async_context(
                    spawn(sandbox.wrap(argv, layout), cwd=layout.cwd, env=env, keep=descriptors)
                )
                if relay:
                    await stack.enter_async_context(_serving(*relay))
                yield process
        finally:
            with anyio.CancelScope(shield=True):
                notes += await run_sync(watch.tidy)

    async def _sandbox(self) -> Sandbox | None:
        if self._found is None:
            found = await find_sandbox(self._environ, (self.root, *self.walls.writable))
            self._found = self._found or found
        return self._found if isinstance(self._found, Sandbox) else None


@asynccontextmanager
async def _serving(door: Door, serve: Serve) -> AsyncGenerator[None]:
    door.opened()
    scope = anyio.CancelScope()

    async def run() -> None:
        with scope:
            await serve(door)

    # Not a task group, which would hand the block's exceptions back wrapped in a group.
    task = asyncio.create_task(run())
    try:
        yield
    finally:
        scope.cancel()
        with anyio.CancelScope(shield=True):
            await task


async def _run(start: AbstractAsyncContextManager[Process], timeout_s: float) -> Ran:
    output, errors, exit_code = Output(), Output(), None
    async with start as process:
        with anyio.move_on_after(timeout_s):
            exit_code = await communicate(process, b"", output.add, errors.add)
    # The command's own streams are joined, so this is the sandbox speaking.
    if exit_code and errors.text and not output.text:
        raise OSError(errors.text.strip())
    return Ran(exit_code, await run_sync(lambda: output.on_screen))
