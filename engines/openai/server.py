"""An agent's server: its addresses, its secrets, and a client that talks to it alone."""

import os
import ssl
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from functools import cache
from typing import Final
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx2
from msgspec import Struct

from ...config.agents import OpenAIAgent
from ...core.text import one_line, size_text
from ...events import SaysoError

MAX_BODY_BYTES: Final = 64_000_000
"""The limit on a response that is read whole, since a server's answer may have no end."""
_ASKS_MODEL: Final = "asks_model"


class Timeouts(Struct, frozen=True):
    """How long to wait for a server, in seconds."""

    backoff: tuple[float, ...] = (0.1, 0.3, 0.6)
    """One pause before each retry."""
    overload: tuple[float, ...] = (1, 2, 4, 8, 15)
    """One pause before each retry, for a server that says it is overloaded."""
    retry_after: float = 120
    """The longest pause that a server may ask for."""
    probe: float = 10
    connect: float = 5
    silence: float = 900
    """The longest silence. A CPU can take many minutes over a prompt before the first token."""
    loading: float = 900
    loading_poll: float = 1


class ModelServer:
    def __init__(self, agent: OpenAIAgent, timeouts: Timeouts, key: str | None = None) -> None:
        self.agent = agent
        self.timeouts = timeouts
        self._key = key
        self._url = urlsplit(agent.url)
        self.host = self._url.netloc.rpartition("@")[2]

    @property
    def key(self) -> str:
        return self._key or os.environ.get(self.agent.api_key_env or "", "").strip()

    def api(self, path: str) -> str:
        return self._url._replace(path=self._url.path.rstrip("/") + path).geturl()

    def beside_api(self, path: str) -> str:
        """The URL of one of the server's own endpoints, which are not under /v1."""
        base = self._url.path.rstrip("/").removesuffix("/v1")
        return self._url._replace(path=base + path).geturl()

    def client(self) -> httpx2.AsyncClient:
        if not (self.key.isascii() and self.key.isprintable()):
            raise SaysoError(
                f"{self.agent.api_key_env} holds characters that no API key has. Set it again."
            )
        headers = httpx2.Headers(self._own_headers())
        headers.update({name: value.strip() for name, value in self.agent.headers.items()})
        verify = self._url.scheme == "https" or _trusting_nobody()
        try:
            httpx2.URL(self.agent.url)  # stricter than the config is
            return httpx2.AsyncClient(
                headers=headers,
                timeout=httpx2.Timeout(self.timeouts.silence, connect=self.timeouts.connect),
                follow_redirects=False,
                event_hooks={"response": [_limit]},
                verify=verify,
                # With a transport of its own, a client ignores the proxy variables.
                transport=httpx2.AsyncHTTPTransport(verify) if self.agent.on_loopback else None,
            )
        except (httpx2.InvalidURL, ImportError, OSError, ValueError) as error:
            # The error's text may quote a proxy's password.
            raise SaysoError(
                f"Cannot set up a connection to {self.host} ({type(error).__name__}). "
                "Check the agent's url, and the proxy and certificate variables."
            ) from None

    def _own_headers(self) -> dict[str, str]:
        if self.agent.protocol == "messages":
            key = {"x-api-key": self.key} if self.key else {}
            return key | {"anthropic-version": "2023-06-01"}
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    def quote(self, text: str) -> str:
        """A server's or a library's words, short and with no secret in them."""
        url = self._url
        login = url.password or url.username or ""
        headers = [value.strip() for value in self.agent.headers.values()]
        tokens = [value.rpartition(" ")[2] for value in headers]  # without a scheme such as Bearer
        given = [*(value for _, value in parse_qsl(url.query)), *headers, *tokens]
        # A short value is an option, and blanking every "1" would garble the message.
        values = (value for value in given if len(value) > 3)
        secrets = {self.key, login, unquote(login), url.query, *values} - {""}
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "[hidden]")
        return one_line(text, 400).rstrip(".")


@cache
def _trusting_nobody() -> ssl.SSLContext:
    """An empty TLS context for plain HTTP, since loading the trusted certificates is slow."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class ResponseTooLargeError(httpx2.RequestError):
    pass


def ask_model(
    client: httpx2.AsyncClient, url: str, body: bytes, **extensions: object
) -> AbstractAsyncContextManager[httpx2.Response]:
    """Post a request for a model's reply, which unlike any other answer may come as events."""
    headers, extensions = {"Content-Type": "application/json"}, {_ASKS_MODEL: True, **extensions}
    return client.stream("POST", url, content=body, headers=headers, extensions=extensions)


def is_streamed(response: httpx2.Response) -> bool:
    """Whether a response is a model's reply as events, which are limited one at a time."""
    return (
        _ASKS_MODEL in response.request.extensions
        and response.is_success
        and "text/event-stream" in response.headers.get("content-type", "").lower()
    )


async def _limit(response: httpx2.Response) -> None:
    """Bound the size of a response, as a client's hook that runs before the body is read."""
    if not is_streamed(response):
        packed = httpx2.Response(200, headers=response.headers, stream=response.stream)
        response.headers.pop("content-encoding", None)
        response.stream = _Limited(packed)


class _Limited(httpx2.AsyncByteStream):
    """A body limited by its unpacked size, since a small one can unpack to any size."""

    def __init__(self, packed: httpx2.Response) -> None:
        self._packed = packed

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._packed.aiter_bytes():
            if (size := size + len(chunk)) > MAX_BODY_BYTES:
                raise ResponseTooLargeError(f"more than {size_text(MAX_BODY_BYTES)}")
            yield chunk

    async def aclose(self) -> None:
        await self._packed.aclose()
