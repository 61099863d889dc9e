"""The poller's work on one update: find the peer that it is for, and tell the person the result."""

from contextlib import suppress
from typing import Final

from anyio.abc import TaskGroup

from .api import Api, TelegramError
from .objects import NO_PREVIEW, CallbackQuery, Message
from .peers import EXPIRED, Peers, Reply, Said, Stop, Tapped, read_button

_HELP: Final = "/status shows the live sessions, and /cancel ends a running turn."
_MAX_LISTED: Final = 20


class Dispatcher:
    """Calls to Telegram go to the background, so that a slow one holds up no tap."""

    def __init__(self, api: Api, peers: Peers, background: TaskGroup) -> None:
        self._api = api
        self._peers = peers
        self._background = background

    async def tapped(self, query: CallbackQuery) -> None:
        message, sender = query.message, query.sender
        if not (message and message.chat.is_private_with(sender)):
            self._tell("answerCallbackQuery", callback_query_id=query.id, text=EXPIRED.text)
            return
        reply = EXPIRED
        if button := read_button(query.data):
            peer, request, approve = button
            call = Tapped(sender.id, query.id, request, approve)
            reply = await self._peers.call(peer, call) or EXPIRED
        self._tell("answerCallbackQuery", callback_query_id=query.id, text=reply.text)
        # Forged data can name an open card as its message. That card must keep its buttons.
        if reply == EXPIRED and message.reply_markup.offers(query.data):
            self._tell("editMessageReplyMarkup", chat_id=sender.id, message_id=message.message_id)

    async def said(self, message: Message, at: float) -> None:
        sender = message.sender
        if not (sender and message.chat.is_private_with(sender)):
            return
        replies = await self._peers.call_all(Said(sender.id, sender.first_name, message.text, at))
        if not replies:
            return  # From a stranger, or from before any live session began.
        command, _, argument = message.text.strip().lower().partition(" ")
        pairing = next((reply for reply in replies.values() if reply.session is None), None)
        match command.partition("@")[0]:
            case _ if pairing:
                text = pairing.text
            case "/status":
                text = _listed(replies)
            case "/cancel":
                text = await self._cancel(replies, argument.strip(), Stop(sender.id, at))
            case _:
                text = _HELP
        self._tell("sendMessage", chat_id=sender.id, text=text, link_preview_options=NO_PREVIEW)

    async def _cancel(self, sessions: dict[str, Reply], prefix: str, stop: Stop) -> str:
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


def _listed(sessions: dict[str, Reply]) -> str:
    lines = sorted(reply.text for reply in sessions.values())
    more = [f"and {len(lines) - _MAX_LISTED} more"] if len(lines) > _MAX_LISTED else []
    return "\n".join(lines[:_MAX_LISTED] + more)
