"""Following a started command to its end, within its limits."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

import anyio

from ..core.text import size_text
from ..events import Overrun, Value
from ..workspace.child import Child
from ..workspace.history.write import Observer
from ..workspace.process import Output, communicate
from .supervisor import Limits, supervise


class Ran(Value, frozen=True):
    exit_code: int | None
    """None if it ran out of time, or was stopped."""
    output: str
    """stdout and stderr, in the order written, as a terminal would be left showing them."""
    overrun: Overrun | None = None


class Recorded(Protocol):
    """The recording of a command's writes."""

    is_asking: bool
    """A write waits for the person's answer."""

    @property
    def observer(self) -> Observer | None: ...

    @property
    def notes(self) -> Sequence[str]: ...

    async def report(self) -> None: ...

    async def become_job(self) -> None: ...

    async def close(self) -> None: ...


async def run_to_end(
    start: AbstractAsyncContextManager[Child],
    timeout_s: float,
    limits: Limits,
    output: Output,
    writes: Recorded | None,
) -> Ran:
    """The command's own text goes to `output`. The result's says why it was stopped."""
    errors, ran = Output(), Ran(None, "")
    async with start as process:
        with anyio.move_on_after(timeout_s):
            ran = await follow(process, limits, output.add, errors.add, lambda: output.size, writes)
    # The command's own streams are joined, so this is the sandbox speaking.
    if ran.exit_code and errors.text and not output.text:
        raise OSError(errors.text.strip())
    return ran


async def follow(
    process: Child,
    limits: Limits,
    stdout: Callable[[bytes], None],
    stderr: Callable[[bytes], None],
    printed: Callable[[], int],
    writes: Recorded | None,
) -> Ran:
    """Pass on what it writes until it ends or overruns a limit. The caller ends it."""
    ran = Ran(None, "")

    async def oversee() -> None:
        nonlocal ran
        overrun = await supervise(
            process.pid, limits, printed, lambda: bool(writes and writes.is_asking)
        )
        ran = Ran(None, _why_stopped(overrun, limits), overrun)
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(oversee)
        ran = Ran(await communicate(process, b"", stdout, stderr), "")
        tasks.cancel_scope.cancel()
    return ran


def _why_stopped(overrun: Overrun, limits: Limits) -> str:
    if overrun == "memory":
        return f"[It was stopped at {size_text(limits.memory_bytes)} of memory. See memory_mb.]"
    did = (
        f"computed for {limits.busy_s:.0f}"
        if overrun == "busy"
        else f"slept for {limits.idle_s:.0f}"
    )
    return f"[It was stopped, as it {did} s with no sign of progress. See check_stall_s.]"
