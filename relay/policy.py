"""What the relay asks of the session."""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeAlias

from ..events import Value

TunnelMeter: TypeAlias = Callable[[int], Awaitable[None]]
"""Counts a tunnel's bytes: it is called with the size of each piece, before that goes."""
Asks: TypeAlias = Callable[[str, bytes], Awaitable[str]]
"""Answers what a program asks of sayso itself: it gets the request's verb and body."""


class RefusedError(Exception):
    """The relay forwards nothing. The program gets the reason as an HTTP error, not to retry."""

    def __init__(self, reason: str, status: int = 403) -> None:
        super().__init__(reason)
        self.status = status


class Outgoing(Value, frozen=True):
    """An HTTP request that the relay has read whole, and is about to forward."""

    destination: str
    method: str
    target: str
    body: bytes
    encoding: str = ""
    headers: str = ""
    """The method and all headers: searched for private text, never stored. Empty for the API."""
    is_own: bool = False
    """One of sayso's own tools sends it, so what is excused in a request to a model is not."""


class RelayPolicy(Protocol):
    """Decides and logs what the relay carries. Each method may raise `RefusedError`."""

    async def admit(self, destination: str) -> None:
        """Allow a host, before its name is even looked up. This may wait for a person."""

    async def forwarding(self, request: Outgoing) -> None:
        """Check and log a request, once connected and before its first byte goes."""

    async def tunnelling(self, destination: str) -> TunnelMeter: ...
