"""What a surface can ask of a session. A command is a wish; only events are facts."""

from typing import Literal, TypeAlias

from msgspec import Struct

from .live import Question
from .values import Choice, Target, Value


class _Command(Struct, frozen=True, tag_field="type"):
    pass


class Prompt(_Command, frozen=True, tag="prompt"):
    """Start a turn."""

    text: str
    order: Target | None = None
    task: str | None = None
    check: str | None = None
    ask: bool = False
    """It is a question for the adviser, and no task to hand over."""
    send: Literal["conversation", "task"] = "conversation"
    """What a handoff off the machine holds."""


class Answer(_Command, frozen=True, tag="answer"):
    """Answer a request, or with None abstain from it."""

    request: str
    approve: bool | None
    choice: Choice = Choice()
    """For a yes to a handoff."""


class Trim(_Command, frozen=True, tag="trim"):
    """See a handoff's question as it would be with this choice. It answers nothing."""

    request: str
    choice: Choice


class Cancel(_Command, frozen=True, tag="cancel"):
    """End the running turn."""


class Pin(_Command, frozen=True, tag="pin"):
    """Send every turn to one agent, or with None go back to routing."""

    target: Target | None


class Revoke(_Command, frozen=True, tag="revoke"):
    """End the grants of one agent, or of all."""

    agent: str | None = None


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


class ToolServer(Value, frozen=True):
    """An MCP server on stdio."""

    name: str
    command: tuple[str, ...]
    env: dict[str, str] = {}


class UseServers(_Command, frozen=True, tag="use_servers"):
    """Offer the model these servers' tools, in this process. None of them counts as local."""

    servers: tuple[ToolServer, ...]


class Query(_Command, frozen=True, tag="query"):
    """Ask for a report, which comes as the receipt's message."""

    topic: Literal["grants", "why", "diff"]
    turn: int | None = None
    """For a report on one turn. The default is the latest."""


class Presence(_Command, frozen=True, tag="presence"):
    """Say that this surface cannot reach its person, and so abstains; or that it can again."""

    online: bool
    detail: str = ""


Order: TypeAlias = (
    Prompt
    | Cancel
    | Pin
    | Revoke
    | Reload
    | SetTask
    | SetCheck
    | StartOver
    | Undo
    | Restore
    | UseServers
    | Query
)
"""The commands that a session carries out one at a time."""

Command: TypeAlias = Order | Answer | Trim | Presence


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
