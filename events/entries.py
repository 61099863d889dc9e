"""The entries of a conversation, as engines are told it."""

from typing import TypeAlias

from msgspec import Struct

from .values import Cause


class _Entry(Struct, frozen=True, tag_field="type"):
    pass


class Asked(_Entry, frozen=True, tag="asked"):
    text: str


class Said(_Entry, frozen=True, tag="said"):
    """A reply, or a note that sayso adds in the assistant's voice."""

    text: str


class Used(_Entry, frozen=True, tag="used"):
    """A tool call with its result."""

    agent: str
    call: str
    tool: str
    subject: str
    arguments: str
    output: str
    files: tuple[str, ...] = ()
    reasoned: bool = False
    """The model had shown reasoning, and some servers then refuse the call without any."""
    saved: bool = False
    """It is an edit that was made, so its output is only an acknowledgement."""


class Tried(_Entry, frozen=True, tag="tried"):
    """A declined attempt. It stands in for that attempt's steps, whose edits were rolled back."""

    agent: str
    cause: Cause
    reason: str
    steps: tuple[str, ...] = ()
    reply: str = ""
    diff: str = ""
    check_output: str = ""
    files: tuple[str, ...] = ()
    failure: str = ""
    """Its last command that failed, with the output. Or else the check, as it failed before."""
    stays: bool = False
    """Its edits were not rolled back after all."""


class Changed(_Entry, frozen=True, tag="changed"):
    """The edits that an attempt left in the workspace, for the other agents to know of."""

    agent: str
    diff: str
    files: tuple[str, ...]


Entry: TypeAlias = Asked | Said | Used | Tried | Changed
