"""A limit on the responses that are read whole, since a server's answer may have no end."""

from collections.abc import AsyncIterator
from typing import Final

import httpx2

from ...core.text import size_text

MAX_BODY_BYTES: Final = 64_000_000


class TooLargeError(httpx2.RequestError):
    pass


def is_streamed(response: httpx2.Response) -> bool:
    """Whether this is a model's reply as events, which are read and limited one at a time."""
    return (
        response.request.url.path.endswith("/chat/completions")
        and response.is_success
        and "text/event-stream" in response.headers.get("content-type", "").lower()
    )


async def limit(response: httpx2.Response) -> None:
    """A client's hook, which runs before the body is read."""
    if not is_streamed(response):
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Limited(response.stream)


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_BODY_BYTES:
                raise TooLargeError(f"more than {size_text(MAX_BODY_BYTES)}")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
