"""Fetching a URL that a model chose. Each redirect is a question, and so is a nearby address."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import TYPE_CHECKING, Final
from urllib.parse import unquote

import anyio

from ...agent.pages import MAX_PAGE_BYTES, Download, PageError, WebUrl, require_text
from ...core.consent.egress import NetworkGrant
from ...core.consent.nearby import is_nearby
from ...core.consent.tool_policy import AskEgress, Deny, fetch_question
from ...core.hosts import Address
from ...relay.policy import Outgoing, RefusedError
from ...version import __version__
from ..context import TurnContext
from .gate import Gate
from .own_requests import transport_under
from .traffic import Traffic

if TYPE_CHECKING:
    from httpx2 import Request, Response

FETCH_S: Final = 60
_MAX_REDIRECTS: Final = 5
_HEADERS: Final = {
    "User-Agent": f"sayso/{__version__}",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "Accept-Encoding": "gzip",
}


class WebFetcher:
    def __init__(
        self,
        context: TurnContext,
        gate: Gate,
        ask: Callable[[AskEgress], Awaitable[NetworkGrant | Deny | None]],
    ) -> None:
        self._context, self._gate, self._ask = context, gate, ask

    async def fetch(self, url: WebUrl, grant: NetworkGrant) -> Download | Deny:
        answer: NetworkGrant | Deny | None = grant
        for redirects in range(_MAX_REDIRECTS + 1):
            if redirects:
                answer = await self._ask(fetch_question(url.text, url.host, "It is a redirect."))
            if not isinstance(answer, NetworkGrant):
                assert answer, "an egress question gives a grant or a denial"
                return answer
            if not isinstance(got := await self._visit(url, answer), WebUrl):
                return got
            url = got
        raise PageError(f"it was redirected more than {_MAX_REDIRECTS} times")

    async def _visit(self, url: WebUrl, grant: NetworkGrant) -> Download | WebUrl | Deny:
        """The page, or where it redirects to."""
        import httpx2

        addresses, own = await self._look_up(url, grant), _own_networks()
        nearby = [each for each in addresses if is_nearby(each, own)]
        if nearby and not is_nearby(url.address.host):  # Or the first question has said so.
            answer = await self._ask(fetch_question(url.text, url.host, nearby_at=nearby[0]))
            if not isinstance(answer, NetworkGrant):
                assert answer, "an egress question gives a grant or a denial"
                return answer
            grant, addresses = answer, nearby[:1]
        request = httpx2.Request("GET", url.text, headers=_HEADERS)
        try:
            with (
                transport_under(self._context, self._gate, grant, _as_logged, addresses) as way,
                anyio.move_on_after(FETCH_S),
            ):
                async with aclosing(await way.handle_async_request(request)) as response:
                    return await _read(url, response)
        except httpx2.HTTPError as error:
            raise PageError(str(error)) from None
        raise PageError(f"{url.host} did not answer within {FETCH_S} seconds")

    async def _look_up(self, url: WebUrl, grant: NetworkGrant) -> list[str]:
        """The host's addresses. Empty if only the user's proxy can find them."""
        traffic, to = Traffic(self._context, self._gate, [grant]), url.address
        try:
            await traffic.search_name(url.host)
            await traffic.admit(url.host)
        except RefusedError as refusal:
            raise PageError(str(refusal)) from None
        try:
            found = await anyio.getaddrinfo(to.host, to.port, type=socket.SOCK_STREAM)
        except (OSError, ValueError):
            found = []
        if not (found or traffic.upstream().has_proxy_for(to)):
            raise PageError(f"no address was found for {to.host}")
        return [*dict.fromkeys(str(each[4][0]) for each in found)]


async def _read(url: WebUrl, response: "Response") -> Download | WebUrl:
    if response.has_redirect_location:
        return WebUrl.of(response.headers["location"], base=url.text)
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    require_text(media_type)
    body = bytearray()
    async for piece in response.aiter_bytes():
        body += piece
        if len(body) > MAX_PAGE_BYTES:
            break
    charset = response.charset_encoding
    return Download(url.text, response.status_code, media_type, charset, bytes(body))


def _as_logged(request: "Request") -> Outgoing:
    """The path and the query are the data that leaves, so they are stored and counted as a body."""
    to, target = str(Address.of(str(request.url))), request.url.raw_path
    path = target.decode().partition("?")[0]
    return Outgoing(to, "GET", path, target, headers=unquote(target), is_own=True)


def _own_networks() -> list[IPv4Network | IPv6Network]:
    import psutil

    networks: list[IPv4Network | IPv6Network] = []
    for each in (each for device in psutil.net_if_addrs().values() for each in device):
        with suppress(ValueError):  # A hardware address.
            bits = int(ip_address(each.netmask or "")).bit_count()
            networks.append(ip_network(f"{each.address.partition('%')[0]}/{bits}", strict=False))
    return networks
