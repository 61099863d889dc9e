"""Running a command line in the workspace, inside a sandbox where there is one."""

import asyncio
import math
import os
import shutil
import stat
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Collection,
    Generator,
    Mapping,
    Sequence,
)
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    aclosing,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from copy import copy
from pathlib import Path
from typing import Final, Self, TypeAlias

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct, field
from msgspec.structs import replace

from ..core.command_line import moves_files
from ..core.consent.tool_policy import Access
from ..events import Warned
from ..privacy.credentials import without_secrets
from ..privacy.machine import visible_environ
from ..privacy.repository import top_of
from ..workspace.files.operations import legible
from ..workspace.history.writes import Observer
from ..workspace.process import Child, Output
from . import symptoms
from .bubblewrap import Mounting
from .discovery import Diagnosis, Sandbox, find_sandbox, with_private_tmp
from .guard import Guard
from .jobs import KEEPER, BackgroundJob, Jobs
from .layout import Layout, ViewMounts
from .planner import LayoutPlanner
from .planner import SandboxRules as Walls
from .relay_port import RelayPort
from .shared import Loopback, Scratch
from .supervisor import Ran as Ran
from .supervisor import Recorded, ResourceLimits, run_to_end
from .watcher import spawn_watched, why_no_watcher

Serve: TypeAlias = Callable[[RelayPort], Awaitable[None]]
"""Runs the relay at a door, until it is cancelled."""
Network: TypeAlias = Serve | bool
"""The relay, or the machine's whole network, or none."""

_CANNOT_RUN: Final = 126
"""What a shell exits with for a command that it cannot start."""
_MAX_PLANS: Final = 3

_NO_GIT: Final = "[git's history may hold a private file, so it is hidden. Work without git.]"
_BELOW_TOP: Final = (
    f"{symptoms.MARK} holds only a part of this repository, and git would change the rest too."
    " The user can run it, with a ! before it.]"
)
_KEPT: Final = "[It goes on as job {}. The job tool reads its output, or stops it.]"

NO_BYTECODE: Final = {"PYTHONDONTWRITEBYTECODE": "1"}
"""Python takes cached bytecode for current after an edit of the same size in the same second."""


class SharedByCommands(Struct, frozen=True):
    """What lasts from one command to the next, whatever config is in force."""

    scratch: Scratch | None = None
    loopback: Loopback = field(default_factory=Loopback)
    jobs: Jobs = field(default_factory=Jobs)

    async def aclose(self) -> None:
        await self.jobs.aclose()
        await self.loopback.aclose()
        if self.scratch:
            await run_sync(self.scratch.close)


class Shell:
    def __init__(
        self,
        root: Path,
        environ: Mapping[str, str],
        sandbox_rules: Walls,
        shared: SharedByCommands | None = None,
    ) -> None:
        self.shared = shared or SharedByCommands()
        self._view_mounts: ViewMounts | None = None
        self.root, self.sandbox_rules, self.privacy = root, sandbox_rules, sandbox_rules.privacy
        self.environ = environ
        """What an engine's program may inherit. A command gets none of its secrets."""
        self.planner = LayoutPlanner(root, environ, sandbox_rules)
        self._environ = without_secrets(environ, sandbox_rules.secret_names) | NO_BYTECODE
        self._found: Sandbox | Diagnosis | None = None

    def within(self, view_mounts: ViewMounts, shared: SharedByCommands) -> Self:
        """The same shell, for the commands of an agent off the machine."""
        shell = copy(self)
        shell._view_mounts, shell._environ = view_mounts, visible_environ(self._environ)
        shell.shared = shared
        return shell

    async def is_sandboxed(self) -> bool:
        """The answer never changes, so a command that needed no question cannot run bare."""
        return await self._sandbox() is not None

    async def is_watched(self) -> bool:
        return not await self.why_unwatched()

    async def why_unwatched(self) -> str:
        """Empty if a program's writes can be watched."""
        if not self.sandbox_rules.may_watch:
            return "[sandbox] watch is false"
        if (sandbox := await self._sandbox()) and sandbox.program.stat().st_mode & stat.S_ISUID:
            return f"{sandbox.program} is setuid, which a watched program cannot be"
        return await why_no_watcher()

    async def run(
        self,
        command: str,
        timeout_s: float,
        *,
        network: Network = False,
        access: Access = "write",
        output: Output | None = None,
        writes: Recorded | None = None,
        stall_s: tuple[float, float] = (math.inf, math.inf),
        is_check: bool = False,
    ) -> Ran:
        """What it has written so far is in `output`, also after a cancel.

        `stall_s` is how long it may compute, and how long it may sleep, with no progress.
        """
        notes, output = list[str](), output or Output()
        if access == "git" and moves_files(command) and top_of(self.root) not in (None, self.root):
            return Ran(_CANNOT_RUN, _BELOW_TOP)
        await self.stop_outdated_jobs()
        # An outer shell joins the streams, so that even a syntax error keeps its place and line.
        argv = _argv('exec "$0" -c "$1" 2>&1 </dev/null', command)
        try:
            async with AsyncExitStack() as stack:
                relay = None
                if callable(network) and await self._sandbox():
                    relay = await stack.enter_async_context(aclosing(RelayPort())), network
                start = await self._start(argv, notes, writes, relay, network is True, access)
                limits = ResourceLimits(self.sandbox_rules.memory_bytes, *stall_s)
                ran = await run_to_end(start, timeout_s, limits, output, writes)
        except (OSError, ValueError) as error:
            return _not_started(error)
        text = await run_sync(lambda: output.on_screen)
        notes += [*filter(None, [ran.output]), *(writes.notes if writes else ())]
        if ran.exit_code and await self._sandbox():
            notes += symptoms.causes(text, access, has_network=bool(network), is_check=is_check)
        if "not a git repo" in text and await run_sync(self.sandbox_rules.histories):
            notes.append(_NO_GIT)
        return replace(ran, output="\n".join([text, *notes]))

    async def run_and_keep(
        self,
        name: str,
        command: str,
        timeout_s: float,
        output: Output,
        writes: Recorded | None = None,
    ) -> Ran:
        """Like `run`, but what it leaves running becomes a job of that name."""
        job = BackgroundJob(name, output, ResourceLimits(self.sandbox_rules.memory_bytes), writes)
        job.is_in_view = self._view_mounts is not None
        try:
            if sandbox := await self._sandbox():
                await self.shared.loopback.open(sandbox)
            await self.stop_outdated_jobs()
            start = await self._start(_argv(KEEPER, command), job.notes, writes, job=job)
            exit_code = await self.shared.jobs.run(job, start, timeout_s)
        except (OSError, ValueError) as error:
            return _not_started(error)
        notes = [_KEPT.format(job.number)] if job.number else job.notes
        notes += writes.notes if writes else ()
        if job.number and sandbox and not self.shared.loopback.entry:
            notes.append("[On this machine, other commands cannot connect to it.]")
        return Ran(exit_code, "\n".join([job.take_output(), *notes]))

    async def stop_outdated_jobs(self) -> None:
        """A sandbox keeps the walls that it started with, so one that needs others has to end."""
        confined = [(job, *job.confinement) for job in self.shared.jobs.running if job.confinement]
        private = await run_sync(self.planner.private_now) if confined else frozenset[Path]()
        for job, layout, guard in confined:
            if new := await run_sync(guard.appeared) | private - layout.hidden:
                name = legible(os.path.relpath(min(new), self.root))
                job.notes.append(f"Job {job.number} was stopped, as its sandbox left {name} open.")
                await job.stop()

    async def _start(
        self,
        argv: Sequence[str],
        notes: list[str],
        writes: Recorded | None,
        relay: tuple[RelayPort, Serve] | None = None,
        is_open: bool = False,
        access: Access = "write",
        job: BackgroundJob | None = None,
    ) -> AbstractAsyncContextManager[Child]:
        observer = writes.observer if writes else None
        if not await self._sandbox():
            observers = [observer] if observer else []
            cwd = (
                self._view_mounts.copy.folder
                if self._view_mounts and self._view_mounts.copy
                else self.root
            )
            return spawn_watched(
                argv,
                cwd=cwd,
                env=self._environ,
                observers=observers,
                is_offline=self.sandbox_rules.is_offline,
            )

        def plan() -> tuple[Layout, Guard]:
            confinement = self.planner.confine(
                network=is_open, access=access, view_mounts=self._view_mounts
            )
            if job:
                job.confinement = confinement
            return confinement

        entry = [] if relay or is_open else self.shared.loopback.entry
        return self.confined(
            argv, self._environ, plan, notes, relay, observer, self.shared.scratch, entry
        )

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
        plan: Callable[[], tuple[Layout, Guard]],
        notes: list[str],
        relay: tuple[RelayPort, Serve] | None,
        observer: Observer | None,
        scratch: Scratch | None = None,
        entry: Sequence[str] = (),
    ) -> AsyncGenerator[Child]:
        """With an `entry`, it starts in the network that this leads to."""
        relay_port = relay[0] if relay else None
        for plans_left in reversed(range(_MAX_PLANS)):
            start = self._planned(argv, env, plan, notes, relay_port, observer, scratch, entry)
            async with start as (process, is_outdated):
                if not (is_outdated and plans_left):
                    async with _serving(*relay) if relay else nullcontext():
                        yield process
                    return

    @asynccontextmanager
    async def _planned(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        plan: Callable[[], tuple[Layout, Guard]],
        notes: list[str],
        relay_port: RelayPort | None,
        observer: Observer | None,
        scratch: Scratch | None,
        entry: Sequence[str],
    ) -> AsyncGenerator[tuple[Child, bool]]:
        """And whether it never ran, as a path of the plan has gone, such as a program's socket."""
        sandbox = await self._sandbox()
        assert sandbox, "the caller has asked"
        layout, guard = await run_sync(plan)
        if layout.overlaid and not await sandbox.can_overlay(layout.overlaid):
            layout = replace(layout, overlaid=frozenset[Path]())
        # These could make the sandbox's own program load a library that a command wrote.
        loader = {k: v for k, v in env.items() if k.startswith(("LD_", "DYLD_"))}
        env = {k: v for k, v in env.items() if k not in loader}
        layout, descriptors = replace(layout, variables=loader), ()
        if relay_port:
            argv, env, descriptors = (
                relay_port.wrap(argv),
                env | relay_port.variables,
                relay_port.descriptors,
            )
            layout = replace(layout, relay_port=relay_port.port)
        observers = [*filter(None, (guard, observer))] if await self.is_watched() else []
        try:
            async with AsyncExitStack() as stack:
                if scratch:
                    layout = await run_sync(scratch.lend, layout, env)
                else:
                    layout = stack.enter_context(with_private_tmp(layout))
                mounting = stack.enter_context(Mounting())
                network = layout.network or bool(entry)
                piped = {path: stack.enter_context(_piped(t)) for path, t in layout.texts.items()}
                layout = replace(layout, network=network, mounted=mounting.descriptors, piped=piped)
                argv = [*entry, *sandbox.wrap(argv, layout)]
                keep = *descriptors, *layout.mounted, *piped.values()
                process = await stack.enter_async_context(
                    spawn_watched(argv, cwd=layout.cwd, env=env, keep=keep, observers=observers)
                )
                paths = layout.hidden | layout.read_only
                yield process, await mounting.has_failed() and not all(map(os.path.exists, paths))
        finally:
            with anyio.CancelScope(shield=True):
                notes += await run_sync(guard.tidy, observer)
                if not observers:
                    await self.shared.jobs.record(*map(Warned, await run_sync(guard.warnings)))

    async def _sandbox(self) -> Sandbox | None:
        if self._found is None:
            found = await find_sandbox(self._environ, (self.root, *self.sandbox_rules.writable))
            self._found = self._found or found
        return self._found if isinstance(self._found, Sandbox) else None


@asynccontextmanager
async def _serving(relay_port: RelayPort, serve: Serve) -> AsyncGenerator[None]:
    relay_port.opened()
    scope = anyio.CancelScope()

    async def run() -> None:
        with scope:
            await serve(relay_port)

    # Not a task group, which would hand the block's exceptions back wrapped in a group.
    task = asyncio.create_task(run())
    try:
        yield
    finally:
        scope.cancel()
        with anyio.CancelScope(shield=True):
            await task


@contextmanager
def _piped(text: str) -> Generator[int]:
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb") as file:
            file.write(os.fsencode(text))
        yield reading


def _argv(outer: str, command: str) -> list[str]:
    return ["/bin/sh", "-c", outer, shutil.which("bash", path=os.defpath) or "/bin/sh", command]


def _not_started(error: Exception) -> Ran:
    return Ran(_CANNOT_RUN, f"The command could not be started: {error}")
