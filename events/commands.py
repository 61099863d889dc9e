"""What a surface can ask of a session. A command is a wish; only events are facts."""

from typing import TypeAlias

from msgspec import Struct

from .values import Target, Value


class _Command(Struct, frozen=True, tag_field="type"):
    pass


class Prompt(_Command, frozen=True, tag="prompt"):
    """Start a turn."""

    text: str
    order: Target | None = None
    task: str | None = None
    check: str | None = None


class Answer(_Command, frozen=True, tag="answer"):
    """Answer a request, or with None abstain from it."""

    request: str
    approve: bool | None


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


Command: TypeAlias = Prompt | Answer | Cancel | Pin | Revoke | Reload


class Receipt(Value, frozen=True):
    """A session's response to a command, for the surface that sent it."""

    ok: bool = True
    message: str = ""
    turn: int | None = None
    """The turn that a prompt started."""
