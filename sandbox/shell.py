"""Running a command line in the workspace, inside a sandbox where there is one."""

import math
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing
from copy import copy
from functools import partial
from pathlib import Path
from typing import Final, Self, TypeAlias

from anyio.to_thread import run_sync
from msgspec.structs import replace

from ..core.check import denials
from ..core.command_line import moves_files
from ..core.consent.tool_policy import Access
from ..privacy.credentials import without_secrets
from ..privacy.machine import visible_environ
from ..privacy.repository import top_of
from ..workspace.files.operations import legible
from ..workspace.process import Child, Output
from .command_watch import CommandWatch
from .confinement import Launcher, Serve
from .guard import Guard
from .jobs import JOB_WRAPPER, BackgroundJob
from .layout import Layout, ViewMounts
from .openings import Openings
from .relay_port import RelayPort
from .shared import SharedByCommands
from .supervisor import Ran as Ran
from .supervisor import Recorded, ResourceLimits, run_to_end
from .watcher import spawn_watched

Network: TypeAlias = Serve | bool
"""A command's network: the relay, or True for the machine's own, or False for none."""

_CANNOT_RUN: Final = 126
"""What a shell exits with for a command that it cannot start."""

_NO_GIT: Final = "[git's history may hold a private file, so it is hidden. Work without git.]"
_BELOW_TOP: Final = (
    "[sayso's sandbox holds only a part of this repository, and git would change the rest too."
    " The user can run it, with a ! before it.]"
)
_KEPT: Final = "[It goes on as job {}. The job tool reads its output, or stops it.]"

NO_BYTECODE: Final = {"PYTHONDONTWRITEBYTECODE": "1"}
"""Turns off Python's bytecode cache, which misses an edit of the same size in the same second."""


class Shell(Launcher):
    """Runs the command lines of models and of the check, and keeps what stays running as jobs."""

    _view_mounts: ViewMounts | None = None
    _openings: Openings | None = None

    def within(self, view_mounts: ViewMounts, shared: SharedByCommands) -> Self:
        """A shell for an agent off the machine, whose commands see only the view."""
        shell = copy(self)
        shell._view_mounts, shell.shared = view_mounts, shared
        return shell

    def opened(self, openings: Openings) -> Self:
        """A shell for local work, whose commands get more than the bare sandbox."""
        shell = copy(self)
        shell._openings = openings
        return shell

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
        prelude: str = "",
    ) -> Ran:
        """Run a command line to its end. What it has printed is in `output`, even if cancelled.

        `stall_s` is how long it may compute, and how long it may sleep, with no progress.
        `prelude` is shell code of sayso's own that runs first, and that no question shows.
        """
        is_part = access == "git" and top_of(self.root) not in (None, self.root)
        if is_part and moves_files(command) and (self._view_mounts or not await self.is_watched()):
            return Ran(_CANNOT_RUN, _BELOW_TOP)
        limits = ResourceLimits(self.sandbox_rules.memory_bytes, *stall_s)
        line, output = prelude + command, output or Output()
        once = partial(self._run_once, line, timeout_s, network, access, writes, limits, output)
        ran = await once()
        while self._openings and await self._openings.runs_again(command, ran):
            self._openings.started = time.monotonic()
            output.clear()
            ran = await once()
        notes = [*denials.notes_for_model(ran.told, is_check=is_check)]
        if "not a git repo" in ran.output and await run_sync(self.sandbox_rules.histories):
            notes.append(_NO_GIT)
        return replace(ran, output="\n".join([ran.output, *notes]))

    async def _run_once(
        self,
        command: str,
        timeout_s: float,
        network: Network,
        access: Access,
        writes: Recorded | None,
        limits: ResourceLimits,
        output: Output,
    ) -> Ran:
        await self.stop_outdated_jobs()
        # An outer shell joins the streams, so that even a syntax error keeps its place and line.
        argv = _argv('exec "$0" -c "$1" 2>&1 </dev/null', command)
        watch = CommandWatch(self._openings, writes)
        try:
            async with AsyncExitStack() as stack:
                relay = None
                if callable(network) and await self.is_sandboxed():
                    relay = await stack.enter_async_context(aclosing(RelayPort())), network
                start = await self._start(argv, watch, relay, network is True, access)
                ran = await run_to_end(start, timeout_s, limits, output, writes)
        except (OSError, ValueError) as error:
            return _not_started(error)
        text = await run_sync(lambda: output.on_screen)
        notes = [*watch.notes, *filter(None, [ran.output]), *(writes.notes if writes else ())]
        ran = self._with_findings(replace(ran, output=text), watch)
        return replace(ran, output="\n".join([text, *notes]))

    def _with_findings(self, ran: Ran, watch: CommandWatch) -> Ran:
        found, has_failed = [*watch.denials.found], ran.exit_code != 0
        opened = self.shared.private_opened() if self._openings else ()
        return replace(
            ran,
            told=denials.worth_telling(found, ran.output, has_failed=has_failed) if found else (),
            causes=denials.causes(found, ran.output) if found and has_failed else (),
            private_opened=opened,
        )

    async def run_and_keep(
        self,
        name: str,
        command: str,
        timeout_s: float,
        output: Output,
        writes: Recorded | None = None,
    ) -> Ran:
        """Run a command line, and keep what it leaves running as a job called `name`."""
        job = BackgroundJob(name, output, ResourceLimits(self.sandbox_rules.memory_bytes), writes)
        job.is_in_view = self._view_mounts is not None
        try:
            if sandbox := await self._sandbox():
                await self.shared.loopback.open(sandbox)
            await self.stop_outdated_jobs()
            if self._openings:
                await self._openings.before_job()
            watch = CommandWatch(self._openings, writes, job.notes)
            start = await self._start(_argv(JOB_WRAPPER, command), watch, job=job)
            exit_code = await self.shared.jobs.run(job, start, timeout_s)
        except (OSError, ValueError) as error:
            return _not_started(error)
        notes = [_KEPT.format(job.number)] if job.number else job.notes
        notes += writes.notes if writes else ()
        if job.number and sandbox and not self.shared.loopback.prefix:
            notes.append("[On this machine, other commands cannot connect to it.]")
        ran = self._with_findings(Ran(exit_code, job.take_output()), watch)
        if self._openings:
            await self._openings.runs_again(name, replace(ran, causes=()))
        notes += denials.notes_for_model(ran.told, is_check=False)
        return replace(ran, output="\n".join([ran.output, *notes]))

    async def stop_outdated_jobs(self) -> None:
        """Stop each job whose sandbox leaves a new private or protected path open."""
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
        watch: CommandWatch,
        relay: tuple[RelayPort, Serve] | None = None,
        is_open: bool = False,
        access: Access = "write",
        job: BackgroundJob | None = None,
    ) -> AbstractAsyncContextManager[Child]:
        observer, view = watch.writes.observer if watch.writes else None, self._view_mounts
        env = without_secrets(self.environ, self.sandbox_rules.secret_names) | NO_BYTECODE
        env = visible_environ(env) if view else env
        if not await self.is_sandboxed():
            return spawn_watched(
                argv,
                cwd=view.copy.folder if view and view.copy else self.root,
                env=env,
                observers=[observer] if observer else [],
                is_offline=self.sandbox_rules.is_offline,
            )
        openings, is_watched = copy(self._openings), await self.is_watched()
        if openings and openings.shows_private and (relay or is_open or openings.has_sockets):
            openings.shows_private = False  # A tunnel could carry them off unread.
            watch.denials.keep_from(await run_sync(self.planner.readable_private))

        def plan() -> tuple[Layout, Guard]:
            layout, guard = self.planner.confine(
                network=is_open,
                access=access,
                view_mounts=view,
                openings=openings,
                is_watched=is_watched,
            )
            self.shared.private_opens.watch(layout.private)
            if job:
                job.confinement = layout, guard
            return layout, guard

        prefix = [] if relay or is_open else self.shared.loopback.prefix
        shared = self.shared.scratch, prefix, watch.denials
        return watch.around(self.confined(argv, env, plan, watch.notes, relay, observer, *shared))


def _argv(outer: str, command: str) -> list[str]:
    return ["/bin/sh", "-c", outer, shutil.which("bash", path=os.defpath) or "/bin/sh", command]


def _not_started(error: Exception) -> Ran:
    return Ran(_CANNOT_RUN, f"The command could not be started: {error}")
