"""The conversation as chat messages.

A local server reads a prompt slowly, and skips the start if it has seen it before. So a request
only ever adds to the one before it, and the running loop and a later turn's history both come
through `add`, which gives the same bytes for the same entries.
"""

import re
from typing import Final, Literal, assert_never

import msgspec
from msgspec import Struct

from ...core.handoff import Brief, task_text, tried_text
from ...core.text import clip
from ...events import Asked, Entry, Said, Tried, Used
from .tools import definitions

_SYSTEM: Final = (
    "You are sayso, a coding agent in the user's project. Use the tools to look at files and to "
    "change them; paths are relative to the project. Read a file before you edit it, and change no "
    "more than the task needs. If the task is beyond you, call escalate. When you are done, reply "
    "briefly, without a tool call."
)
NO_REPLY: Final = Said("(no reply)")


class _Function(Struct, frozen=True):
    name: str
    arguments: str


class _ToolCall(Struct, frozen=True, tag_field="type", tag="function"):
    id: str
    function: _Function


class _Message(Struct, omit_defaults=True):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: tuple[_ToolCall, ...] = ()
    tool_call_id: str | None = None


class Transcript:
    def __init__(self, agent: str, model: str, brief: Brief, result_bytes: int) -> None:
        self._agent = agent
        self._model = model
        self._tools = definitions(brief.tools)
        self._result_bytes = result_bytes
        self._messages = [_Message("system", _SYSTEM)]
        self._files = set(brief.files)
        self.add(*brief.history, Asked(task_text(brief)))

    @property
    def files(self) -> list[str]:
        return sorted(self._files)

    def add(self, *entries: Entry) -> None:
        for entry in entries:
            match entry:
                case Asked():
                    self._say("user", entry.text)
                case Said():
                    self._say("assistant", entry.text)
                case Tried():
                    self._say("assistant", tried_text(entry))
                case Used():
                    # Another agent's tools are not ours, and a small model would imitate them.
                    if entry.agent == self._agent:
                        self._use(entry)
                case _:
                    assert_never(entry)

    def body(self) -> bytes:
        return msgspec.json.encode(
            {
                "model": self._model,
                "stream": True,
                "stream_options": {"include_usage": True},
                "tools": self._tools,
                "messages": self._messages,
            }
        )

    def preview(self) -> str:
        return "\n\n".join(map(_section, self._messages))

    def _say(self, role: Literal["user", "assistant"], text: str) -> None:
        """Many chat templates insist that the user and the assistant take turns."""
        if role == "assistant" and not text:
            return
        if role == "user" and self._messages[-1].role == "tool":
            self.add(NO_REPLY)
        if (last := self._messages[-1]).role == role:
            last.content += f"\n\n{text}"
        else:
            self._messages.append(_Message(role, text))

    def _use(self, used: Used) -> None:
        if self._messages[-1].role != "assistant":
            self._messages.append(_Message("assistant", ""))
        # A server may refuse the whole history over one name that the model made up.
        name = re.sub(r"[^A-Za-z0-9_-]", "_", used.tool)[:64] or "unnamed"
        self._messages[-1].tool_calls = (_ToolCall(used.call, _Function(name, used.arguments)),)
        result = clip(used.output, self._result_bytes) or "(no output)"
        self._messages.append(_Message("tool", result, tool_call_id=used.call))
        self._files.update(used.files)


def _section(message: _Message) -> str:
    calls = (f"{call.function.name} {call.function.arguments}" for call in message.tool_calls)
    return "\n".join(filter(None, [f"# {message.role}", message.content, *calls]))
