"""One session's cards in the person's chat. A card is itself data that leaves the machine.

Reaching the person takes both directions: taps must be heard, and messages must arrive. While one
fails the surface is offline, which abstains, and cards for open questions wait for recovery.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Final, TypeVar

import anyio
from msgspec import Struct
from msgspec.structs import replace

from ...core.text import counted, one_line, printable
from ...core.words.wording import VIA, offer_facts, offered, question_facts, question_title
from ...events import Answer, Disclose, Offer, PermissionRequest, Presence, Receipt
from ...privacy import holds_secret
from ...session.surface import Link
from ..choices import key_of
from .api import NO_PREVIEW, Api, SentMessage, TelegramError
from .peers import button_data

_MAX_MESSAGES: Final = 8
_PART_UNITS: Final = 3600
"""The text's share of a message's 4,096 UTF-16 units. The rest is for a heading and the result."""

_WITHHELD: Final = "Its text stays on your machine, so only No is offered here."
_TOO_LONG: Final = "Its text is too long for this chat, so only No is offered here."
_T = TypeVar("_T")
_STAYS_HERE: Final = "The reply stays on your machine, as it may hold private text."
_ROUNDS: Final = 3
"""How often a card may fail. Telegram can reject one card and take all else."""


class ChatCard(Struct, frozen=True):
    messages: tuple[str, ...]
    """The card's text, as one or more messages, of which the last has the buttons."""
    may_approve: bool
    whole: str = ""
    """The text before it was cut into several messages, if it may hold a secret."""

    def closed(self, index: int, result: str) -> str:
        return f"{self.messages[index]}\n\n{one_line(printable(result), 150)}"


def short_id(session: str) -> str:
    return session[:6]


def card_for(
    request: PermissionRequest, session: str, offers: Sequence[Offer] = (), *, full: bool
) -> ChatCard:
    # A model that has read a private file can have put any of it into a command or a reason.
    full = full and not (request.private_read or holds_secret(request.subject))
    if full and (messages := _messages(text := _text(request, offers), session)):
        return ChatCard(messages, may_approve=True, whole=text if len(messages) > 1 else "")
    text = _text(_without_content(request))
    if request.leg is None:
        text = f"{text}\n\n{_TOO_LONG if full else _WITHHELD}"
    if messages := _messages(text, session):
        return ChatCard(messages, may_approve=request.leg is not None)
    return ChatCard(_messages(_TOO_LONG, session), may_approve=False)


def _without_content(request: PermissionRequest) -> PermissionRequest:
    """A request with no free text. Built up, so that a field added later stays off the card."""
    return PermissionRequest(
        request=request.request,
        kind=request.kind,
        agent=request.agent,
        leg=request.leg,
        destination=request.destination if request.leg else None,  # A model can choose a host.
        size=request.size,
        file_count=request.file_count,
        reads_workspace=request.reads_workspace,
        resumes=request.resumes,
        reads_private=request.reads_private,
        spent_usd=request.spent_usd,
        max_cost_usd=request.max_cost_usd,
        measured=request.measured,
        hosts=request.hosts if request.leg else (),
        on_copy=request.on_copy,
        view=request.view,
        is_interactive=request.is_interactive,
        opens=("a path",) if request.opens else (),
        only=(f"{counted(len(request.only), 'path')} that you named",) if request.only else (),
        repeated=request.repeated,
        early=request.early,
        once=request.once,
        sticks=request.sticks,
        private_read=("a private file",) if request.private_read else (),
        left_out_before=request.left_out_before,
        reason=VIA[request.leg.via] if request.leg else "",
    )


def _text(request: PermissionRequest, offers: Sequence[Offer] = ()) -> str:
    # A value's later lines are marked, so that none of them can pass for a fact of its own.
    facts = (
        f"{label}: {printable(value)}".replace("\n", "\n│ ")
        for label, value in (*question_facts(request), *offer_facts(offers))
    )
    return "\n".join([printable(question_title(request)), *facts])


def _messages(text: str, session: str) -> tuple[str, ...]:
    """A card's whole text as messages under headings, or none if that would take too many."""
    heading = f"Session {short_id(session)}"
    parts = list(split(text[: _MAX_MESSAGES * _PART_UNITS + 1]))
    if len(parts) > _MAX_MESSAGES:
        return ()
    if len(parts) == 1:
        return (f"{heading}\n{text}",)
    # Telegram trims a message's ends, and a lost space can change what a command does.
    return tuple(
        f"{heading}, part {number} of {len(parts)}\n{part}{'…' if number < len(parts) else ''}"
        for number, part in enumerate(parts, 1)
    )


def split(text: str) -> Iterator[str]:
    while text:
        # A character that the cut would halve is left out here, and opens the next part.
        part = text.encode("utf-16-le")[: 2 * _PART_UNITS].decode("utf-16-le", "ignore")
        yield part
        text = text[len(part) :]


class Posting(Struct):
    """A question's card in the chat: the messages sent, the taps taken, and the result."""

    request: PermissionRequest
    offers: tuple[Offer, ...]
    card: ChatCard
    result: str | None = None
    sent: list[int] = []
    taps: set[str] = set()


class SessionChat:
    def __init__(self, api: Api, link: Link, user_id: int, peer: str) -> None:
        self._api = api
        self._link = link
        self._user_id = user_id
        self._peer = peer
        self._tap_trouble: str | None = None
        """Why taps cannot be heard; empty if they can, None while that is not known."""
        self._send_error: TelegramError | None = None
        self._announced_online = True
        self._announcing = anyio.Lock()
        self._ended = False
        self._changed = anyio.Event()

    async def set_hearing(self, trouble: str) -> None:
        if trouble != self._tap_trouble:
            self._tap_trouble = trouble
            await self._announce()

    def close(self, posting: Posting, result: str) -> None:
        posting.result = posting.result or result
        self._wake()

    def end(self) -> None:
        """Note that the session has ended, so that no card waits for Telegram to come back."""
        self._ended = True
        self._wake()

    async def show(self, posting: Posting) -> None:
        """Send a card, and once its question is closed, the result."""
        if not await self._send(posting):
            await self._link.send(Answer(posting.request.request, None))
        await self._until(lambda: posting.result is not None)
        if posting.sent:
            await self._edit(posting)

    async def tell(self, text: str, *, is_reply: bool = False) -> None:
        """Send a message that asks nothing. If it cannot go now, it never does."""
        receipt = await self.disclose(text, is_reply=is_reply)
        if not receipt.ok:
            if is_reply:
                await self.tell(_STAYS_HERE)
            return
        with suppress(TelegramError):
            for part in split(printable(receipt.message)):
                await self._write("sendMessage", object, part)

    async def disclose(self, text: str, *, is_reply: bool = False, whole: str = "") -> Receipt:
        """Have the session log and clear a text before it goes to Telegram."""
        return await self._link.send(Disclose(self._api.host, text, is_reply, whole))

    async def mend(self) -> None:
        """After a card failed, find out when messages arrive again, without leaving one."""
        while True:
            await self._until(lambda: self._send_error is not None)
            await anyio.sleep(
                max(
                    self._api.timeouts.outage,
                    self._send_error.retry_after if self._send_error else 0,
                )
            )
            try:
                await self._api.call_once(
                    "sendChatAction", object, chat_id=self._user_id, action="typing"
                )
                self._send_error = None
            except TelegramError as error:
                self._send_error = error
            await self._announce()

    async def _send(self, posting: Posting) -> bool:
        """Send a card. Returns whether the person got all of it, or no longer needs it."""
        messages, failures = posting.card.messages, 0
        while len(posting.sent) < len(messages) and failures < _ROUNDS:
            await self._until(lambda: self._online or posting.result is not None)
            if posting.result:
                break
            text, is_last = messages[len(posting.sent)], len(posting.sent) == len(messages) - 1
            if not (cleared := await self.disclose(text, whole=posting.card.whole)).ok:
                if posting.sent or not posting.card.whole:
                    return False
                posting.card = card_for(posting.request, self._link.session, full=False)
                return await self._send(posting)
            if cleared.message != text and not posting.request.leg:  # Part of it is withheld.
                posting.card = replace(posting.card, may_approve=False)
            buttons = {"reply_markup": self._keyboard(posting)} if is_last else {}
            try:
                sent = await self._write("sendMessage", SentMessage, cleared.message, **buttons)
                posting.sent.append(sent.message_id)
            except TelegramError as error:
                self._send_error, failures = error, failures + 1
                await self._announce()
        return failures < _ROUNDS

    async def _edit(self, posting: Posting) -> None:
        """Write the result on a card. Naming no keyboard removes its buttons."""
        for _ in range(_ROUNDS):
            await self._until(lambda: self._online or self._ended)
            text = posting.card.closed(len(posting.sent) - 1, posting.result or "")
            if not (self._online and (cleared := await self.disclose(text)).ok):
                return
            try:
                message = posting.sent[-1]
                await self._write("editMessageText", object, cleared.message, message_id=message)
                return
            except TelegramError as error:
                if not error.is_transient or self._ended:
                    return  # The message is deleted, or already reads so.
                self._send_error = error
                await self._announce()

    async def _write(self, method: str, result: type[_T], text: str, **more: object) -> _T:
        to = {"chat_id": self._user_id, "link_preview_options": NO_PREVIEW}
        return await self._api.call(method, result, text=text, **to, **more)

    def _keyboard(self, posting: Posting) -> dict[str, object]:
        def button(label: str, key: str) -> dict[str, str]:
            data = button_data(self._peer, posting.request.request, key)
            return {"text": label, "callback_data": data}

        rows = [[button("No", "n")]]
        if posting.card.may_approve:
            rows[0].append(button("Yes", "y"))
            rows += ([button(offered(offer), key_of(offer.choice))] for offer in posting.offers)
            rows += [[button("Always, this session", "s")]] if posting.request.scopes else []
        return {"inline_keyboard": rows}

    @property
    def _online(self) -> bool:
        return self._tap_trouble == "" and self._send_error is None

    async def _announce(self) -> None:
        async with self._announcing:
            if self._announced_online != self._online and not self._ended:
                self._announced_online = self._online
                await self._link.send(
                    Presence(self._online, self._tap_trouble or str(self._send_error or ""))
                )
        self._wake()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()
