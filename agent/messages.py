"""Entries as chat messages: with the API's own tool calls, or with calls and results as text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Final, Literal, assert_never

import msgspec
from msgspec import Struct

from ..core.handoff import Attachment, attachment_text, entry_text
from ..events import Asked, Changed, Entry, Image, Said, Tried, Used

_SYSTEM: Final = (
    "You are sayso, a coding agent in the user's project. Use the tools to look at files and to "
    "change them; paths are relative to the project. Read a file before you edit it, and change no "
    "more than the task needs. If the task is beyond you, call escalate. When you are done, reply "
    "briefly, without a tool call."
)
_HOW_TO_CALL: Final = (
    "To call a tool, end your reply with this on a line of its own, and wait for the result:\n"
    '<tool_call>{"name":"read_file","arguments":{"path":"."}}</tool_call>'
)
NO_REPLY: Final = Said("(no reply)")


class _Function(Struct, frozen=True):
    name: str
    arguments: str


class _ToolCall(Struct, frozen=True, tag_field="type", tag="function"):
    id: str
    function: _Function


class Message(Struct, omit_defaults=True):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: tuple[_ToolCall, ...] = ()
    tool_call_id: str | None = None

    @property
    def text(self) -> str:
        calls = (f"{call.function.name} {call.function.arguments}" for call in self.tool_calls)
        return "\n".join(filter(None, [self.content, *calls]))


class Request(Struct, frozen=True):
    """What the loop asks of a model. The agent's own settings outrank the wishes."""

    messages: Sequence[Message]
    tools: Sequence[dict[str, Any]] = ()
    reply_tokens: int | None = None
    temperature: float | None = None
    thinking: bool | None = None
    grammar: str | None = None
    """The reply's form in GBNF, for a server that can hold a model to it."""
    images: Sequence[Image] = ()
    images_at: int = 0
    """The message that they go with."""


class Style(Struct, frozen=True):
    """A plainer way to put a task than the usual one, with the wishes that suit it."""

    system: str
    task: str
    reply_tokens: int
    temperature: float
    grammar: str | None = None
    thinking: bool | None = None


def tools_text(tools: Sequence[dict[str, Any]]) -> str:
    return "\n".join(msgspec.json.encode(tool["function"]).decode() for tool in tools)


def system_text(
    instructions: Sequence[Attachment], tools: Sequence[dict[str, Any]] = (), opening: str = _SYSTEM
) -> str:
    """`tools` are those that the request cannot carry in the usual way."""
    described = [f"# Tools\n\n{tools_text(tools)}", _HOW_TO_CALL] if tools else []
    return "\n\n".join([opening, *described, *map(attachment_text, instructions)])


def render(system: str, entries: Iterable[Entry], *, as_text: bool) -> list[Message]:
    messages = [Message("system", system)]
    for entry in entries:
        match entry:
            case Asked():
                _say(messages, "user", entry.text)
            case Said():
                _say(messages, "assistant", entry.text)
            case Tried() | Changed():
                _say(messages, "assistant", entry_text(entry))
            case Used():
                _use(messages, entry, as_text=as_text)
            case _:
                assert_never(entry)
    return messages


def _say(messages: list[Message], role: Literal["user", "assistant"], text: str) -> None:
    """Many chat templates insist that the user and the assistant take turns."""
    if role == "assistant" and not text:
        return
    if role == "user" and messages[-1].role == "tool":
        messages.append(Message("assistant", NO_REPLY.text))
    if messages[-1].role == role:
        messages[-1].content += f"\n\n{text}"
    else:
        messages.append(Message(role, text))


def _use(messages: list[Message], used: Used, *, as_text: bool) -> None:
    # A server may refuse the whole history over one name that the model made up.
    name = re.sub(r"[^A-Za-z0-9_-]", "_", used.tool)[:64] or "unnamed"
    result = used.output or "(no output)"
    if as_text:
        call = f'{{"name":"{name}","arguments":{used.arguments}}}'
        _say(messages, "assistant", f"<tool_call>{call}</tool_call>")
        _say(messages, "user", f"<tool_response>\n{result}\n</tool_response>")
        return
    if messages[-1].role != "assistant":
        messages.append(Message("assistant", ""))
    messages[-1].tool_calls = (_ToolCall(used.call, _Function(name, used.arguments)),)
    messages.append(Message("tool", result, tool_call_id=used.call))
