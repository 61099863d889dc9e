"""What surfaces are told as it happens, and the log never keeps."""

from typing import TypeAlias

from msgspec import Struct

from .stored import PermissionRequest, Record


class _Live(Struct, frozen=True, tag_field="type"):
    pass


class Delta(_Live, frozen=True, tag="delta"):
    """A piece of a message. Pieces can be lost; the whole follows as a `Replied` event."""

    agent: str
    text: str
    reasoning: bool = False


class Progress(_Live, frozen=True, tag="progress"):
    """What the turn is waiting for, until the next update."""

    text: str


class Question(_Live, frozen=True, tag="question"):
    """A request that is open now. It closes with an approval or a denial in the log."""

    request: PermissionRequest
    preview: str = ""
    """The exact text that a yes would send."""


class CaughtUp(_Live, frozen=True, tag="caught_up"):
    """All that came before this is history, and all that follows is news."""


class Halted(_Live, frozen=True, tag="halted"):
    """The log cannot be written, so the session does nothing more."""

    message: str


Live: TypeAlias = Delta | Progress | Question | CaughtUp | Halted
Update: TypeAlias = Record | Live
