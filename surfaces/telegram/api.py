"""A small client for the Bot API.

The token is part of every URL. So no library's exception leaves this module, the server's words
are searched for it, and so are the HTTP libraries' log lines.
"""

import logging
import os
import re
import ssl
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from hashlib import sha256
from typing import TYPE_CHECKING, Final, TypeVar
from urllib.parse import urlsplit

import anyio
import msgspec
from anyio import to_thread
from msgspec import Raw, Struct, field

from ...config.settings import TelegramSettings
from ...core.text import one_line
from ...events import SaysoError
from ...events.policy import is_loopback

if TYPE_CHECKING:
    import httpx2

NO_PREVIEW: Final = {"is_disabled": True}
"""Turns off link previews, for which Telegram would fetch a URL that a model chose."""
_T = TypeVar("_T")
_LOGGERS: Final = ("httpx2", "httpcore2.http11")


class ResponseParameters(Struct, frozen=True):
    retry_after: float = 0


class ApiResponse(Struct, frozen=True):
    ok: bool
    result: Raw = Raw(b"null")
    description: str = ""
    parameters: ResponseParameters = ResponseParameters()


class TelegramUser(Struct, frozen=True):
    id: int
    first_name: str = ""
    username: str = ""


class TelegramChat(Struct, frozen=True):
    id: int
    type: str = ""

    def is_private_with(self, user: TelegramUser) -> bool:
        return self.type == "private" and self.id == user.id


class Button(Struct, frozen=True):
    callback_data: str = ""


class InlineKeyboard(Struct, frozen=True):
    inline_keyboard: tuple[tuple[Button, ...], ...] = ()

    def offers(self, data: str) -> bool:
        return any(button.callback_data == data for row in self.inline_keyboard for button in row)


class SentMessage(Struct, frozen=True):
    message_id: int


class TelegramMessage(Struct, frozen=True):
    message_id: int
    chat: TelegramChat
    date: int = 0
    sender: TelegramUser | None = field(default=None, name="from")
    text: str = ""
    reply_markup: InlineKeyboard = InlineKeyboard()


class CallbackQuery(Struct, frozen=True):
    id: str
    sender: TelegramUser = field(name="from")
    message: TelegramMessage | None = None
    data: str = ""


class TelegramUpdate(Struct, frozen=True):
    update_id: int
    message: TelegramMessage | None = None
    callback_query: CallbackQuery | None = None


class TelegramTimeouts(Struct, frozen=True):
    """How long to wait for Telegram and for other processes, in seconds."""

    retries: tuple[float, ...] = (0.2, 0.5)
    """One pause before each retry. A failure that outlasts them is an outage."""
    outage: float = 3
    """The pause between tries during an outage."""
    retry_after: float = 30
    """The longest pause that the server may ask for. A longer one is an outage."""
    connect: float = 5
    reply: float = 10
    poll: int = 25
    contested_poll: int = 10
    """A poll that lasts this long after a conflict shows that the rival is gone."""
    takeover: float = 0.2
    peer: float = 2
    heartbeat: float = 60


class TelegramError(SaysoError):
    def __init__(self, message: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def is_transient(self) -> bool:
        return self.status is None or self.status in (409, 429) or self.status >= 500


class Api:
    def __init__(self, settings: TelegramSettings, timeouts: TelegramTimeouts) -> None:
        self.timeouts = timeouts
        self._settings = settings
        self._token = _read_token(settings.token_env)
        self.host = settings.api_url.partition("//")[2].partition("/")[0].rpartition("@")[2]
        self.bot_key = sha256(self._token.encode()).hexdigest()[:16]
        """A hash of the token, which names the bot in file names."""

    @asynccontextmanager
    async def connected(self) -> AsyncGenerator[None]:
        self._client = await to_thread.run_sync(_new_client, self._settings.api_url)
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(self._hide_in_log)
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await self._client.aclose()
            for name in _LOGGERS:
                logging.getLogger(name).removeFilter(self._hide_in_log)

    async def call(self, method: str, result: type[_T], **parameters: object) -> _T:
        for pause in self.timeouts.retries:
            try:
                return await self.call_once(method, result, **parameters)
            except TelegramError as error:
                if not error.is_transient or error.retry_after > self.timeouts.retry_after:
                    raise
                await anyio.sleep(max(pause, error.retry_after))
        return await self.call_once(method, result, **parameters)

    async def call_once(self, method: str, result: type[_T], **parameters: object) -> _T:
        response = await self._post(method, parameters)
        if isinstance(response, str):
            raise TelegramError(f"Cannot reach it ({response}). Check the network and api_url.")
        status = response.status_code
        try:
            envelope = msgspec.json.decode(response.content, type=ApiResponse)
            if envelope.ok:
                return msgspec.json.decode(envelope.result, type=result)
        except (msgspec.DecodeError, UnicodeDecodeError):
            problem = f"The reply to {method} is not the Bot API's (HTTP {status}). Check api_url."
            raise TelegramError(problem) from None
        said = one_line(self._hide(envelope.description), 200).rstrip(".")
        problem = f"{method} failed with {status}: {said}. {self._advice(method, status)}"
        raise TelegramError(problem.strip(), status, envelope.parameters.retry_after)

    async def _post(self, method: str, parameters: dict[str, object]) -> "httpx2.Response | str":
        """The response, or the name of a failure: an exception would hold on to the URL."""
        import httpx2
        from socksio import SOCKSError  # httpx2 lets it through.

        timeouts = self.timeouts
        held_s = timeouts.poll if parameters.get("timeout") else 0
        try:
            return await self._client.post(
                f"{self._settings.api_url.rstrip('/')}/bot{self._token}/{method}",
                json=parameters,
                timeout=httpx2.Timeout(timeouts.reply + held_s, connect=timeouts.connect),
            )
        except (httpx2.HTTPError, httpx2.InvalidURL, SOCKSError, OSError) as error:
            return type(error).__name__

    def _advice(self, method: str, status: int) -> str:
        match status:
            case 401 | 404:
                return f"Check the token in {self._settings.token_env}."
            case 409:
                return "Another program polls this bot or has set a webhook. Give sayso its own."
            case 400 | 403 if method.startswith("send"):
                return "Open the bot's chat and press Start, or run `sayso init telegram`."
            case _:
                return ""

    def _hide(self, text: str) -> str:
        # Only the part after the colon is secret, and it is found however the colon is escaped.
        return text.replace(self._token.rpartition(":")[2], "[hidden]")

    def _hide_in_log(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self._hide(record.getMessage()), None
        return True


def _read_token(variable: str) -> str:
    if not variable.isidentifier():
        raise SaysoError("token_env must name an environment variable, and not hold the token.")
    if not (token := os.environ.get(variable, "").strip()):
        raise SaysoError(f"{variable} is not set. Set it to the token from @BotFather.")
    if not re.fullmatch(r"([\w-]+:)?[\w-]+", token, re.ASCII):
        raise SaysoError(f"{variable} does not hold a bot token. Copy it again from @BotFather.")
    return token


def _new_client(api_url: str) -> "httpx2.AsyncClient":
    """Make the HTTP client. Call this in a thread, as the imports and certificates are slow."""
    import httpx2

    try:
        url = urlsplit(api_url)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError
        verify = url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return httpx2.AsyncClient(
            follow_redirects=False,
            verify=verify,
            # With a transport of its own, a client ignores the proxy variables.
            transport=httpx2.AsyncHTTPTransport(verify) if is_loopback(url.hostname) else None,
        )
    except (httpx2.InvalidURL, ImportError, OSError, ValueError):
        # The error's text may quote a proxy's password.
        raise SaysoError(
            "Cannot set up a connection to Telegram. Check that api_url looks like"
            " https://api.telegram.org, and check the proxy and certificate variables."
        ) from None
