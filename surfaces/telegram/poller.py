"""One poller for each bot, among any number of peers.

Telegram ends a poll when a second one starts, so only the peer that holds a file lock polls. It
hands each update on before its next poll confirms it. If it dies in between, the system frees the
lock, and the next holder is sent the same update again. The others keep trying the lock, and read
from a file how the holder fares.
"""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Final, NoReturn, TypeAlias

import anyio
import msgspec
from anyio.abc import TaskGroup
from msgspec.structs import replace

from ...disk import locked
from .api import NO_PREVIEW, Api, CallbackQuery, TelegramError, TelegramMessage, TelegramUpdate
from .chat import short_id
from .peers import (
    EXPIRED,
    SILENT,
    Handler,
    Messaged,
    PeerReply,
    Peers,
    StopTurn,
    Typed,
    read_button,
)

_BATCH: Final = 100
_STALLED: Final = "The sayso process that polls the bot has stalled. Is it suspended?"

Report: TypeAlias = Callable[[str], Awaitable[None]]
"""A callback that is told, perhaps often, why taps cannot be heard, or with "" that they can."""
_HELP: Final = (
    "/status shows the live sessions, and /cancel ends a running turn. With prompts = true, other "
    "text is a prompt, and /no NOTE denies the open question with a note."
)
_MAX_LISTED: Final = 20


class _Health(msgspec.Struct, frozen=True):
    trouble: str | None
    """Why the poller cannot hear taps: empty if it can, and None before its first poll."""
    due: float
    """When the poller's next report is overdue, on the clock that all processes share."""


@asynccontextmanager
async def listening(
    api: Api, peers: Peers, handle: Handler, report: Report
) -> AsyncGenerator[None]:
    """Take a bot's updates during the block, whose end waits only for replies under way."""
    async with anyio.create_task_group() as replies, anyio.create_task_group() as tasks:
        await tasks.start(peers.serve, handle, replies)
        tasks.start_soon(_Poller(api, peers, _UpdateRouter(api, peers, replies), report).run)
        yield
        tasks.cancel_scope.cancel()


class _UpdateRouter:
    """Finds the peer that an update is for, and tells the person the result.

    Calls to Telegram go to the background, so that a slow one holds up no tap.
    """

    def __init__(self, api: Api, peers: Peers, background: TaskGroup) -> None:
        self._api = api
        self._peers = peers
        self._background = background

    async def tapped(self, query: CallbackQuery) -> None:
        message, sender = query.message, query.sender
        if not (message and message.chat.is_private_with(sender)):
            self._tell("answerCallbackQuery", callback_query_id=query.id, text=EXPIRED.text)
            return
        button = read_button(query)
        reply = (button and await self._peers.call(*button)) or EXPIRED
        self._tell("answerCallbackQuery", callback_query_id=query.id, text=reply.text)
        # Forged data can name an open card as its message. That card must keep its buttons.
        if reply == EXPIRED and message.reply_markup.offers(query.data):
            self._tell("editMessageReplyMarkup", chat_id=sender.id, message_id=message.message_id)

    async def said(self, message: TelegramMessage, at: float) -> None:
        sender = message.sender
        if not (sender and message.chat.is_private_with(sender)):
            return
        replies = await self._peers.call_all(
            Messaged(sender.id, sender.first_name, message.text, at)
        )
        if not replies:
            return  # From a stranger, or from before any live session began.
        command, _, argument = message.text.strip().lower().partition(" ")
        pairing = next((reply for reply in replies.values() if reply.session is None), None)
        match command.partition("@")[0] or command:  # As in /status@bot, but not in @file.
            case _ if pairing:
                text = pairing.text
            case "/status":
                text = _listed(replies)
            case "/cancel":
                text = await self._cancel(replies, argument.strip(), StopTurn(sender.id, at))
            case "/start" | "/help" | "":
                text = _HELP
            case _:
                text = await self._prompt(
                    replies, Typed(sender.id, message.message_id, message.text, at)
                )
        self._tell("sendMessage", chat_id=sender.id, text=text, link_preview_options=NO_PREVIEW)

    async def _prompt(self, sessions: dict[str, PeerReply], typed: Typed) -> str:
        open_to = {
            peer: short_id(s.session or "") for peer, s in sessions.items() if s.takes_prompts
        }
        if not open_to:
            return _HELP
        name, *rest = typed.text.split(maxsplit=1)
        if rest and (named := {p: s for p, s in open_to.items() if s == name.lower().rstrip(":")}):
            open_to, typed = named, replace(typed, text=rest[0])
        if len(open_to) > 1:
            names = ", ".join(sorted(open_to.values()))
            return f"Several sessions are live. Start your message with one of their ids: {names}"
        return (await self._peers.call(next(iter(open_to)), typed) or SILENT).text

    async def _cancel(self, sessions: dict[str, PeerReply], prefix: str, stop: StopTurn) -> str:
        named = {peer: s for peer, s in sessions.items() if (s.session or "").startswith(prefix)}
        if not named:
            return f"No live session has that id.\n\n{_listed(sessions)}"
        busy = {peer: session for peer, session in named.items() if session.busy}
        if len(busy) > 1:
            return f"Several turns are running. Name one: /cancel ID\n\n{_listed(busy)}"
        for peer in busy:
            if reply := await self._peers.call(peer, stop):
                return reply.text
        return "No turn is running."

    def _tell(self, method: str, **parameters: object) -> None:
        async def tell() -> None:
            with suppress(TelegramError):  # The poll finds any outage. A late reply is no use.
                await self._api.call(method, object, **parameters)

        self._background.start_soon(tell)


class _Poller:
    def __init__(self, api: Api, peers: Peers, router: _UpdateRouter, report: Report) -> None:
        self._api = api
        self._timeouts = api.timeouts
        self._router = router
        self._report = report
        self._lock, self._held = peers.folder / "poller.lock", ExitStack()
        self._health = peers.folder / "health.json"
        self._trouble: str | None = None

    async def run(self) -> NoReturn:
        while not self._take_lock():
            await self._read_health()
            await anyio.sleep(self._timeouts.takeover)
        try:
            self._write_health()
            await self._poll()
        finally:
            self._health.unlink(missing_ok=True)
            self._held.close()

    async def _poll(self) -> NoReturn:
        timeouts = self._timeouts
        offset, wait_s, failures = 0, 0, 0
        while True:
            try:
                updates = await self._api.call_once(
                    "getUpdates",
                    list[TelegramUpdate],
                    offset=offset,
                    limit=_BATCH,
                    timeout=wait_s,
                    allowed_updates=["message", "callback_query"],
                )
            except TelegramError as error:
                await self._back_off(error, failures)
                failures += 1
                # A poll that returns at once always wins against a rival, and so proves nothing.
                wait_s = timeouts.contested_poll if error.status == 409 else 0
                continue
            backlog = failures > 0 or wait_s == 0
            for update in updates:
                self._write_health()
                await self._hand_on(update, backlog)
            await self._set_trouble("")
            # No offset outlives its use: after a quiet week, Telegram numbers updates anew.
            offset = updates[-1].update_id + 1 if updates else 0
            wait_s, failures = timeouts.poll if len(updates) < _BATCH else 0, 0

    async def _back_off(self, error: TelegramError, failures: int) -> None:
        timeouts = self._timeouts
        brief = error.is_transient and error.retry_after <= timeouts.retry_after
        if brief and failures < len(timeouts.retries):
            pause = max(timeouts.retries[failures], error.retry_after)
            self._write_health(pause)
        else:
            pause = max(timeouts.outage, error.retry_after)
            await self._set_trouble(str(error), pause)
        await anyio.sleep(pause)

    async def _hand_on(self, update: TelegramUpdate, backlog: bool) -> None:
        # An answer can end this very session, and the person should still be told that it counted.
        with anyio.CancelScope(shield=True):
            if update.callback_query:
                await self._router.tapped(update.callback_query)
            elif message := update.message:
                # Telegram's clock has whole seconds and is not ours. What ends a poll is new.
                await self._router.said(message, message.date if backlog else time.time())

    def _take_lock(self) -> bool:
        try:
            self._held.enter_context(locked(self._lock))
        except BlockingIOError:
            return False
        return True

    async def _set_trouble(self, trouble: str, pause: float = 0) -> None:
        self._trouble = trouble
        self._write_health(pause)
        await self._report(trouble)

    def _write_health(self, pause: float = 0) -> None:
        due = time.monotonic() + pause + self._timeouts.heartbeat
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


def _listed(sessions: dict[str, PeerReply]) -> str:
    lines = sorted(reply.text for reply in sessions.values())
    more = [f"and {len(lines) - _MAX_LISTED} more"] if len(lines) > _MAX_LISTED else []
    return "\n".join(lines[:_MAX_LISTED] + more)
