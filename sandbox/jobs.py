"""Jobs: what a command leaves running goes on, in its sandbox, until it is stopped."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Final

import anyio

from ..events import JobEnded, JobStarted, SaysoError, Warned
from ..workspace.process import Child, Output
from .guard import Guard
from .layout import Layout
from .supervisor import Recorded, ResourceLimits, follow

JOB_WRAPPER: Final = '{ "$0" -c "$1" 2>&1 9>&1 </dev/null; echo $? >&2; } | /bin/cat'
"""A script that reports a command's exit code, and lasts while anything holds descriptor 9."""
_MAX_JOBS: Final = 16
_SETTLE_S: Final = 1
"""How long a new job's server gets to start, or to say why it cannot."""


class BackgroundJob:
    def __init__(
        self, command: str, output: Output, limits: ResourceLimits, writes: Recorded | None
    ) -> None:
        self.command, self.output, self.limits, self.writes = command, output, limits, writes
        self.is_in_view = False
        self.number = 0
        """The job's number, which is 0 until the job has outlived its call."""
        self.notes: list[str] = []
        self.confinement: tuple[Layout, Guard] | None = None
        self.said = Output()
        """The exit code, or the sandbox's own complaint."""
        self.spoke, self.ended = anyio.Event(), anyio.Event()
        self.scope = anyio.CancelScope()

    def take_output(self) -> str:
        output, self.output = self.output, Output()
        return output.on_screen

    async def stop(self) -> None:
        self.scope.cancel()
        with anyio.CancelScope(shield=True):
            await self.ended.wait()


async def _ignore(*_: JobStarted | JobEnded | Warned) -> None:
    pass


class Jobs:
    def __init__(self) -> None:
        self.record: Callable[..., Awaitable[None]] = _ignore
        self._jobs: list[BackgroundJob] = []
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def running(self) -> list[BackgroundJob]:
        return [job for job in self._jobs if not job.ended.is_set()]

    def __getitem__(self, number: int) -> BackgroundJob:
        if not 1 <= number <= len(self._jobs):
            numbers = ", ".join(str(job.number) for job in self.running) or "none"
            raise SaysoError(f"There is no job {number}. Running now: {numbers}.")
        return self._jobs[number - 1]

    async def run(
        self, job: BackgroundJob, start: AbstractAsyncContextManager[Child], timeout_s: float
    ) -> int | None:
        """Run a command for its exit code. If it leaves something running, number the job."""
        if len(self.running) >= _MAX_JOBS:
            raise OSError(f"{_MAX_JOBS} jobs are running already. Stop one first.")
        self._tasks.add(task := asyncio.create_task(self._keep(job, start)))
        task.add_done_callback(self._tasks.discard)
        try:
            with anyio.move_on_after(timeout_s):
                await job.spoke.wait()
            if not job.spoke.is_set():
                return None
            if job.writes and not job.ended.is_set():
                await job.writes.become_job()
            with anyio.move_on_after(_SETTLE_S):
                await job.ended.wait()
            if not (said := job.said.text.strip()).isdecimal():
                raise OSError(said or " ".join(job.notes) or "it gave no reason")
            if not job.ended.is_set():
                self._jobs.append(job)
                job.number = len(self._jobs)
                await self.record(JobStarted(job.number, job.command))
            return int(said)
        finally:
            if not job.number:
                await job.stop()
                if job.writes:
                    await job.writes.close()

    async def report(self) -> None:
        """Log what the jobs have written so far."""
        for job in self.running:
            if job.writes:
                await job.writes.report()

    async def aclose(self) -> None:
        async with anyio.create_task_group() as tasks:
            for job in self.running:
                tasks.start_soon(job.stop)
        await asyncio.gather(*self._tasks)

    async def _keep(self, job: BackgroundJob, start: AbstractAsyncContextManager[Child]) -> None:
        def hear(data: bytes) -> None:
            job.said.add(data)
            job.spoke.set()

        def show(data: bytes) -> None:
            job.output.add(data)

        try:
            with job.scope:
                async with start as process:
                    ran = await follow(process, job.limits, show, hear, int, job.writes)
                    job.notes += [ran.output] if ran.overrun else []
        except (OSError, ValueError) as error:
            job.said.add(str(error).encode())
        finally:
            if job.number and job.writes:
                with suppress(SaysoError):
                    await job.writes.close()
            job.spoke.set()
            job.ended.set()
        if job.number:
            with suppress(SaysoError):  # The journal has told every surface.
                await self.record(
                    *map(Warned, job.notes), JobEnded(job.number, job.scope.cancel_called)
                )
