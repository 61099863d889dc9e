"""Starting a program so that it cannot outlive its use, hang sayso, or fill its memory.

asyncio starts a child from the loop's thread. A seccomp filter belongs to one thread and to all
that it starts, so a watched program needs a thread that does nothing else. That thread has to last,
since bubblewrap ends when the thread that started it does.

A child leads a session of its own: it has no terminal on which to imitate a question, and its
descendants can be signalled as a group. Those that leave the group are found through /proc, where
there is one. Only a daemon, which leaves both its session and its parent, gets away, unless it is
tethered. psutil is not used, since it takes eight times as long to list the processes, on the loop.
"""

import asyncio
import os
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from signal import SIGKILL, SIGTERM, Signals
from subprocess import DEVNULL, PIPE, Popen
from threading import Thread
from typing import IO, Final, NamedTuple, Protocol, Self

import anyio
import anyio.lowlevel
from anyio.abc import ByteReceiveStream, ByteSendStream, Process
from anyio.to_thread import run_sync

from ..core.text import MAX_OUTPUT_BYTES, join_cut
from .terminal import last_state

_GRACE_S: Final = 1
_DRAIN_S: Final = 2
_GLANCE_BYTES: Final = 2_000
_GLANCE_S: Final = 0.2

# Its stdin reaches its end only if sayso dies without cleaning up, as under SIGKILL. By then
# it may not have been told the group, or a descendant may have left it. So it also looks for a mark
# in the environment, which is drawn afresh for each program.
_MARK: Final = "SAYSO_CHILD"
_WATCHDOG: Final = f"""
read group
read never
for signal in TERM KILL; do
    [ $signal = TERM ] || sleep {_GRACE_S}
    [ "$group" ] && kill -s $signal -- -$group || group=
    for file in $(grep -lF "{_MARK}=${{1:?}}" /proc/[0-9]*/environ); do
        pid=${{file#/proc/}}
        kill -s $signal ${{pid%/environ}}
    done
done
"""


class Tether(Protocol):
    """Something that a program's processes inherit, and cannot work without."""

    def attach(self) -> None:
        """Called in the thread that starts the program."""

    def holds_processes(self) -> bool: ...


@asynccontextmanager
async def spawn(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    keep: Sequence[int] = (),
    tether: Tether | None = None,
    prepare: Callable[[], object] = tuple,
) -> AsyncGenerator["Child"]:
    """Run a program, on three pipes, for no longer than the block. OSError if it cannot start.

    It inherits the file descriptors in `keep`, and any filter that `prepare` puts on its thread.
    """

    def in_its_thread() -> None:
        prepare()
        if tether:
            tether.attach()

    mark = secrets.token_hex(16)
    start = partial(Child.start, argv, cwd, {**env, _MARK: mark}, keep, in_its_thread)
    process, watchdog = await _start(mark, start)
    # Not a task group, which would hand the block's exceptions back wrapped in a group.
    sweeper = asyncio.create_task(_sweep_after(process))
    try:
        yield process
    finally:
        groups = _groups(process.pid)
        with anyio.move_on_after(_GRACE_S, shield=True):
            try:
                _signal(groups, SIGTERM)
                await process.wait()
            finally:
                _signal(groups | _groups(process.pid), SIGKILL)
                _signal([watchdog.pid], SIGKILL)
        with anyio.CancelScope(shield=True):
            await sweeper
            await _close(process)
            await _close(watchdog)
            if tether and await run_sync(tether.holds_processes):
                _signal(await run_sync(_marked, mark), SIGKILL)


class Child:
    """A running program, with pipes to its three standard streams."""

    def __init__(self, popen: "Popen[bytes]", ended: asyncio.Event) -> None:
        assert popen.stdin and popen.stdout and popen.stderr  # noqa: PT018
        self.pid, self._popen, self._ended = popen.pid, popen, ended
        self.stdin = Pipe(popen.stdin)
        self.stdout, self.stderr = Pipe(popen.stdout), Pipe(popen.stderr)

    @classmethod
    async def start(
        cls,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        keep: Sequence[int],
        prepare: Callable[[], object],
    ) -> Self:
        """Start a program in a new session, from a thread that calls `prepare`. Do not cancel."""
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        started: asyncio.Future[Popen[bytes]] = loop.create_future()

        def run() -> None:
            try:
                prepare()
                popen = Popen(
                    argv, 0, None, PIPE, PIPE, PIPE,
                    cwd=cwd, env=env, start_new_session=True, pass_fds=keep,
                )  # fmt: skip
            except Exception as error:
                loop.call_soon_threadsafe(started.set_exception, error)
                return
            loop.call_soon_threadsafe(started.set_result, popen)
            popen.wait()
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(ended.set)

        Thread(target=run, name="child", daemon=True).start()
        return cls(await asyncio.shield(started), ended)

    @property
    def returncode(self) -> int | None:
        return self._popen.returncode

    async def wait(self) -> int:
        await self._ended.wait()
        return self._popen.returncode

    async def aclose(self) -> None:
        for pipe in (self.stdin, self.stdout, self.stderr):
            await pipe.aclose()


class Pipe(ByteReceiveStream, ByteSendStream):
    """This process's end of a pipe."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._sending = file, anyio.Lock(fast_acquire=True)
        os.set_blocking(file.fileno(), False)

    async def receive(self, max_bytes: int = 65_536) -> bytes:
        await anyio.lowlevel.checkpoint()
        while True:
            try:
                data = os.read(self._descriptor, max_bytes)
            except BlockingIOError:
                await anyio.wait_readable(self._descriptor)
                continue
            if not data:
                raise anyio.EndOfStream
            return data

    async def send(self, item: bytes) -> None:
        rest = memoryview(item)
        async with self._sending:
            while rest:
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:
                    await anyio.wait_writable(self._descriptor)
                except BrokenPipeError as error:
                    raise anyio.BrokenResourceError from error

    async def aclose(self) -> None:
        if not self._file.closed:
            anyio.notify_closing(self._file.fileno())
            self._file.close()

    @property
    def _descriptor(self) -> int:
        if self._file.closed:
            raise anyio.ClosedResourceError
        return self._file.fileno()


class Output:
    """The head and the tail of a stream of any length."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self.size = 0

    def add(self, data: bytes) -> None:
        half = MAX_OUTPUT_BYTES // 2
        room = half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-half]
        self.size += len(data)

    @property
    def text(self) -> str:
        head, tail = bytes(self._head), bytes(self._tail)
        return join_cut(head, self.size - len(head) - len(tail), tail)

    @property
    def last_lines(self) -> str:
        end = (self._head[-_GLANCE_BYTES:] + self._tail[-_GLANCE_BYTES:])[-_GLANCE_BYTES:]
        return last_state(end.decode(errors="replace"))

    @property
    def on_screen(self) -> str:
        """The output as a terminal would be left showing it. Nothing is drawn across a cut."""
        missing = self.size - len(self._head) - len(self._tail)
        if not missing:
            return last_state(self.text)
        head, tail = (last_state(end.decode(errors="replace")) for end in (self._head, self._tail))
        return join_cut(head.encode(), missing, tail.encode())


async def communicate(
    process: Child, stdin: bytes, stdout: Callable[[bytes], None], stderr: Callable[[bytes], None]
) -> int:
    """Feed a program, pass on what it writes, and return its exit code."""
    async with anyio.create_task_group() as pipes:
        pipes.start_soon(_feed, process.stdin, stdin)
        pipes.start_soon(_drain, process.stdout, stdout)
        pipes.start_soon(_drain, process.stderr, stderr)
        await process.wait()
        # A daemon that got away could hold the pipes open for ever.
        pipes.cancel_scope.deadline = anyio.current_time() + _DRAIN_S
    return await process.wait()


@asynccontextmanager
async def showing(output: Output, show: Callable[[str], None]) -> AsyncGenerator[None]:
    """Call `show` with a program's last lines a few times a second, however fast they come."""

    async def glance() -> None:
        shown = ""
        while True:
            await anyio.sleep(_GLANCE_S)
            if shown != (shown := output.last_lines):
                show(shown)

    task = asyncio.create_task(glance())
    try:
        yield
    finally:
        task.cancel()


async def _start(mark: str, start: Callable[[], Awaitable[Child]]) -> tuple[Child, Process]:
    """Start a program's watchdog, and then the program."""
    watchdog = await anyio.open_process(
        ["/bin/sh", "-c", _WATCHDOG, "watchdog", mark],
        stdout=DEVNULL,
        stderr=DEVNULL,
        cwd="/",
        env={"PATH": os.defpath},
        start_new_session=True,
    )
    assert watchdog.stdin
    # Cancelled half-way, this would leave a process that nobody knows of.
    with anyio.CancelScope(shield=True):
        try:
            process = await start()
        except BaseException:
            _signal([watchdog.pid], SIGKILL)
            await _close(watchdog)
            raise
        await watchdog.stdin.send(b"%d\n" % process.pid)
        return process, watchdog
    raise AssertionError("nothing cancels this scope")


async def _sweep_after(process: Child) -> None:
    """End what a program leaves running, so that its pipes close when it does."""
    await process.wait()
    _signal(_groups(process.pid), SIGKILL)


async def _close(process: Child | Process) -> None:
    await process.wait()
    await process.aclose()


async def _feed(stream: ByteSendStream, data: bytes) -> None:
    with suppress(anyio.BrokenResourceError, ConnectionError):
        async with stream:
            await stream.send(data)


async def _drain(stream: ByteReceiveStream, sink: Callable[[bytes], None]) -> None:
    async for chunk in stream:
        sink(chunk)


def _signal(groups: Iterable[int], signal: Signals) -> None:
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal)


def _groups(leader: int) -> set[int]:
    """The process groups in a leader's session, and in each session that was started from it."""
    everyone = dict(_sessions())
    # Reading every process is slow, and usually none of this session is left to have a child.
    own = _processes(pid for pid, session in everyone.items() if session == leader)
    if all(each.has_exited for each in own):
        return {leader}
    # One that has exited may be the only link from its parent to the session that it started.
    table, sessions = list(_processes(everyone)), {leader}
    while True:
        members = {each.pid: each.group for each in table if each.session in sessions}
        started = {each.session for each in table if each.parent in members}
        if started <= sessions:
            return {leader, *members.values()}
        sessions |= started


def _marked(mark: str) -> set[int]:
    """The process groups that have a program's mark in their environment."""
    groups: set[int] = set()
    for pid, _ in _sessions():
        with suppress(OSError):
            if f"{_MARK}={mark}".encode() in Path(f"/proc/{pid}/environ").read_bytes():
                groups.add(os.getpgid(pid))
    return groups


def _sessions() -> Iterable[tuple[int, int]]:
    """Each process with its session. The kernel's own have none."""
    with suppress(FileNotFoundError):
        for pid in [int(entry.name) for entry in os.scandir("/proc") if entry.name.isdecimal()]:
            with suppress(OSError):
                if session := os.getsid(pid):
                    yield pid, session


class _ProcessEntry(NamedTuple):
    pid: int
    parent: int
    group: int
    session: int
    has_exited: bool


def _processes(pids: Iterable[int]) -> Iterable[_ProcessEntry]:
    for pid in pids:
        with suppress(OSError, ValueError):
            state, *numbers = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            parent, group, session, threads = map(int, (*numbers[:3], numbers[16]))
            yield _ProcessEntry(pid, parent, group, session, state == b"Z" and threads <= 1)
