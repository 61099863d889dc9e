"""Watching a program's writes: each waits until its observers have seen it.

The watcher sees exactly the writes of one tree of processes, and none of the person's. It is an
observer and not a boundary, since a hostile program could change a path after it has been read.
"""

import errno
import os
import select
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Final, Protocol, TypeAlias

import anyio
from anyio.to_thread import run_sync

from ..workspace.history.writes import Observer, Write
from ..workspace.process import Child, spawn
from .seccomp import Listener, WaitingSyscall, forbid_network
from .syscalls import (
    CONNECTS,
    RESIZES_OPEN_FILE,
    STARTS,
    Connect,
    command_of,
    connect_of,
    filter_program,
    write_of,
)

Connecting: TypeAlias = Callable[[Connect], None]
"""Hears of a connection while the program waits."""

_TRIAL_S: Final = 20
_trial: list[str] = []


class StartObserver(Protocol):
    def starting(self, folder: str, arguments: Sequence[str]) -> None:
        """Hear of a program, in its folder, while it waits to start."""

    def withdraw(self) -> None:
        """Let any start that waits go on, as the sandbox is being ended."""


class _Watcher:
    def __init__(
        self,
        observers: Sequence[Observer],
        connecting: Connecting | None,
        starts: StartObserver | None,
    ) -> None:
        self._observers, self._connecting, self._starts = observers, connecting, starts
        self._listener: Listener | None = None
        self._attached, self._wake = os.pipe()
        # It has to be there first, or it would inherit the filter that it serves.
        self._thread = Thread(target=self._serve, name="watcher", daemon=True)
        self._thread.start()

    def attach(self) -> None:
        program = filter_program(
            with_connects=bool(self._connecting), with_starts=bool(self._starts)
        )
        self._listener = Listener(program)
        os.write(self._wake, b".")

    def holds_processes(self) -> bool:
        self._thread.join(0.02)
        return self._thread.is_alive()

    def close(self) -> None:
        os.close(self._wake)
        self._thread.join()
        os.close(self._attached)

    def _serve(self) -> None:
        if not os.read(self._attached, 1) or not (listener := self._listener):
            return
        poll = select.poll()
        for descriptor in (listener.fileno(), self._attached):
            poll.register(descriptor, select.POLLIN)
        waiting = [(listener.fileno(), select.POLLIN)]
        try:
            while poll.poll() == waiting:
                if call := listener.receive():
                    listener.answer(call, self._error_for(call))
        except OSError:
            pass  # Once the listener is closed, every write of the program's fails.
        finally:
            listener.close()

    def _error_for(self, call: WaitingSyscall) -> int:
        if self._starts and call.call in STARTS:
            with suppress(OSError):  # The program cannot do without this call.
                self._starts.starting(*command_of(call))
            return 0
        # Test runners cut their capture files short all the time.
        if call.call in RESIZES_OPEN_FILE and not any(
            observer.has_unsaved_appends for observer in self._observers
        ):
            return 0
        try:
            if call.call in CONNECTS:
                if self._connecting and (to := connect_of(call)):
                    self._connecting(to)
            elif write := write_of(call):
                for observer in self._observers:
                    observer.before(write)
        except OSError as error:
            return error.errno or errno.EIO
        return 0


@asynccontextmanager
async def spawn_watched(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    keep: Sequence[int] = (),
    observers: Sequence[Observer],
    connecting: Connecting | None = None,
    starts: StartObserver | None = None,
    is_offline: bool = False,
) -> AsyncGenerator[Child]:
    """Start a program whose writes each wait for the `observers`, if there are any."""
    prepare = forbid_network if is_offline else tuple
    watcher = _Watcher(observers, connecting, starts) if observers else None
    try:
        start = spawn(argv, cwd=cwd, env=env, keep=keep, tether=watcher, prepare=prepare)
        async with start as process:
            try:
                yield process
            finally:
                for observer in (*observers, *filter(None, [starts])):
                    observer.withdraw()
    finally:
        if watcher:
            with anyio.CancelScope(shield=True):
                await run_sync(watcher.close)


async def why_no_watcher() -> str:
    """Why writes cannot be watched on this machine, or an empty string if a trial works."""
    if not _trial:
        _trial.append(await _try_watching())
    return _trial[0]


class _WriteProbe(list[Write]):
    has_unsaved_appends = False

    def before(self, write: Write) -> None:
        self.append(write)

    def withdraw(self) -> None:
        pass


async def _try_watching() -> str:
    seen, argv = _WriteProbe(), ["/bin/sh", "-c", f": > {os.devnull}"]
    try:
        async with spawn_watched(argv, cwd=Path("/"), env={}, observers=[seen]) as process:
            with anyio.move_on_after(_TRIAL_S):
                await process.wait()
    except OSError as error:
        if error.errno == errno.EBUSY:
            return "another program has this process's one seccomp listener"
        return f"seccomp cannot be used, as {error.strerror}"
    is_seen = process.returncode == 0 and any(write.path == os.devnull for write in seen)
    return "" if is_seen else "this kernel does not let sayso look into a waiting program"
