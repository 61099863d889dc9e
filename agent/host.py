"""What an attempt can ask of the session that runs it."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol, TypeAlias

from .. import events as ev
from ..core.consent.tool_policy import Access, Deny, ToolCall
from ..privacy import Masks
from ..privacy.view import View
from ..sandbox.confinement import Confinement
from ..sandbox.shell import Network, Shell
from ..sandbox.supervisor import Recorded
from ..workspace.history.writes import Observer
from ..workspace.paths import Place

Report: TypeAlias = (
    ev.ThreadOpened
    | ev.Replied
    | ev.UsageReported
    | ev.Compacted
    | ev.Warned
    | ev.EvidenceShown
    | ev.PatchTried
)


class OpenCall(Protocol):
    """A tool call that is in the log. The session closes one that is never finished."""

    id: str
    sent: int
    """The bytes of its result that are in the ledger."""
    access: Access
    """What it may do to the workspace, if it is a command that is permitted."""
    writes: Recorded | None
    """What to run it with, if it is a command of sayso's own that is permitted."""

    @property
    def place(self) -> Place:
        """Where its first path leads, once it is permitted."""
        ...

    @property
    def files(self) -> tuple[str, ...]:
        """The files that it names, under each name that matters."""
        ...

    async def revise(self, call: ToolCall) -> None:
        """Go by a later account of the call, and by where its paths lead now."""

    async def permit(self) -> Deny | None:
        """Why it may not run. With None it may, and its edits are tracked until it finishes."""

    async def review(self, name: str, old: str, new: str) -> Deny | None:
        """Why this change to a file may not be saved."""

    async def finish(
        self, status: ev.ToolStatus, output: str = "", files: Iterable[str] = ()
    ) -> None:
        """`files` are those whose text is in it. An engine's own call counts those it names."""


class Servers(Protocol):
    """The MCP servers behind a brief's `tools`. Arguments are a JSON object."""

    def describe(self, name: str, arguments: str) -> ToolCall: ...

    async def call(self, name: str, arguments: str) -> tuple[ev.ToolStatus, str]: ...


class Editor(Protocol):
    async def unsaved(self, path: Path) -> str | None:
        """A buffer's text, if it differs from its file."""

    async def write(self, path: Path, text: str) -> None: ...


class Host(Protocol):
    """The session, as one attempt sees it."""

    root: Path
    """Where the engine sees the workspace or its copy, with symlinks resolved."""
    scratch: Path
    """For temporary files that hold content, as `forget` erases it. It may not exist yet."""
    shell: Shell
    masks: Masks
    """The stand-ins that an engine off the machine is shown for the secrets in files."""
    view: View | None
    """Set for an engine off the machine, which may see no more."""
    confinement: Confinement | None
    """Set if the engine's program is to run in a sandbox."""
    servers: Servers
    off_machine: bool
    check_retries: int
    """How often a failed check may be fed back before the attempt is declined."""

    mode: ev.Mode
    editor: Editor | None
    """Set if the turn was started from one that shares its buffers."""

    def show(self, update: ev.Delta | ev.Progress | ev.ToolOutput) -> None: ...

    def report_window(self, tokens: int, window: int | None) -> None:
        """Say how full the model's window is."""

    async def steering_messages(self) -> Sequence[str]:
        """All that the person has said to this attempt so far, fit to send to the engine."""
        ...

    async def record(self, *events: Report) -> None: ...

    async def begin(self, call: ToolCall) -> OpenCall: ...

    def command_shell(
        self, call: OpenCall, notes: list[str]
    ) -> AbstractAsyncContextManager[tuple[Shell, Recorded | None]]:
        """What to run a permitted command with. Off the machine, it sees only the view.

        At its end, `notes` says which of its changes did not reach the workspace.
        """
        ...

    def record_edits(self) -> AbstractAsyncContextManager[object]:
        """Record all that changes in this block, for an engine that is no program of its own."""
        ...

    def watch_program(self, *, asks_first: bool) -> AbstractAsyncContextManager[Observer | None]:
        """Record what the engine's program writes. The block gets what to watch it by, if it can.

        Unwatched, a program that `asks_first` has each of its calls recorded.
        """
        ...

    def redact(self, used: ev.Used) -> ev.Used:
        """A tool's result as the engine may see it: off the machine, less all that is private."""
        ...

    async def declare_egress(self, size: int, files: Sequence[str] = ()) -> None:
        """Declare what is about to go beyond the handoff. Where that is measured, only `files`."""

    async def record_request(self, url: str, body: bytes, files: Sequence[str]) -> None:
        """Have a request of sayso's own recorded, just before it goes."""

    async def network(self) -> Network:
        """That of a command which is permitted one."""
        ...

    async def cost_unknown(self) -> None:
        """Say that money was spent, and that the usual report of how much will not come."""

    async def check(self) -> ev.CheckFinished | None:
        """Run the turn's check, if it has one. The result is fit to send to the engine."""
