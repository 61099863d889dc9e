"""The Telegram surface of one session."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import assert_never

import anyio
from anyio.abc import TaskGroup

from ... import events as ev
from ...config import Home
from ...config.settings import TelegramSettings
from ...core.failures import describe
from ...core.status import sent_text
from ...core.text import one_line, printable
from ...core.wording import decided
from ...session.surface import Link
from .api import Api, Timeouts
from .cards import card_for, short_id
from .chat import Chat, Posting
from .peers import EXPIRED, Call, Peers, Reply, Said, Stop, Tapped
from .poller import listening


class TelegramSurface:
    info = ev.SurfaceInfo("telegram", local=False)

    def __init__(
        self, settings: TelegramSettings, home: Home, timeouts: Timeouts | None = None
    ) -> None:
        self._settings = settings
        self._home = home
        self._timeouts = timeouts or Timeouts()

    async def run(self, link: Link) -> None:
        async with aclosing(link.updates()) as updates:
            status = await anext((u async for u in updates if isinstance(u, ev.Status)), None)
            if status and not status.local_only:
                try:
                    await self._serve(link, updates, status)
                except* (ev.SaysoError, OSError) as error:
                    await link.send(ev.Presence(False, describe(error)))
                    async for _ in updates:  # Keeps the seat, so that it shows as offline.
                        pass

    async def _serve(
        self, link: Link, updates: AsyncGenerator[ev.Update], status: ev.Status
    ) -> None:
        api = Api(self._settings, self._timeouts)
        peers = Peers(self._home, api.bot_key, self._timeouts.peer)
        chat = Chat(api, link, self._settings.user_id, peers.me)
        follower = _Follower(self._settings, link, chat, status)
        async with (
            api.connected(),
            anyio.create_task_group() as cards,
            listening(api, peers, follower.handle, chat.set_hearing),
            anyio.create_task_group() as mending,
        ):
            mending.start_soon(chat.mend)
            await follower.follow(updates, cards)
            mending.cancel_scope.cancel()


class _Follower:
    """Turns a session's updates into cards, and the person's taps and messages into commands."""

    def __init__(
        self, settings: TelegramSettings, link: Link, chat: Chat, status: ev.Status
    ) -> None:
        self._settings = settings
        self._link = link
        self._chat = chat
        self._status = status
        self._postings: dict[str, Posting] = {}
        self._started = self._turn_started = time.time()

    async def follow(self, updates: AsyncGenerator[ev.Update], cards: TaskGroup) -> None:
        """Return when the session ends or halts, or becomes local-only."""
        async for update in updates:
            match update:
                case ev.Status(local_only=True) | ev.Halted():
                    break
                case ev.Status():
                    self._status = update
                case ev.Question(request):
                    full = self._settings.detail == "full"
                    card = card_for(request, self._link.session, full=full)
                    posting = Posting(request.request, card, update.offers)
                    self._postings[request.request] = posting
                    cards.start_soon(self._chat.show, posting)
                case ev.Record(event=ev.PermissionApproved() | ev.PermissionDenied() as decision):
                    if posting := self._postings.get(decision.request):
                        self._chat.close(posting, decided(decision))
                case ev.Record(event=ev.RouteDecided()):
                    self._turn_started = time.time()
                case _:
                    pass
        for posting in self._postings.values():
            self._chat.close(posting, "Closed: the session has ended")
        self._chat.end()

    async def handle(self, call: Call) -> Reply | None:
        if call.sender != self._settings.user_id:
            return None
        match call:
            case Tapped():
                return await self._tapped(call)
            case Said():
                return self._report() if call.at >= self._started else None
            case Stop():
                return await self._stop(call)
            case _:
                assert_never(call)

    async def _tapped(self, tap: Tapped) -> Reply:
        posting = self._postings.get(tap.request)
        if posting is None or tap.tap in posting.taps:  # A new poller can repeat a tap.
            return EXPIRED
        if tap.approve and not posting.card.may_approve:
            return Reply("This question cannot be approved from here.")
        posting.taps.add(tap.tap)
        # The receipt's message is not passed on, as it can hold a path.
        if not (await self._link.send(ev.Answer(tap.request, tap.approve, tap.choice))).ok:
            return EXPIRED
        return Reply("Approved." if tap.approve else "Denied.")

    async def _stop(self, stop: Stop) -> Reply | None:
        name = short_id(self._link.session)
        if stop.at < self._turn_started:
            return Reply(f"That /cancel is older than the turn in {name}. Send it again to end it.")
        receipt = await self._link.send(ev.Cancel())
        return Reply(f"Cancelled the turn in {name}.") if receipt.ok else None

    def _report(self) -> Reply:
        status, session = self._status, self._link.session
        asking = any(posting.result is None for posting in self._postings.values())
        state = "waiting for an answer" if asking else "working" if status.busy else "idle"
        agent = one_line(printable(status.agent), 40)
        where = "cloud" if status.off_machine else "local"
        sent = f"{sent_text(status)} sent off the machine"
        text = f"{short_id(session)}: {state}, {agent} ({where}), {sent}"
        return Reply(text, session, status.busy)
