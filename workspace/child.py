"""A child process that is started by a thread of its own, which then waits for it.

asyncio starts a child from the loop's thread. A seccomp filter belongs to one thread and to all
that it starts, so a watched program needs a thread that does nothing else. That thread has to last,
since bubblewrap ends when the thread that started it does.
"""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen
from threading import Thread
from typing import IO, Self

import anyio
import anyio.lowlevel
from anyio.abc import ByteReceiveStream, ByteSendStream


class Child:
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
        """It leads a new session. `prepare` is called in its thread first. Do not cancel this."""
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
