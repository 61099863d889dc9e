"""One poller for each bot, among any number of peers.

Telegram ends a poll when a second one starts, so only the peer that holds a file lock polls. It
hands each update on before its next poll confirms it. If it dies in between, the system frees the
lock, and the next holder is sent the same update again. The others keep trying the lock, and read
from a file how the holder fares.
"""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Final, NoReturn, TypeAlias

import anyio
import msgspec
from filelock import FileLock, Timeout

from .api import Api, TelegramError
from .dispatch import Dispatcher
from .objects import Update
from .peers import Handler, Peers

_BATCH: Final = 100
_STALLED: Final = "The sayso process that polls the bot has stalled. Is it suspended?"

Report: TypeAlias = Callable[[str], Awaitable[None]]
"""Is told why taps cannot be heard, or with an empty text that they can. It may be told often."""


class _Health(msgspec.Struct, frozen=True):
    trouble: str | None
    """None until the first poll has shown how things are."""
    due: float
    """When the next word is overdue, on the monotonic clock, which all processes share."""


@asynccontextmanager
async def listening(
    api: Api, peers: Peers, handle: Handler, report: Report
) -> AsyncGenerator[None]:
    """Be a peer during the block. Its end waits only for replies that are already under way."""
    async with anyio.create_task_group() as replies, anyio.create_task_group() as tasks:
        await tasks.start(peers.serve, handle, replies)
        tasks.start_soon(_Poller(api, peers, Dispatcher(api, peers, replies), report).run)
        yield
        tasks.cancel_scope.cancel()


class _Poller:
    def __init__(self, api: Api, peers: Peers, dispatcher: Dispatcher, report: Report) -> None:
        self._api = api
        self._patience = api.patience
        self._dispatcher = dispatcher
        self._report = report
        self._lock = FileLock(peers.folder / "poller.lock", mode=0o600, thread_local=False)
        self._health = peers.folder / "health.json"
        self._trouble: str | None = None

    async def run(self) -> NoReturn:
        while not self._take_lock():
            await self._read_health()
            await anyio.sleep(self._patience.takeover)
        try:
            self._write_health()
            await self._poll()
        finally:
            self._health.unlink(missing_ok=True)
            self._lock.release()

    async def _poll(self) -> NoReturn:
        patience = self._patience
        offset, wait_s, failures = 0, 0, 0
        while True:
            try:
                updates = await self._api.call_once(
                    "getUpdates",
                    list[Update],
                    offset=offset,
                    limit=_BATCH,
                    timeout=wait_s,
                    allowed_updates=["message", "callback_query"],
                )
            except TelegramError as error:
                await self._back_off(error, failures)
                failures += 1
                # A poll that returns at once always wins against a rival, and so proves nothing.
                wait_s = patience.contested_poll if error.status == 409 else 0
                continue
            backlog = failures > 0 or wait_s == 0
            for update in updates:
                self._write_health()
                await self._hand_on(update, backlog)
            await self._set_trouble("")
            # No offset outlives its use: after a quiet week, Telegram numbers updates anew.
            offset = updates[-1].update_id + 1 if updates else 0
            wait_s, failures = patience.poll if len(updates) < _BATCH else 0, 0

    async def _back_off(self, error: TelegramError, failures: int) -> None:
        patience = self._patience
        brief = error.may_pass and error.retry_after <= patience.retry_after
        if brief and failures < len(patience.retries):
            pause = max(patience.retries[failures], error.retry_after)
            self._write_health(pause)
        else:
            pause = max(patience.outage, error.retry_after)
            await self._set_trouble(str(error), pause)
        await anyio.sleep(pause)

    async def _hand_on(self, update: Update, backlog: bool) -> None:
        # An answer can end this very session, and the person should still be told that it counted.
        with anyio.CancelScope(shield=True):
            if update.callback_query:
                await self._dispatcher.tapped(update.callback_query)
            elif message := update.message:
                # Telegram's clock has whole seconds and is not ours. What ends a poll is new.
                await self._dispatcher.said(message, message.date if backlog else time.time())

    def _take_lock(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            return False
        return True

    async def _set_trouble(self, trouble: str, pause: float = 0) -> None:
        self._trouble = trouble
        self._write_health(pause)
        await self._report(trouble)

    def _write_health(self, pause: float = 0) -> None:
        due = time.monotonic() + pause + self._patience.heartbeat
        draft = self._health.with_suffix(".new")
        draft.write_bytes(msgspec.json.encode(_Health(self._trouble, due)))
        draft.replace(self._health)

    async def _read_health(self) -> None:
        try:
            health = msgspec.json.decode(self._health.read_bytes(), type=_Health)
        except (FileNotFoundError, msgspec.DecodeError):
            return  # The lock is changing hands.
        if time.monotonic() > health.due:
            await self._report(_STALLED)
        elif health.trouble is not None:
            await self._report(health.trouble)
