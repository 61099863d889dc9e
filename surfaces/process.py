"""What a surface needs so that its process can end: signals, and threads that hold up no exit."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from signal import SIG_IGN, SIGHUP, SIGINT, SIGTERM, Signals, getsignal
from threading import Thread
from typing import TypeVar

import anyio

_T = TypeVar("_T")


@asynccontextmanager
async def on_signal(handle: Callable[[Signals], object], *more: Signals) -> AsyncGenerator[None]:
    """During the block, give `handle` each signal that asks the process to end, and `more`."""

    async def listen() -> None:
        async for number in signals:
            handle(number)

    hang_up = () if getsignal(SIGHUP) == SIG_IGN else (SIGHUP,)  # As under nohup.
    with anyio.open_signal_receiver(*hang_up, SIGINT, SIGTERM, *more) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen)
            yield
            tasks.cancel_scope.cancel()


async def in_daemon_thread(call: Callable[[], _T]) -> _T:
    """Make a call that may block for ever. One of anyio's threads would keep the process alive."""
    outcome, done = Future[_T](), Future[None]()
    done.set_running_or_notify_cancel()

    def run(_: object) -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)
        except BaseException as error:  # A SystemExit would stop the event loop.
            outcome.set_exception(RuntimeError(repr(error)))
        done.set_result(None)

    # The thread keeps stdin alive. Python aborts if, as it exits, it closes one that is being read.
    Thread(target=run, args=[sys.stdin], daemon=True).start()
    await asyncio.wrap_future(done)  # Not `outcome`, as asyncio's futures refuse a StopIteration.
    return outcome.result()
