"""What a surface can ask of a session. A command is a wish; only events are facts."""

from typing import Literal, TypeAlias

from msgspec import Struct

from .live import Question
from .values import Choice, Image, Mode, Target, Value


class _Command(Struct, frozen=True, tag_field="type"):
    pass


class Prompt(_Command, frozen=True, tag="prompt"):
    """Start a turn."""

    text: str
    order: Target | None = None
    task: str | None = None
    check: str | None = None
    ask: bool = False
    """The prompt is a question for the adviser, and no task to hand over."""
    send: Literal["conversation", "task"] = "conversation"
    """What a handoff off the machine holds."""
    agent: str | None = None
    """An order to use this agent, or this model of the local server. An order grants nothing."""
    mode: Mode | None = None
    images: tuple[Image, ...] = ()
    dropped: tuple[str, ...] = ()
    """The paths of images that a person on this machine dragged in, from any folder."""
    only: tuple[str, ...] = ()
    """The only files and folders of the view that an agent off the machine may see."""


class Say(_Command, frozen=True, tag="say"):
    """A person's message. It starts a turn, or steers the running one, or waits to be the next."""

    prompt: Prompt


class TakeBack(_Command, frozen=True, tag="take_back"):
    """Withdraw a message that is still queued: this one, or else the latest."""

    queued: str | None = None


class Answer(_Command, frozen=True, tag="answer"):
    """Answer a request, or with None abstain from it."""

    request: str
    approve: bool | None
    choice: Choice = Choice()
    """How much of a handoff a yes lets out."""
    always: bool = False
    """The yes is for all of the request's `scopes`, for the session."""
    note: str = ""
    """What the model is told with a No."""
    after_ms: int | None = None
    """How long this surface had shown the question, if it joined late."""
    in_project: bool = False
    """Like `always`, and kept in the user's config, if the request names a `project`."""


class Trim(_Command, frozen=True, tag="trim"):
    """See a handoff's question as it would be with this choice. It answers nothing."""

    request: str
    choice: Choice


class Cancel(_Command, frozen=True, tag="cancel"):
    """End the running turn."""


class Pin(_Command, frozen=True, tag="pin"):
    """Send every turn to one agent, or with None go back to routing."""

    target: Target | None
    by_editor: bool = False
    """The pin was not typed, but comes from an editor's control, which may replay it unasked."""


class ChooseModel(_Command, frozen=True, tag="choose_model"):
    """Pin the session to an agent, or give the primary another of its server's models."""

    name: str
    by_editor: bool = False
    """The choice was not typed, but comes from an editor's control, which may replay it unasked."""


class SetMode(_Command, frozen=True, tag="set_mode"):
    """Give later prompts this mode."""

    mode: Mode


class Compact(_Command, frozen=True, tag="compact"):
    """Drop the tools' results and the diffs from the conversation."""


class RunCommand(_Command, frozen=True, tag="run_command"):
    """Start the person's own command, with no sandbox. Its output joins the conversation."""

    command: str


class StopJob(_Command, frozen=True, tag="stop_job"):
    """End a background command, or with None all of them."""

    job: int | None = None


class OpenPort(_Command, frozen=True, tag="open_port"):
    """Open a job's server to this machine's loopback, or with None all of them."""

    port: int | None = None


class Revoke(_Command, frozen=True, tag="revoke"):
    """End the grants of one agent, or of all."""

    agent: str | None = None


class RemoveRule(_Command, frozen=True, tag="remove_rule"):
    """Remove one of the project's rules from the session and the user's config."""

    number: int
    """The rule's number in the report on grants, from 1."""


class Reload(_Command, frozen=True, tag="reload"):
    """Read the config again."""


class SetTask(_Command, frozen=True, tag="set_task"):
    """Give later prompts this task, or with None no task."""

    task: str | None


class SetCheck(_Command, frozen=True, tag="set_check"):
    """Give later prompts this check, or with None no check."""

    check: str | None


class StartOver(_Command, frozen=True, tag="start_over"):
    """Empty the conversation and end all approvals, within the same log."""


class Undo(_Command, frozen=True, tag="undo"):
    """Take back the latest edits that are still applied."""


class Restore(_Command, frozen=True, tag="restore"):
    """Bring back the latest edits that were taken back, of one agent or of any."""

    agent: str | None = None


class Rewind(_Command, frozen=True, tag="rewind"):
    """Take back the latest turns: their edits, and all that was said since the first began."""

    turns: int = 1
    first: int | None = None
    """In place of a count, the number of the earliest turn to take back."""


class ToolServer(Value, frozen=True):
    """An MCP server: a command on stdio, or a URL."""

    name: str
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}


class UseServers(_Command, frozen=True, tag="use_servers"):
    """Offer the model these servers' tools, in this process. None of them counts as local."""

    servers: tuple[ToolServer, ...]


class Query(_Command, frozen=True, tag="query"):
    """Ask for a report, which comes as the receipt's message."""

    topic: Literal["grants", "why", "diff", "models", "jobs", "context", "cost"]
    turn: int | None = None
    """The turn that the report is about. The default is the latest."""


class Presence(_Command, frozen=True, tag="presence"):
    """Say that this surface cannot reach its person, and so abstains; or that it can again."""

    online: bool
    detail: str = ""


class Typing(_Command, frozen=True, tag="typing"):
    """Say that a prompt is being typed, so that a local model can read the conversation ahead."""


class FileAnswer(_Command, frozen=True, tag="file_answer"):
    """The response to a `FileWanted`: the text, empty for a write, or None on a failure."""

    id: str
    text: str | None


class Disclose(_Command, frozen=True, tag="disclose"):
    """Have a text logged that this surface is about to send off the machine.

    It may go only if the receipt is ok, and then as the receipt's message has it.
    """

    destination: str
    text: str
    is_reply: bool = False
    """A model wrote the text, so it may hold something private."""
    whole: str = ""
    """The text that `text` is a part of. That must hold no secret, since a cut could hide one."""


Order: TypeAlias = (
    Prompt
    | Say
    | TakeBack
    | ChooseModel
    | SetMode
    | Compact
    | RunCommand
    | StopJob
    | OpenPort
    | Cancel
    | Pin
    | Revoke
    | RemoveRule
    | Reload
    | SetTask
    | SetCheck
    | StartOver
    | Undo
    | Restore
    | Rewind
    | UseServers
    | Query
)
"""The commands that a session carries out one at a time."""

Command: TypeAlias = Order | Answer | Trim | Presence | Typing | FileAnswer | Disclose


class Receipt(Value, frozen=True):
    """A session's response to a command, for the surface that sent it."""

    ok: bool = True
    message: str = ""
    turn: int | None = None
    """The turn that a prompt started."""
    seq: int = 0
    """The log's last event once the command was carried out."""
    question: Question | None = None
    """The response to a `Trim`."""
    queued: str | None = None
    """The id of a message that has to wait."""
    choices: tuple[str, ...] = ()
    """For a query about models: the names that `ChooseModel` takes."""
