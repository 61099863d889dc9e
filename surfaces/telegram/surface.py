"""The Telegram surface of one session."""

import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Final, TypeAlias, assert_never

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from ... import events as ev
from ...config import Home
from ...config.settings import TelegramSettings
from ...core.limits import forbidden_by
from ...core.summaries import sent_text
from ...core.text import describe, last_lines, one_line, printable
from ...core.words.narration import narrate
from ...core.words.wording import decided
from ...session.surface import Link
from ..slash import interpret
from .api import Api, TelegramTimeouts
from .chat import Posting, SessionChat, card_for, short_id
from .peers import EXPIRED, Messaged, PeerCall, PeerReply, Peers, StopTurn, Tapped, Typed
from .poller import listening

_Decision: TypeAlias = ev.PermissionApproved | ev.PermissionDenied
_REPLY_CHARS: Final = 14_000
_STALE_S: Final = 300


class TelegramSurface:
    info = ev.SurfaceInfo("telegram", local=False)

    def __init__(
        self, settings: TelegramSettings, home: Home, timeouts: TelegramTimeouts | None = None
    ) -> None:
        self._settings = settings
        self._home = home
        self._timeouts = timeouts or TelegramTimeouts()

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
        for limits in status.limits:
            if why := forbidden_by(limits, api.host):
                raise ev.SaysoError(why)
        peers = Peers(self._home, api.bot_key, self._timeouts.peer)
        chat = SessionChat(api, link, self._settings.user_id, peers.me)
        follower = _SessionFollower(self._settings, link, chat, status)
        async with (
            api.connected(),
            anyio.create_task_group() as cards,
            listening(api, peers, follower.handle, chat.set_hearing),
            anyio.create_task_group() as mending,
        ):
            mending.start_soon(chat.mend)
            await follower.follow(updates, cards)
            mending.cancel_scope.cancel()


class _SessionFollower:
    """Turns a session's updates into cards, and the person's taps and messages into commands."""

    def __init__(
        self, settings: TelegramSettings, link: Link, chat: SessionChat, status: ev.Status
    ) -> None:
        self._settings = settings
        self._link = link
        self._chat = chat
        self._status = status
        self._postings: dict[str, Posting] = {}
        self._started = self._turn_started = time.time()
        self._reply, self._is_awaited = "", False
        self._typed: set[int] = set()

    async def follow(self, updates: AsyncGenerator[ev.Update], cards: TaskGroup) -> None:
        """Show the session in the chat until it ends, halts or becomes local-only."""
        async for update in updates:
            match update:
                case ev.Status(local_only=True) | ev.Halted():
                    break
                case ev.Status():
                    self._status = update
                case ev.Question(request):
                    full = self._settings.detail == "full"
                    card = card_for(request, self._link.session, update.offers, full=full)
                    posting = self._postings[request.request] = Posting(
                        request, update.offers, card
                    )
                    cards.start_soon(self._chat.show, posting)
                case ev.Record(event=ev.PermissionApproved() | ev.PermissionDenied() as decision):
                    if posting := self._postings.get(decision.request):
                        self._chat.close(posting, decided(_without_content(decision)))
                case ev.Record(event=ev.RouteDecided(surface=surface)):
                    self._turn_started, self._reply = time.time(), ""
                    self._is_awaited = surface == TelegramSurface.info.name
                case ev.Record(event=ev.Replied(_, text)) if text.strip():
                    self._reply = text
                case ev.Record(event=ev.TurnFinished() as end):
                    took_s = time.time() - self._turn_started
                    if self._is_awaited or took_s >= self._settings.long_turn_s:
                        cards.start_soon(self._tell_end, end, took_s, self._reply)
                case _:
                    pass
        for posting in self._postings.values():
            self._chat.close(posting, "Closed: the session has ended")
        self._chat.end()

    async def handle(self, call: PeerCall) -> PeerReply | None:
        if call.sender != self._settings.user_id:
            return None
        match call:
            case Tapped():
                return await self._tapped(call)
            case Messaged():
                return await self._report(call.text) if call.at >= self._started else None
            case Typed():
                return PeerReply(f"{short_id(self._link.session)}: {await self._take(call)}")
            case StopTurn():
                return await self._stop(call)
            case _:
                assert_never(call)

    async def _tapped(self, tap: Tapped) -> PeerReply:
        posting = self._postings.get(tap.request)
        if posting is None or tap.tap in posting.taps:  # A new poller can repeat a tap.
            return EXPIRED
        if tap.approve and not posting.card.may_approve:
            return PeerReply("This question cannot be approved from here.")
        posting.taps.add(tap.tap)
        # The receipt's message is not passed on, as it can hold a path.
        receipt = await self._link.send(ev.Answer(tap.request, tap.approve, tap.choice, tap.always))
        if not receipt.ok:
            return EXPIRED
        return PeerReply("Approved." if tap.approve else "Denied.")

    async def _tell_end(self, end: ev.TurnFinished, took_s: float, reply: str) -> None:
        is_full = self._settings.detail == "full"
        reason = end.unverified_reason if is_full else ""  # It can name files.
        how = narrate(replace(end, message="", unverified_reason=reason))
        by = f", by {one_line(end.agent, 40)}" if end.agent else ""
        await self._chat.tell(
            f"Session {short_id(self._link.session)}\n{how}{by}, after {took_s:.0f} s"
        )
        if is_full and (text := "\n\n".join(filter(None, (reply, end.message)))):
            await self._chat.tell(last_lines(text, _REPLY_CHARS), is_reply=True)

    async def _take(self, typed: Typed) -> str:
        """Obey a chat message, and give the reply. Not the receipt's, which can hold a path."""
        is_repeat = typed.message in self._typed  # A new poller can repeat one.
        if is_repeat or not self._settings.prompts:
            return "that message was not taken again."
        if typed.at < time.time() - _STALE_S:
            return "that message has waited too long. Send it again."
        self._typed.add(typed.message)
        if note := re.fullmatch(r"/no(?:\s+(.*))?", typed.text, re.IGNORECASE | re.DOTALL):
            asked = next((each for each in self._postings.values() if each.result is None), None)
            receipt = asked and await self._link.send(
                ev.Answer(asked.request.request, False, note=note[1] or "")
            )
            return "denied." if receipt and receipt.ok else "no question is open."
        match meaning := interpret(typed.text, self._status.commands):
            case ev.Prompt():
                receipt = await self._link.send(ev.Say(meaning))
                self._is_awaited |= receipt.ok
                done = "queued. /unqueue takes it back." if receipt.queued else "working on it."
            case ev.TakeBack() | ev.SetMode() | ev.Pin() | ev.Revoke():
                receipt, done = await self._link.send(meaning), "done."
            case _:
                return "that works only at your machine."
        return done if receipt.ok else "that could not be done."

    async def _stop(self, stop: StopTurn) -> PeerReply | None:
        name = short_id(self._link.session)
        if stop.at < self._turn_started:
            return PeerReply(
                f"That /cancel is older than the turn in {name}. Send it again to end it."
            )
        receipt = await self._link.send(ev.Cancel())
        return PeerReply(f"Cancelled the turn in {name}.") if receipt.ok else None

    async def _report(self, asked: str) -> PeerReply | None:
        status, session = self._status, self._link.session
        asking = any(posting.result is None for posting in self._postings.values())
        state = "waiting for an answer" if asking else "working" if status.busy else "idle"
        agent = one_line(printable(status.agent), 40)
        where = "cloud" if status.off_machine else "local"
        sent = f"{sent_text(status)} sent off the machine"
        text = f"{short_id(session)}: {state}, {agent} ({where}), {sent}"
        is_listed = asked.strip().lower().startswith(("/status", "/cancel"))
        if is_listed and not (await self._chat.disclose(text)).ok:
            return None
        return PeerReply(text, session, status.busy, self._settings.prompts)


def _without_content(decision: _Decision) -> _Decision:
    if isinstance(decision, ev.PermissionApproved):
        return replace(decision, without=(), only=(), folders=())
    return replace(decision, note="")
