"""What an attempt can ask of the session that runs it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol, TypeAlias

from ..core.endings import Ending
from ..events import (
    CheckFinished,
    Compacted,
    Delta,
    EvidenceShown,
    Progress,
    Replied,
    RequestKind,
    ThreadOpened,
    ToolFinished,
    ToolStarted,
    ToolStatus,
    UsageReported,
    Used,
    Warned,
)
from ..workspace.shell import Shell

Report: TypeAlias = (
    ThreadOpened
    | Replied
    | ToolStarted
    | ToolFinished
    | UsageReported
    | Compacted
    | Warned
    | EvidenceShown
)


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

    @property
    def shell(self) -> Shell: ...

    @property
    def off_machine(self) -> bool: ...

    @property
    def check_retries(self) -> int:
        """How often a failed check may be fed back before the attempt is declined."""
        ...

    async def check(self) -> CheckFinished | None:
        """Run the turn's check, if it has one. The result is fit to send to the engine."""
        ...

    async def start_over(self, ending: Ending, usual: int) -> bool:
        """Take the work back for a fresh try, unless it passes the check or no try is left.

        `usual` is the number of tries for a user who has set none.
        """
        ...

    def outgoing(self, used: Used) -> Used:
        """A tool's result as the engine may see it: off the machine, less all that is private."""
        ...

    async def call_tool(self, name: str, arguments: str) -> tuple[ToolStatus, str]:
        """Call one of the brief's `tools` with a JSON object, asking whatever must be asked."""
        ...

    async def permit_egress(self, destination: str, subject: str) -> bool:
        """Pass one tool call that can reach off the machine through the gate."""
        ...

    def show(self, update: Delta | Progress) -> None: ...

    async def record(self, *events: Report) -> None:
        """Log what happened. The session closes any tool call that the engine leaves open."""
        ...

    async def cost_unknown(self) -> None:
        """Say that money was spent, and that the usual report of how much will not come."""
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
