"""The interface of an engine, which is the adapter that runs one kind of agent."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from copy import copy
from functools import partial
from typing import Literal, Self

from msgspec import Struct

from ..agent.host import Host
from ..core.consent.egress import Grant
from ..core.handoff.brief import Brief, Handoff, as_text
from ..core.routing.endings import Ending
from ..events import AgentInspected, Entry, Value
from ..sandbox.layout import ProgramRequirements

__all__ = ["Engine", "EngineTraits", "Host", "ProgramRequirements", "SimpleEngine", "Worker"]


class EngineTraits(Value, frozen=True):
    """What the session should gather for an engine's brief."""

    instructions: tuple[str, ...] = ()
    """The workspace's files of standing instructions, if the engine does not load them itself."""
    listing: bool = False
    """Whether the brief lists the names of the workspace's files."""
    own_loop: bool = False
    """Whether sayso runs the tools, so the brief has `@file` attachments and MCP tools."""
    copy: bool = False
    """Whether the engine works on a copy even where it is local or unconfined."""
    old_style: bool = False
    """Whether the engine's edits lose line ends and BOMs, which the merge is to put back."""
    images: bool = False
    is_live: bool = False
    """Whether the person works beside the engine, so that its copy is kept in step."""
    is_interactive: bool = False
    """Whether the program shows its own interface, which it may do only confined."""


class Worker(Struct):
    """An engine at work on one attempt."""

    try_once: Callable[[], Awaitable[Ending]]
    usual_tries: int = 1
    """How many tries suit the engine by now, for a user who has set no number."""
    has_long_tries: bool = False
    """Whether each try is a whole piece of work, which may rightly change tests."""


class Engine(ABC):
    """The adapter that runs one agent."""

    reads_workspace: bool = True
    """Whether the engine can read more of the workspace than its handoff holds."""
    privacy: Literal["judged", "sandbox", "open"] = "open"
    """What keeps private files from the engine: sayso judging each read, a sandbox, or nothing."""
    traits: EngineTraits = EngineTraits()
    is_adviser: bool = False

    def as_adviser(self) -> Self:
        """A copy of this engine, to be run with no tools and in an empty folder."""
        adviser = copy(self)
        adviser.is_adviser, adviser.reads_workspace = True, False
        return adviser

    @abstractmethod
    async def inspect(self) -> AgentInspected:
        """Whether the agent can run and where data would go, found with no request that leaves."""

    def requirements(self) -> ProgramRequirements | str:
        """What the engine needs if all its traffic is to pass sayso, or why that cannot be."""
        return "sayso cannot confine it"

    def adds(self) -> tuple[str, ...]:
        """What the engine sends by itself beyond the handoff, in words for a question."""
        return ()

    async def outdated(self) -> str:
        """A message naming the version needed if the engine's program is too old, or else ""."""
        return ""

    async def remembers(self, thread: str) -> bool:
        """Whether the engine can resume a conversation of its own, judged without starting it."""
        return False

    async def warm(  # noqa: B027, since most engines have no cache
        self, brief: Brief, as_sent: tuple[Entry, ...], environ: Mapping[str, str]
    ) -> None:
        """Have a server that proves to be local read the conversation. Nothing comes of it."""

    def compose(self, brief: Brief) -> Handoff:
        """The handoff that a brief becomes: exactly what the engine will be sent."""
        return as_text(brief)

    @abstractmethod
    def working(self, grant: Grant, host: Host) -> AbstractAsyncContextManager[Worker]:
        """Open one attempt at `grant.handoff`. A cancel must leave no process or connection."""


class SimpleEngine(Engine):
    """An engine that keeps nothing from one try to the next."""

    @asynccontextmanager
    async def working(self, grant: Grant, host: Host) -> AsyncGenerator[Worker]:
        yield Worker(partial(self.run, grant, host))

    @abstractmethod
    async def run(self, grant: Grant, host: Host) -> Ending:
        """Make one try at `grant.handoff`."""
