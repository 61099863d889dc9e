"""A strict fake of Telegram's Bot API, and the person who holds the phone.

The person's methods that wait do block, so an async test calls them in a thread.
"""

import itertools
import json
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from support.http import FakeServer, Response

TOKEN = "7000001:AAH-dummy_token-for-a-fake-server00"
USER = 4242
BOT = {"id": 7000001, "is_bot": True, "first_name": "sayso", "username": "fake_sayso_bot"}
WAIT_S = 30
TAP_LIFE_S = 150


class ApiError(Exception):
    def __init__(self, status, description):
        self.response = failure(status, description)


def failure(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    return Response(status, body | ({"parameters": parameters} if parameters else {}))


def flood(seconds):
    return failure(429, f"Too Many Requests: retry after {seconds}", retry_after=seconds)


@dataclass
class Message:
    """A message from the bot, as it looks now."""

    id: int
    chat: int
    text: str
    keyboard: list
    edited: bool = False
    data: dict = field(init=False)
    """Each button that it was sent with, and its callback data. A slow phone still shows them."""

    def __post_init__(self):
        self.data = {key["text"]: key["callback_data"] for row in self.keyboard for key in row}

    @property
    def buttons(self):
        return [key["text"] for row in self.keyboard for key in row]

    def json(self):
        markup = {"reply_markup": {"inline_keyboard": self.keyboard}} if self.keyboard else {}
        return _message(self.id, BOT, self.chat, self.text) | markup


@dataclass
class Tap:
    at: float
    toast: str | None = None


class FakeTelegram(FakeServer):
    def __init__(self, port=0):
        super().__init__(port)
        self.env = {"SAYSO_TELEGRAM_TOKEN": TOKEN}
        self.messages = []
        self.calls = []
        """The method and the parameters of each request that had the right token."""
        self.faults = {}
        """By method, what its next calls get: a Response, or a function that may block first."""
        self.down = False
        self.blocked = False
        self.webhook = ""
        self.conflicts = 0
        self.updates = []
        """Those that no poll has confirmed yet."""
        self._changed = threading.Condition()
        self._ids = itertools.count(100)
        self._chats = {USER}
        self._allowed = []
        self._taps = {}
        self._poll = None
        self._taken = set()

    def __exit__(self, *exc_info):
        self.set(down=True)
        super().__exit__(*exc_info)

    def settings(self, **extra):
        return {"user_id": USER, "api_url": self.origin, **extra}

    def set(self, **state):
        """Change `down`, `blocked` or `webhook`, also for a poll that is under way."""
        with self._changed:
            vars(self).update(state)
            self._changed.notify_all()

    # The person

    def wait(self, found):
        with self._changed:
            result = self._changed.wait_for(found, WAIT_S)
        assert result, f"waited in vain; the chat holds {self.messages}"
        return result

    def next_card(self):
        """The first message that was sent with buttons and has not been returned yet."""
        return self._next(lambda message: message.data)

    def next_reply(self):
        return self._next(lambda message: not message.data).text

    def wait_closed(self, card):
        self.wait(lambda: card.edited and not card.buttons)
        return card.text

    def wait_polling(self):
        self.wait(lambda: self._poll)

    def tap(self, card, label=None, *, data=None, sender=USER, chat=None, age_s=0, bare=False):
        """Tap a button, or forge `data`. A `bare` tap comes with no message."""
        tap, name = Tap(time.time() - age_s), str(next(self._ids))
        self._taps[name] = tap
        query = {"id": name, "from": _person(sender), "chat_instance": "1"}
        query["data"] = card.data[label] if data is None else data
        if not bare:
            query["message"] = card.json() | {"chat": _chat(chat or card.chat)}
        self.push("callback_query", query)
        return tap

    def toast(self, tap):
        """What the bot answers to a tap."""
        self.wait(lambda: tap.toast is not None)
        return tap.toast

    def say(self, text, *, sender=USER, chat=None, age_s=0):
        self._chats.add(chat or sender)
        self.push(
            "message", _message(next(self._ids), _person(sender), chat or sender, text, age_s)
        )

    def push(self, kind, body):
        with self._changed:
            if kind in self._allowed or not self._allowed:
                self.updates.append({"update_id": next(self._ids), kind: body})
                self._changed.notify_all()

    def _next(self, wanted):
        def find():
            return next((m for m in self.messages if wanted(m) and m.id not in self._taken), None)

        message = self.wait(find)
        self._taken.add(message.id)
        return message

    # The server

    def respond(self, request):
        bot, _, method = request.path.removeprefix("/").partition("/")
        if self.down:
            return None
        if bot != f"bot{TOKEN}":
            return failure(401, "Unauthorized")
        parameters = _parameters(request)
        with self._changed:
            self.calls.append((method, parameters))
            fault = self.faults[method].pop(0) if self.faults.get(method) else None
            self._changed.notify_all()
        if fault := fault() if callable(fault) else fault:
            return fault
        if not (handle := self._METHODS.get(method)):
            return failure(404, "Not Found")
        with self._changed:
            try:
                result = handle(self, **parameters)
            except TypeError as error:
                return failure(400, f"Bad Request: {error}")
            except ApiError as error:
                return error.response
            finally:
                self._changed.notify_all()
        return None if result is None else Response(200, {"ok": True, "result": result})

    def _get_updates(self, offset=0, limit=100, timeout=0, allowed_updates=None):
        if allowed_updates is not None:
            self._allowed = allowed_updates
        self.updates = [update for update in self.updates if update["update_id"] >= offset]
        self._poll = mine = object()
        self._changed.notify_all()
        self._changed.wait_for(
            lambda: self.updates or self._poll is not mine or self.down or self.webhook, timeout
        )
        if self._poll is not mine:
            self.conflicts += 1
            raise ApiError(409, "Conflict: terminated by other getUpdates request")
        self._poll = None
        if self.webhook:
            raise ApiError(409, "Conflict: can't use getUpdates method while webhook is active")
        return None if self.down else self.updates[:limit]

    def _send_message(self, chat_id, text, reply_markup=None, link_preview_options=None):
        self._reach(chat_id)
        message = Message(next(self._ids), chat_id, _text(text), _keyboard(reply_markup))
        self.messages.append(message)
        return message.json()

    def _edit_text(self, chat_id, message_id, text, reply_markup=None, link_preview_options=None):
        message = self._edit(chat_id, message_id, _text(text), reply_markup)
        message.edited = True
        return message.json()

    def _edit_markup(self, chat_id, message_id, reply_markup=None):
        return self._edit(chat_id, message_id, None, reply_markup).json()

    def _edit(self, chat, number, text, markup):
        self._reach(chat)
        message = next((m for m in self.messages if (m.chat, m.id) == (chat, number)), None)
        if message is None:
            raise ApiError(400, "Bad Request: message to edit not found")
        new = (text or message.text, _keyboard(markup))
        if new == (message.text, message.keyboard):
            raise ApiError(400, "Bad Request: message is not modified")
        message.text, message.keyboard = new
        return message

    def _answer_tap(self, callback_query_id, text="", show_alert=False):
        tap = self._taps.get(callback_query_id)
        if tap is None or tap.toast is not None or time.time() - tap.at > TAP_LIFE_S:
            raise ApiError(400, "Bad Request: query is too old and response timeout expired")
        if len(text) > 200:
            raise ApiError(400, "Bad Request: MESSAGE_TOO_LONG")
        tap.toast = text
        return True

    def _reach(self, chat_id, action=None):
        if chat_id not in self._chats:
            raise ApiError(400, "Bad Request: chat not found")
        if self.blocked:
            raise ApiError(403, "Forbidden: bot was blocked by the user")
        return True

    def _set_webhook(self, url=""):
        self.webhook = url
        return True

    # A parameter that is not in a method's signature, such as parse_mode, is a 400.
    _METHODS = {
        "getMe": lambda self: BOT,
        "getUpdates": _get_updates,
        "sendMessage": _send_message,
        "sendChatAction": _reach,
        "editMessageText": _edit_text,
        "editMessageReplyMarkup": _edit_markup,
        "answerCallbackQuery": _answer_tap,
        "setWebhook": _set_webhook,
        "deleteWebhook": _set_webhook,
    }


def _parameters(request):
    if request.headers.get_content_type() == "application/json":
        return request.json()
    strings = ("text", "callback_query_id", "url", "action")
    form = parse_qsl(request.body.decode(), keep_blank_values=True)
    return {name: value if name in strings else json.loads(value) for name, value in form}


def _text(text):
    if not (text := text.strip()):
        raise ApiError(400, "Bad Request: message text is empty")
    if len(text.encode("utf-16-le")) > 2 * 4096:
        raise ApiError(400, "Bad Request: message is too long")
    return text


def _keyboard(markup):
    rows = markup["inline_keyboard"] if markup else []
    if not all(1 <= len(key["callback_data"].encode()) <= 64 for row in rows for key in row):
        raise ApiError(400, "Bad Request: BUTTON_DATA_INVALID")
    return rows


def _person(number):
    return {"id": number, "is_bot": False, "first_name": "Tester"}


def _chat(number):
    return {"id": number, "type": "private" if number > 0 else "group"}


def _message(number, sender, chat, text, age_s=0):
    date = int(time.time() - age_s)
    return {"message_id": number, "from": sender, "chat": _chat(chat), "date": date, "text": text}
