"""What an engine is."""

from abc import ABC, abstractmethod
from typing import Literal

from ..agent.host import Host, OpenCall, Report
from ..core.consent import Grant
from ..core.endings import Ending
from ..core.handoff import Brief, Handoff, as_text
from ..events import AgentInspected, Value

__all__ = ["Engine", "Host", "OpenCall", "Report", "Wants"]


class Wants(Value, frozen=True):
    """What the session should gather for an engine's brief."""

    instructions: tuple[str, ...] = ()
    """The workspace's files of standing instructions, if the engine does not load them itself."""
    listing: bool = False
    """The names of the workspace's files."""
    own_loop: bool = False
    """sayso runs its tools, so it is given `@file` attachments and the tools of MCP servers."""


class Engine(ABC):
    """The adapter that runs one agent."""

    reads_workspace: bool = True
    """Whether it can read more of the workspace than its handoff holds."""
    privacy: Literal["relayed", "sandbox", "open"] = "open"
    """What keeps private files from it: sayso's seeing each read, a sandbox alone, or nothing."""
    wants: Wants = Wants()

    @abstractmethod
    async def inspect(self) -> AgentInspected:
        """Find out whether it can run and where data would go, with no request off the machine."""

    async def remembers(self, thread: str) -> bool:
        """Whether it can resume a conversation of its own, judged without starting it."""
        return False

    def compose(self, brief: Brief) -> Handoff:
        return as_text(brief)

    @abstractmethod
    async def run(self, grant: Grant, host: Host) -> Ending:
        """Work on `grant.handoff`. Cancellation must leave no process and no connection."""
