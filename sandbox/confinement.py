"""Starting a program in a sandbox, with no network but the relay if its traffic can pass that."""

import asyncio
import os
import stat
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Final, TypeAlias
from urllib.parse import urlsplit

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct
from msgspec.structs import replace

from ..events import Warned
from ..workspace.history.writes import Observer
from ..workspace.process import Child
from .bubblewrap import Mounting
from .denials import Denials
from .discovery import Diagnosis, Sandbox, find_sandbox
from .guard import Guard
from .job_control import as_job
from .layout import Layout, MountedCopy, ProgramRequirements, ViewMounts
from .planner import LayoutPlanner, SandboxRules
from .relay_port import RelayPort
from .shared import Scratch, SharedByCommands, with_private_tmp
from .watcher import StartObserver, spawn_watched, why_no_watcher

Serve: TypeAlias = Callable[[RelayPort], Awaitable[None]]
"""Runs the relay at a sandbox's port, until it is cancelled."""

_MAX_PLANS: Final = 3
_blanks: list[IO[bytes]] = []


class Launcher:
    """Starts programs in this machine's sandbox, for one workspace."""

    def __init__(
        self,
        root: Path,
        environ: Mapping[str, str],
        rules: SandboxRules,
        shared: SharedByCommands | None = None,
    ) -> None:
        self.root, self.sandbox_rules, self.privacy = root, rules, rules.privacy
        self.environ, self.shared = environ, shared or SharedByCommands()
        self.planner = LayoutPlanner(root, environ, rules)
        self._found: Sandbox | Diagnosis | None = None

    async def is_sandboxed(self) -> bool:
        """Whether there is a sandbox. That never changes, or an unasked command could run bare."""
        return await self._sandbox() is not None

    async def is_watched(self) -> bool:
        return not await self.why_unwatched()

    async def why_unwatched(self) -> str:
        """Why a program's writes cannot be watched, or an empty string if they can."""
        if not self.sandbox_rules.may_watch:
            return "[sandbox] watch is false"
        if (sandbox := await self._sandbox()) and sandbox.program.stat().st_mode & stat.S_ISUID:
            return f"{sandbox.program} is setuid, which a watched program cannot be"
        return await why_no_watcher()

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
        prefix: Sequence[str] = (),
        denials: Denials | None = None,
        starts: StartObserver | None = None,
        terminal: int | None = None,
    ) -> AsyncGenerator[Child]:
        """Start a program in the sandbox that `plan` lays out. A `prefix` joins it to a network.

        If a planned path goes before it is mounted, as a socket may, the plan is made again.
        """
        sandbox = await self._sandbox()
        assert sandbox, "the caller has asked"
        # These could make the sandbox's own program load a library that a command wrote.
        loader = {k: v for k, v in env.items() if k.startswith(("LD_", "DYLD_"))}
        env, keep, port = {k: v for k, v in env.items() if k not in loader}, (), None
        if terminal is not None:
            argv, keep = as_job(argv, terminal), (terminal,)
        if relay:
            argv, env = relay[0].wrap(argv), env | relay[0].variables
            keep, port = (*keep, *relay[0].descriptors), relay[0].port
        is_watched = await self.is_watched()
        for plans_left in reversed(range(_MAX_PLANS)):
            layout, guard = await run_sync(plan)
            if layout.overlaid and not await sandbox.can_overlay(layout.overlaid):
                layout = replace(layout, overlaid=frozenset[Path]())
            layout = replace(layout, variables=loader, relay_port=port, blank=_blank())
            observers = [*filter(None, (guard, denials, observer))] if is_watched else []
            async with AsyncExitStack() as stack:
                stack.push_async_callback(self._tidy, guard, observer, notes, is_watched)
                if scratch and is_watched and denials:
                    layered = scratch.layered(layout, env, sandbox)
                    layout = await stack.enter_async_context(layered)
                if scratch:
                    layout = await run_sync(partial(scratch.lend, layout, env))
                else:
                    layout = stack.enter_context(with_private_tmp(layout))
                mounting = stack.enter_context(Mounting())
                if denials:
                    denials.adopt(layout)
                network = layout.network or bool(prefix)
                piped = {path: _piped(text, stack) for path, text in layout.texts.items()}
                layout = replace(layout, network=network, mounted=mounting.descriptors, piped=piped)
                whole = [*prefix, *sandbox.wrap(argv, layout)]
                kept = *keep, *layout.mounted, *piped.values()
                process = await stack.enter_async_context(
                    spawn_watched(
                        whole,
                        cwd=layout.cwd,
                        env=env,
                        keep=kept,
                        observers=observers,
                        connecting=denials.connecting if denials else None,
                        starts=starts,
                    )
                )
                paths = layout.hidden | layout.read_only
                is_stale = await mounting.has_failed() and not all(map(os.path.exists, paths))
                if not (is_stale and plans_left):
                    async with _serving(*relay) if relay else nullcontext():
                        yield process
                    return

    async def _tidy(
        self, guard: Guard, observer: Observer | None, notes: list[str], is_watched: bool
    ) -> None:
        with anyio.CancelScope(shield=True):
            notes += await run_sync(guard.tidy, observer)
            if not is_watched:
                await self.shared.jobs.record(*map(Warned, await run_sync(guard.warnings)))

    async def _sandbox(self) -> Sandbox | None:
        if self._found is None:
            found = await find_sandbox(self.environ, (self.root, *self.sandbox_rules.writable))
            self._found = self._found or found
        return self._found if isinstance(self._found, Sandbox) else None


class Confinement(Struct, frozen=True):
    """The sandbox and the relay for one run of an engine's program."""

    launcher: Launcher
    requirements: ProgramRequirements
    view_mounts: ViewMounts | None
    """The view of an agent off the machine. A local agent has none."""
    copy: MountedCopy | None
    relay: tuple[RelayPort, Serve] | None
    """The relay's port and its server, unless the program's traffic cannot pass a relay."""
    variables: dict[str, str] = {}
    """What the sandbox adds to the program's environment."""
    starts: StartObserver | None = None

    @property
    def api(self) -> str:
        """The base URL to give the program in place of its own."""
        if not (self.relay and self.requirements.api):
            return ""
        own = urlsplit(self.requirements.api)
        netloc = "".join(own.netloc.rpartition("@")[:2]) + urlsplit(self.relay[0].url).netloc
        return own._replace(scheme="http", netloc=netloc).geturl()

    @asynccontextmanager
    async def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        scratch: Sequence[Path],
        notes: list[str],
        observer: Observer | None,
        terminal: int | None = None,
    ) -> AsyncGenerator[Child]:
        """Start the program. At its end, `notes` names the protected paths it tried to make."""
        plan = partial(
            self.launcher.planner.confine,
            network=not self.relay,
            requirements=replace(self.requirements, state=(*self.requirements.state, *scratch)),
            view_mounts=self.view_mounts,
            copy=self.copy,
        )
        given = argv, {**env, **self.variables}, plan, notes, self.relay, observer
        async with self.launcher.confined(*given, starts=self.starts, terminal=terminal) as process:
            yield process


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


def _blank() -> Path:
    """An empty file that a sandboxed program cannot open. File watchers take it for unchanging."""
    if not (_blanks and os.path.lexists(_blanks[-1].name)):
        _blanks.append(NamedTemporaryFile(prefix="sayso-blank-"))  # noqa: SIM115
        os.fchmod(_blanks[-1].fileno(), 0)
    return Path(_blanks[-1].name)


def _piped(text: str, stack: AsyncExitStack) -> int:
    reading, writing = os.pipe()
    stack.callback(os.close, reading)
    with os.fdopen(writing, "wb") as file:
        file.write(os.fsencode(text))
    return reading
