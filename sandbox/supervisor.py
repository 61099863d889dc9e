"""Following a command to its end, and stopping it if it takes too much memory or gets nowhere.

A timeout cannot tell a slow test suite from an endless loop. The difference can be observed: a
suite keeps starting processes, reading files and reporting, and a loop only computes or prints.
"""

import math
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Final, Literal, NamedTuple, Protocol

import anyio
from anyio.to_thread import run_sync

from ..core.text import size_text
from ..events import Denied, Overrun, Value
from ..patterns import regex
from ..workspace.history.writes import Observer
from ..workspace.process import Child, Output, communicate

if TYPE_CHECKING:
    import psutil

_INTERVAL_S: Final = 0.2
_BUSY_CPU_S: Final = _INTERVAL_S / 8
_FLOOD_BYTES: Final = 1 << 20
"""The size beyond which output is no sign of progress, since a loop can print."""
_BYTES_PER_WRITE: Final = 100
"""What each write counts for beyond its size, so that a loop of empty lines is a flood too."""
_COMPILER: Final = regex(r"rustc|clippy-driver|cc1(plus)?|clang.*|lto1.*|compile|javac")
"""The names of compilers, which compute in silence for as long as their input takes."""


class ResourceLimits(Value, frozen=True):
    memory_bytes: int
    busy_s: float = math.inf
    """How long the processes may use the CPU without progress."""
    idle_s: float = math.inf
    """How long the processes may sleep without progress."""


def default_memory_bytes() -> int:
    """A quarter of the machine's memory, and at least 2 GB."""
    return max(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4, 2 << 30)


async def supervise(
    pid: int,
    limits: ResourceLimits,
    output_size: Callable[[], int],
    is_waiting: Callable[[], bool] = lambda: False,
) -> Literal["memory", "busy", "idle"]:
    """Return the first limit that the process and its descendants pass. Nothing is killed."""
    tree = _ProcessTree(pid)
    printed, busy_s, idle_s = 0, 0.0, 0.0
    while True:
        await anyio.sleep(_INTERVAL_S)
        state = await run_sync(tree.poll, limits.memory_bytes, abandon_on_cancel=True)
        if state == "memory":
            return state
        printed_before, printed = printed, min(output_size(), _FLOOD_BYTES)
        # Intervals are counted, not timed, so that a suspended machine uses up no limit.
        if state == "progress" or printed > printed_before or is_waiting():
            busy_s = idle_s = 0.0
        elif state == "busy":
            busy_s += _INTERVAL_S
        else:
            idle_s += _INTERVAL_S
        if busy_s > limits.busy_s:
            return "busy"
        if idle_s > limits.idle_s:
            return "idle"


class _ProcessUsage(NamedTuple):
    memory: int = 0
    cpu_s: float = 0
    threads: int = 0
    reads: int = 0
    written: int = 0
    written_at_last_read: int = 0
    is_compiler: bool = False


class _ProcessTree:
    """A process and its descendants. psutil is imported late: most commands end before a poll."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._pids_seen: set[int] = set()
        self._members: dict[psutil.Process, _ProcessUsage] = {}

    def poll(self, memory_bytes: int) -> Literal["memory", "progress", "busy", "idle"]:
        """What the processes have done since the last poll."""
        before = self._members | dict.fromkeys(self._newcomers(), _ProcessUsage())
        self._members = {p: now for p, old in before.items() if (now := _usage(p, old))}
        if self._takes_more_than(memory_bytes):
            return "memory"
        steps = [(before[process], now) for process, now in self._members.items()]
        has_grown = any(now.threads > old.threads for old, now in steps)
        has_read = any(now.reads > old.reads for old, now in steps)
        is_compiling = any(now.is_compiler and now.cpu_s > old.cpu_s for old, now in steps)
        # Whatever is downstream of a printing loop, such as `tail`, reads for ever.
        is_flooded = any(
            now.written > max(old.written, now.written_at_last_read + _FLOOD_BYTES)
            for old, now in steps
        )
        if has_grown or is_compiling or (has_read and not is_flooded):
            return "progress"
        return "busy" if sum(now.cpu_s - old.cpu_s for old, now in steps) > _BUSY_CPU_S else "idle"

    def _newcomers(self) -> "list[psutil.Process]":
        """The tree's new processes. `Process.children` would read every process each time."""
        import psutil

        pids = set(psutil.pids())
        found: list[psutil.Process] = []
        children: dict[int, list[psutil.Process]] = {}
        for pid in pids - self._pids_seen:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                # The group still tells where a process belongs once its parent has ended.
                if self._root in (pid, os.getpgid(pid)):
                    found.append(process)
                else:
                    children.setdefault(process.ppid(), []).append(process)
        self._pids_seen = pids
        parents = [*self._members, *found]
        while parents:
            born = children.pop(parents.pop().pid, [])
            found += born
            parents += born
        return found

    def _takes_more_than(self, limit: int) -> bool:
        """Whether the tree is over a memory limit. Forks share pages, so a slow count confirms."""
        return sum(usage.memory for usage in self._members.values()) > limit and (
            sum(_share(process, usage.memory) for process, usage in self._members.items()) > limit
        )


def _usage(process: "psutil.Process", old: _ProcessUsage) -> _ProcessUsage | None:
    """A process's counters, or None if it has ended. Those that cannot be read stand still."""
    import psutil

    now = old
    try:
        with suppress(psutil.AccessDenied), process.oneshot():
            memory, cpu = process.memory_info(), process.cpu_times()
            now = now._replace(
                memory=memory.rss - getattr(memory, "shared", 0),
                cpu_s=cpu.user + cpu.system,
                threads=process.num_threads(),
                is_compiler=_COMPILER.fullmatch(process.name()) is not None,
            )
            if io := getattr(process, "io_counters", lambda: None)():
                written = io.write_chars + io.write_count * _BYTES_PER_WRITE
                now = now._replace(reads=io.read_chars, written=written)
    except (psutil.Error, OSError):
        return None
    return now._replace(written_at_last_read=now.written) if now.reads > old.reads else now


def _share(process: "psutil.Process", memory: int) -> int:
    """A process's memory, with each page divided among those who share it."""
    import psutil

    try:
        return min(memory, getattr(process.memory_full_info(), "pss", memory))
    except psutil.NoSuchProcess:
        return 0
    except (psutil.Error, OSError):
        return memory


class Ran(Value, frozen=True):
    exit_code: int | None
    """The command's exit code, or None if it ran out of time or was stopped."""
    output: str
    """stdout and stderr, in the order written, as a terminal would be left showing them."""
    overrun: Overrun | None = None
    told: Sequence[Denied] = ()
    """What the sandbox denied it, as far as that is worth telling."""
    causes: Sequence[Denied] = ()
    """The denials for which it failed."""
    private_opened: Collection[Path] = ()


class Recorded(Protocol):
    """The recording of a command's writes."""

    is_asking: bool
    """Whether a write is waiting for the person's answer."""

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
    limits: ResourceLimits,
    output: Output,
    writes: Recorded | None,
) -> Ran:
    """Run a command, with its text going to `output`. The result's text says why it stopped."""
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
    limits: ResourceLimits,
    stdout: Callable[[bytes], None],
    stderr: Callable[[bytes], None],
    printed: Callable[[], int],
    writes: Recorded | None,
) -> Ran:
    """Pass on a process's output until it ends or overruns a limit. The caller kills it."""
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


def _why_stopped(overrun: Overrun, limits: ResourceLimits) -> str:
    if overrun == "memory":
        return f"[It was stopped at {size_text(limits.memory_bytes)} of memory. See memory_mb.]"
    verb, seconds = ("computed", limits.busy_s) if overrun == "busy" else ("slept", limits.idle_s)
    did = f"{verb} for {seconds:.0f}"
    return f"[It was stopped, as it {did} s with no sign of progress. See check_stall_s.]"
