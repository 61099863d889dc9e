"""A conversation's entries as chat messages. No I/O."""

import re
from collections.abc import Iterable
from typing import Literal, assert_never

from ..core.handoff.brief import entry_text
from ..events import Asked, Changed, Entry, Said, Tried, Used
from .messages import (
    NO_REPLY,
    ChatMessage,
    SentFunction,
    SentToolCall,
)


def render(system: str, entries: Iterable[Entry], *, as_text: bool) -> list[ChatMessage]:
    """A conversation as chat messages. With `as_text`, tool calls are written out in the text."""
    messages = [ChatMessage("system", system)]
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


def _say(messages: list[ChatMessage], role: Literal["user", "assistant"], text: str) -> None:
    """Add text, merging messages: many chat templates insist that the two roles take turns."""
    if role == "assistant" and not text:
        return
    if role == "user" and messages[-1].role == "tool":
        messages.append(ChatMessage("assistant", NO_REPLY.text))
    if messages[-1].role == role:
        messages[-1].content += f"\n\n{text}"
    else:
        messages.append(ChatMessage(role, text))


def _use(messages: list[ChatMessage], used: Used, *, as_text: bool) -> None:
    # A server may refuse the whole history over one name that the model made up.
    name = re.sub(r"[^A-Za-z0-9_-]", "_", used.tool)[:64] or "unnamed"
    result = used.output or "(no output)"
    if as_text:
        call = f'{{"name":"{name}","arguments":{used.arguments}}}'
        _say(messages, "assistant", f"<tool_call>{call}</tool_call>")
        _say(messages, "user", f"<tool_response>\n{result}\n</tool_response>")
        return
    if messages[-1].role != "assistant" and not (used.joins and messages[-1].role == "tool"):
        messages.append(ChatMessage("assistant", ""))
    reply = next(message for message in reversed(messages) if message.role == "assistant")
    reply.tool_calls += (SentToolCall(used.call, SentFunction(name, used.arguments)),)
    messages.append(ChatMessage("tool", result, tool_call_id=used.call))
