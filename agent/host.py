"""What an attempt can ask of the session that runs it.

An engine is given the whole `Host`, and hands each of its parts only the role that it needs.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol, TypeAlias

from .. import events as ev
from ..core.consent.egress import NetworkGrant
from ..core.consent.tool_policy import Access, Deny, ToolCall
from ..privacy import Masks
from ..privacy.view import View
from ..sandbox.confinement import Confinement
from ..sandbox.shell import Network, Shell
from ..sandbox.supervisor import Recorded
from ..workspace.history.writes import Observer
from ..workspace.paths import Place
from .pages import Download, WebUrl

Report: TypeAlias = (
    ev.ThreadOpened
    | ev.Replied
    | ev.UsageReported
    | ev.Compacted
    | ev.Warned
    | ev.EvidenceShown
    | ev.ModelTold
    | ev.PatchTried
)


class OpenCall(Protocol):
    """A tool call that is in the log. The session closes one that is never finished."""

    id: str
    sent: int
    """How many bytes of the call's result are in the ledger."""
    access: Access
    """What a permitted command may do to the workspace."""
    writes: Recorded | None
    """The recorder of writes to run a permitted command of sayso's own with."""
    grant: NetworkGrant | None
    """The yes under which sayso itself sends a permitted call to its `host`."""

    @property
    def place(self) -> Place:
        """Where the call's first path leads, once the call is permitted."""
        ...

    @property
    def files(self) -> tuple[str, ...]:
        """The files that the call names, under each name that matters."""
        ...

    async def revise(self, call: ToolCall) -> None:
        """Go by a later account of the call, and resolve its paths again."""

    async def permit(self) -> Deny | None:
        """Decide the call: a denial, or None, and then its edits are tracked until it ends."""

    async def review(self, name: str, old: str, new: str) -> Deny | None:
        """Show the person a change to a file before it is saved. Returns a denial, or None."""

    async def finish(
        self, status: ev.ToolStatus, output: str = "", files: Iterable[str] = ()
    ) -> str:
        """Log the result, which quotes `files`, and return it with what hooks add."""
        ...


class Servers(Protocol):
    """The MCP servers behind a brief's `tools`. Arguments are a JSON object."""

    def describe(self, name: str, arguments: str) -> ToolCall: ...

    async def call(
        self, name: str, arguments: str, grant: NetworkGrant | None
    ) -> tuple[ev.ToolStatus, str]: ...


class Web(Protocol):
    async def fetch(self, url: WebUrl, grant: NetworkGrant) -> Download | Deny:
        """Get a URL that was permitted. A redirect or a nearby address is asked about anew."""
        ...


class Editor(Protocol):
    """The person's editor, whose open buffers sayso's file tools read and write."""

    async def unsaved(self, path: Path) -> str | None:
        """The text of a file's buffer, if that differs from the file."""

    async def write(self, path: Path, text: str) -> None: ...


class Reporter(Protocol):
    """Where a part of an engine shows its progress and logs what happened."""

    def show(self, update: ev.Delta | ev.Progress | ev.ToolOutput) -> None: ...

    async def record(self, *events: Report) -> None: ...

    async def cost_unknown(self) -> None:
        """Say that money was spent, and that the usual report of how much will not come."""


class ChatHost(Reporter, Protocol):
    """What a request to a chat API needs of the session."""

    def report_window(
        self, tokens: int, window: int | None, parts: Callable[[], Mapping[str, int]]
    ) -> None:
        """Say how full the model's window is. `parts` gives the tokens of each kind of content."""

    async def record_request(self, url: str, body: bytes, files: Sequence[str]) -> None:
        """Have a request of sayso's own cleared and logged, just before it goes."""

    def redact(self, used: ev.Used) -> ev.Used: ...


class CallHost(Reporter, Protocol):
    """What it takes to pass an engine's tool calls to the session, and their results back."""

    root: Path
    """Where the engine sees the workspace or its copy, with symlinks resolved."""

    async def begin(self, call: ToolCall) -> OpenCall: ...

    def redact(self, used: ev.Used) -> ev.Used:
        """A tool's result as the engine may see it: off the machine, less all that is private."""
        ...

    async def declare_egress(self, size: int, files: Sequence[str] = ()) -> None:
        """Log the bytes and files about to go beyond the handoff. A relay counts bytes itself."""


class ToolHost(CallHost, Protocol):
    """What sayso's own tools need of the session."""

    shell: Shell
    masks: Masks
    """The stand-ins that an engine off the machine is shown for the secrets in files."""
    view: View | None
    """All that an engine off the machine may see. None for a local engine."""
    servers: Servers
    web: Web
    mode: ev.Mode
    editor: Editor | None
    """The editor that started the turn, if it shares its buffers."""

    def command_shell(
        self, call: OpenCall, notes: list[str]
    ) -> AbstractAsyncContextManager[tuple[Shell, Recorded | None]]:
        """The shell and recorder for a permitted command. Off the machine, it sees only the view.

        After the block, `notes` says which of the command's changes did not reach the workspace.
        """
        ...

    async def network(self) -> Network:
        """The network for a command that was allowed one."""
        ...

    async def check(self) -> ev.CheckFinished | None:
        """Run the turn's check, if it has one. The result is fit to send to the engine."""


class LoopHost(ToolHost, Protocol):
    """What sayso's own loop needs of the session, for itself and for its tools."""

    off_machine: bool
    check_retries: int
    """How often a failed check may be fed back before the attempt is declined."""
    misses: list[ev.Tried]
    """The attempt's earlier tries, which were taken back."""

    @property
    def changes(self) -> Sequence[ev.FileChange]:
        """The files that the running try was seen to change, one change for each."""
        ...

    def history_as_sent(self) -> tuple[ev.Entry, ...] | None:
        """The earlier turns with all that sayso added for this agent, if it may see that again."""

    async def steering_messages(self) -> Sequence[str]:
        """All that the person has said to this attempt so far, fit to send to the engine."""
        ...

    async def objection(self) -> str:
        """Why the user's hooks do not let the work end here, if they do not."""
        ...


class ProgramHost(Reporter, Protocol):
    """What starting an engine's program needs of the session."""

    root: Path
    shell: Shell
    off_machine: bool
    confinement: Confinement | None
    """The sandbox for the engine's program, or None if it runs unconfined."""

    def watch_program(self, *, asks_first: bool) -> AbstractAsyncContextManager[Observer | None]:
        """Record what the engine's program writes. The block gets the observer, if there is one.

        With no observer, a program that `asks_first` has each of its calls recorded.
        """
        ...


class Host(LoopHost, ChatHost, ProgramHost, Protocol):
    """The session, as one attempt sees it: all the roles together."""

    scratch: Path
    """A folder for temporary content, which `forget` erases. It may not exist yet."""

    def record_edits(self) -> AbstractAsyncContextManager[object]:
        """Record all that changes in this block, for an engine that is no program of its own."""
        ...
