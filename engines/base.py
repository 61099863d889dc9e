"""What an engine is, and what it can ask of the session that runs it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol, TypeAlias

from ..core.consent import Grant
from ..core.endings import Ending
from ..core.handoff import Brief, Handoff
from ..events import (
    AgentInspected,
    Delta,
    Progress,
    Replied,
    RequestKind,
    ToolFinished,
    ToolStarted,
    UsageReported,
    Warned,
)

Report: TypeAlias = Replied | ToolStarted | ToolFinished | UsageReported | Warned


class Host(Protocol):
    """The session, as one attempt sees it."""

    @property
    def root(self) -> Path:
        """The workspace, with symlinks resolved."""
        ...

    @property
    def environ(self) -> Mapping[str, str]:
        """The variables that a program started for the attempt may inherit."""
        ...

    def show(self, update: Delta | Progress) -> None: ...

    async def record(self, *events: Report) -> None:
        """Log what happened. The session closes any tool call that the engine leaves open."""
        ...

    async def permit(self, kind: RequestKind, subject: str, reason: str = "") -> bool:
        """Ask a person about a command, a path or another tool call."""
        ...

    async def sending(self, size: int, files: Sequence[str] = ()) -> None:
        """Declare what is about to go to the engine beyond its handoff, a retry included."""
        ...

    def editing(
        self, call: str | None, paths: Sequence[Path] | None = None
    ) -> AbstractAsyncContextManager[None]:
        """Count what changes inside this block, at `paths` or anywhere, as the attempt's work.

        Keep the block short: an edit that a person makes outside it is never rolled back.
        """
        ...


class Engine(Protocol):
    """The adapter that runs one agent."""

    @property
    def reads_workspace(self) -> bool:
        """Whether it can read more of the workspace than its handoff holds."""
        ...

    async def inspect(self) -> AgentInspected:
        """Find out whether it can run and where data would go, with no request off the machine."""
        ...

    def compose(self, brief: Brief) -> Handoff: ...

    async def run(self, grant: Grant, host: Host) -> Ending:
        """Work on `grant.handoff`. Cancellation must leave no process and no connection."""
        ...
