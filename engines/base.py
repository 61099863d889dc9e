"""What an engine is."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from copy import copy
from functools import partial
from typing import Literal, Self

from msgspec import Struct

from ..agent.host import Host, OpenCall, Report
from ..core.consent.egress import Grant
from ..core.handoff.brief import Brief, Handoff, as_text
from ..core.routing.endings import Ending
from ..events import AgentInspected, Value
from ..sandbox.layout import ProgramRequirements

__all__ = ["Engine", "EngineTraits", "Host", "OpenCall", "ProgramRequirements", "Report", "Worker"]


class EngineTraits(Value, frozen=True):
    """What the session should gather for an engine's brief."""

    instructions: tuple[str, ...] = ()
    """The workspace's files of standing instructions, if the engine does not load them itself."""
    listing: bool = False
    """The names of the workspace's files."""
    own_loop: bool = False
    """sayso runs its tools, so it is given `@file` attachments and the tools of MCP servers."""
    copy: bool = False
    """It works on a copy even where it is local or unconfined."""
    old_style: bool = False
    """Its edits in the copy lose line ends and BOMs, which the merge is to put back."""
    images: bool = False


class Worker(Struct):
    """An engine at work on one attempt."""

    try_once: Callable[[], Awaitable[Ending]]
    usual_tries: int = 1
    """How many tries suit it by now, for a user who has set no number."""


class Engine(ABC):
    """The adapter that runs one agent."""

    reads_workspace: bool = True
    """Whether it can read more of the workspace than its handoff holds."""
    privacy: Literal["judged", "sandbox", "open"] = "open"
    """What keeps private files from it: sayso's seeing each read, a sandbox alone, or nothing."""
    traits: EngineTraits = EngineTraits()
    is_adviser: bool = False

    def as_adviser(self) -> Self:
        """The same engine, to be run with no tools and in an empty folder."""
        adviser = copy(self)
        adviser.is_adviser, adviser.reads_workspace = True, False
        return adviser

    @abstractmethod
    async def inspect(self) -> AgentInspected:
        """Find out whether it can run and where data would go, with no request off the machine."""

    def requirements(self) -> ProgramRequirements | str:
        """What it needs if all its traffic is to pass sayso, or else why that cannot be."""
        return "sayso cannot confine it"

    def adds(self) -> tuple[str, ...]:
        """What it sends by itself beyond the handoff, in words for a question."""
        return ()

    async def outdated(self) -> str:
        """What to tell a person, if its program is older than the one that sayso was tried with."""
        return ""

    async def remembers(self, thread: str) -> bool:
        """Whether it can resume a conversation of its own, judged without starting it."""
        return False

    def compose(self, brief: Brief) -> Handoff:
        return as_text(brief)

    @asynccontextmanager
    async def working(self, grant: Grant, host: Host) -> AsyncGenerator[Worker]:
        """An engine whose tries have anything in common keeps it here."""
        yield Worker(partial(self.run, grant, host))

    @abstractmethod
    async def run(self, grant: Grant, host: Host) -> Ending:
        """One try at `grant.handoff`. Cancellation must leave no process and no connection."""
