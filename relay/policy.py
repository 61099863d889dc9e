"""What the relay asks of the session."""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeAlias

from ..events import Value

TunnelMeter: TypeAlias = Callable[[int], Awaitable[None]]
"""Call it with the size of what is about to go into a tunnel."""


class RefusedError(Exception):
    """Nothing is forwarded. The program gets the reason as an HTTP error, and so does not retry."""

    def __init__(self, reason: str, status: int = 403) -> None:
        super().__init__(reason)
        self.status = status


class Outgoing(Value, frozen=True):
    """A request that can be read."""

    destination: str
    method: str
    target: str
    body: bytes
    encoding: str = ""
    headers: str = ""
    """The method and all headers: searched for private text, never stored. Empty for the API."""


class RelayPolicy(Protocol):
    """Each method may raise `RefusedError`."""

    async def admit(self, destination: str) -> None:
        """Before its name is even looked up. This may wait for a person."""

    async def forwarding(self, request: Outgoing) -> None:
        """Once connected, and before the first byte of the request."""

    async def tunnelling(self, destination: str) -> TunnelMeter: ...
