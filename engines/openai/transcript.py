"""An attempt's conversation, as the request that carries it.

A local server reads a prompt slowly, and skips the start if it has seen it before. So between
compactions a request only adds to the one before it, and the running loop and a later turn's
history both come through `add`, which gives the same bytes for the same entries.
"""

import math
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from ...config.settings import OpenAIAgent
from ...core.handoff import Brief, task_text
from ...core.text import clip
from ...events import Asked, Changed, Entry, Used
from .compaction import Memory, tokens_in
from .messages import Message, render, system_text, tools_text
from .tools import definitions

_PROMPT_SHARE: Final = 0.75
"""Of the window. The rest is for the reply, and for the error in the estimate."""


class Transcript:
    def __init__(self, name: str, agent: OpenAIAgent, brief: Brief) -> None:
        self.as_text = agent.tool_calls == "text"
        self._name = name
        self._model = agent.model
        self._brief = brief
        self._tools = definitions(brief.tools)
        self._files = set(brief.files)
        self._fixed = tokens_in(system_text(brief.instructions, self._tools))
        self.schemas = {t["function"]["name"]: t["function"]["parameters"] for t in self._tools}
        self.begin(agent.context_tokens)

    def begin(self, room: int | None) -> None:
        """Start from the brief, as if every earlier turn had been kept to this many tokens."""
        self.room = room
        self._memory = Memory(self._budget)
        for entry in (*self._brief.history, Asked(task_text(self._brief))):
            self.add(entry, is_task=isinstance(entry, Asked))

    def narrow(self, room: int) -> None:
        """Go on in less room. This only ever takes text out, so a preview still covers it all."""
        self.room = min(room, self.room or room)
        self._memory.keep_to(self._budget)

    def add(self, entry: Entry, *, is_task: bool = False) -> None:
        if isinstance(entry, Changed) and entry.agent == self._name:
            return  # Its own calls show that.
        if isinstance(entry, Used):
            # Another agent's tools are not ours, and a small model would imitate them.
            if entry.agent != self._name:
                return
            self._files.update(entry.files)
            entry = replace(entry, output=clip(entry.output, self.result_bytes))
        self._memory.add(entry, is_task=is_task)

    @property
    def files(self) -> list[str]:
        return sorted(self._files)

    @property
    def tokens(self) -> int:
        return self._fixed + self._memory.tokens

    @property
    def freed(self) -> int:
        return self._memory.freed

    @property
    def result_bytes(self) -> int:
        """At some four bytes to the token, one tool result can fill a quarter of the window."""
        return min(max(self.room or 8_000, 1_000), 50_000)

    def messages(self) -> list[Message]:
        system = system_text(self._brief.instructions, self._tools if self.as_text else ())
        return render(system, self._memory.entries, as_text=self.as_text)

    def body(self) -> bytes:
        tools: dict[str, Any] = {} if self.as_text else {"tools": self._tools}
        return msgspec.json.encode(
            {
                "model": self._model,
                "stream": True,
                "stream_options": {"include_usage": True},
                **tools,
                "messages": self.messages(),
            }
        )

    def preview(self) -> str:
        sections = [f"# {message.role}\n{message.text}" for message in self.messages()]
        tools = [] if self.as_text else [f"# tools\n{tools_text(self._tools)}"]
        return "\n\n".join([*tools, *sections])

    @property
    def _budget(self) -> float:
        return self.room * _PROMPT_SHARE - self._fixed if self.room else math.inf
