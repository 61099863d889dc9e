"""The signals that ask a process to end, which each surface answers in its own way."""

from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager
from signal import SIG_IGN, SIGHUP, SIGINT, SIGTERM, Signals, getsignal

import anyio


@asynccontextmanager
async def on_signal(handle: Callable[[Signals], object]) -> AsyncGenerator[None]:
    async def listen() -> None:
        async for number in signals:
            handle(number)

    hang_up = () if getsignal(SIGHUP) == SIG_IGN else (SIGHUP,)  # As under nohup.
    with anyio.open_signal_receiver(*hang_up, SIGINT, SIGTERM) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen)
            yield
            tasks.cancel_scope.cancel()
