"""What a surface is, and all that it can see and do."""

from collections.abc import AsyncGenerator
from typing import Protocol

from ..events import Command, Receipt, SurfaceInfo, Update


class Link(Protocol):
    """A surface's connection to one session."""

    @property
    def session(self) -> str: ...

    def updates(self) -> AsyncGenerator[Update]:
        """History, `CaughtUp`, any open questions, then news until the session ends. Call once."""
        ...

    async def send(self, command: Command) -> Receipt: ...


class Surface(Protocol):
    @property
    def info(self) -> SurfaceInfo: ...

    async def run(self, link: Link) -> None:
        """Show updates and send commands. Returning or raising abstains from every question."""
        ...
