"""An attempt's conversation, as the request that carries it.

A local server reads a prompt slowly, and skips the start if it has seen it before. So between
compactions a request only adds to the one before it, and the running loop and a later turn's
history both come through `add`, which gives the same bytes for the same entries.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Final

from msgspec.structs import replace

from ..config.agents import OpenAIAgent
from ..core.handoff.brief import LARGE_WINDOW, Brief, ToolSpec, attachment_text, task_text
from ..core.handoff.consult import ADVISER
from ..core.state.as_sent import Prompted, is_kind, task_entry
from ..core.text import size_text
from ..events import Asked, Changed, Entry, ModelTold, Said, Used
from .confirmation import Confirmation
from .context_window import ELIDED, Memory, clipped, tokens_in
from .messages import (
    ChatMessage,
    ModelRequest,
    PromptStyle,
    capable_opening,
    system_text,
    tools_text,
)
from .parsing.calls import Expectation, ToolCallParser
from .rendering import render
from .repair.code_blocks import EDITS
from .tools.definitions import definitions

_LOOKS: Final = ("read_file", "search")
_ADVICE_TOKENS: Final = 4_000
_ADVICE_TEMPERATURE: Final = 0.2
_PROMPT_SHARE: Final = 0.75
"""The prompt's share of the window. The rest is for the reply, and for errors of estimate."""


class ModelTranscript:
    """One try's conversation with a model, kept within its window."""

    def __init__(self, name: str, agent: OpenAIAgent, brief: Brief) -> None:
        self.as_text = agent.tool_calls == "text"
        self.lacks_calls = False
        """Whether the model's template has no form for a call, so it cannot go step by step."""
        self.is_native = False
        """Whether the model has shown that it makes native calls."""
        self.is_capable = False
        """Whether the model is local, and has native calls and a large window."""
        self.style: PromptStyle | None = None
        self.aside: Confirmation | None = None
        """A confirming question put last in the next request, and kept out of the conversation."""
        self._name = name
        self._unlogged: list[ModelTold] = []
        self.brief = brief
        self.room, self.max_steps = agent.context_tokens, agent.max_steps
        self.offer(brief.tools)
        if brief.is_consult:
            self.start_over(PromptStyle(ADVISER, brief.prompt, _ADVICE_TOKENS, _ADVICE_TEMPERATURE))

    def offer(self, tools: tuple[ToolSpec, ...]) -> None:
        """Set the tools of MCP servers that the model is told of."""
        self.brief = replace(self.brief, tools=tools)
        self._tools = definitions(
            tools,
            is_capable=self.is_capable,
            may_fetch=self.brief.may_fetch,
            may_check=bool(self.brief.only and self.brief.check),
        )
        self._fixed = tokens_in(self._system(self._tools))
        self._schemas = {t["function"]["name"]: t["function"]["parameters"] for t in self._tools}

    def begin(self, room: int) -> None:
        """Set the room in tokens, before anything has been added or sent."""
        self.room = room
        vars(self).pop("_memory", None)

    def fit_to_model(
        self, brief: Brief, as_sent: tuple[Entry, ...] | None = None, *, logs_task: bool = True
    ) -> None:
        """Take a brief that was made for the model's server, before anything has been sent.

        A capable model has room for its earlier turns `as_sent`, with their files and checks.
        """
        self.is_capable = not self.as_text and (self.room or 0) >= LARGE_WINDOW
        self.brief = replace(brief, history=as_sent) if as_sent and self.is_capable else brief
        added = task_text(brief).removeprefix(brief.prompt)
        if added and logs_task and self.is_capable:
            files = {each.path for each in (*brief.attached, *brief.evidence)}
            files.update(path for each in brief.tried for path in each.files)
            self._unlogged = [ModelTold(self._name, "task", added, tuple(sorted(files)))]
        self.offer(brief.tools)
        vars(self).pop("_memory", None)

    def start_over(self, style: PromptStyle) -> None:
        """Forget all since the task, and put the task in another style."""
        self.style, self.as_text, self._unlogged = style, True, []
        self.offer(self.brief.tools)
        vars(self).pop("_memory", None)

    @cached_property
    def _memory(self) -> Memory:
        """The entries to send, begun from the brief as if earlier turns had kept to the room."""
        brief, memory = self.brief, Memory(self._budget)
        task = Asked(self.style.task) if self.style else task_entry(task_text(brief), brief.prompt)
        for entry in (*memory.within_reach(brief.history), task):
            if told := self._as_told(entry):
                is_task = isinstance(entry, Asked) and not is_kind(entry, "steer", "note")
                memory.add(told, is_task=is_task)
        return memory

    def narrow(self, room: int) -> None:
        """Shrink the conversation to `room` tokens. No text is added that a person has not seen."""
        memory, self.room = self._memory, min(room, self.room or room)
        memory.keep_to(self._budget)

    def add(self, entry: Entry) -> None:
        if told := self._as_told(entry):
            self._memory.add(told)

    def note(self, entry: Asked | Said) -> None:
        """Add words of sayso's own, in the user's role or the model's."""
        is_asked = isinstance(entry, Asked)
        self._memory.add(Prompted(entry.text, "note") if is_asked else entry)
        if self.is_capable and not self.style:
            self._unlogged.append(
                ModelTold(self._name, "note" if is_asked else "reply", entry.text)
            )

    def take_unlogged(self) -> list[ModelTold]:
        """What sayso has added since this was last called, and a later turn has to repeat."""
        unlogged, self._unlogged = self._unlogged, []
        return unlogged

    def steer(self, text: str) -> None:
        self._memory.add(Prompted(text, "steer"))

    def _as_told(self, entry: Entry) -> Entry | None:
        match entry:
            case Changed(agent=self._name):
                return None  # Its own calls show that.
            case Used(agent=self._name) if self.style and entry.tool in EDITS:
                return Asked(entry.output)  # Shown the call, it would copy that form.
            case Used(agent=self._name):
                return clipped(entry, self.result_bytes)
            case Used():
                # Another agent's tools are not ours, and a small model would copy them.
                return None
            case _:
                return entry

    @property
    def entries(self) -> Sequence[Entry]:
        return self._memory.entries

    @property
    def files(self) -> list[str]:
        """The files whose text is in the request, as a result or in a call's arguments."""
        calls = (e for e in self.entries if isinstance(e, Used))
        held = (e for e in calls if e.output != ELIDED or e.tool in EDITS)
        others = self.brief.quotes(e for e in self.entries if not isinstance(e, Used))
        return sorted({*(path for e in held for path in e.files), *(path for path, _ in others)})

    @property
    def tokens(self) -> int:
        return self._fixed + self._memory.tokens

    def parts(self) -> dict[str, int]:
        """The estimated `tokens`, by what they hold."""
        parts = self._memory.parts()
        instructions = sum(tokens_in(attachment_text(each)) for each in self.brief.instructions)
        bare = tokens_in(self._system(()))
        parts.update({"Instructions": instructions, "Tool definitions": self._fixed - bare})
        return {"System prompt": bare - instructions, **parts}

    @property
    def freed(self) -> int:
        return self._memory.freed

    @property
    def result_bytes(self) -> int:
        """The most bytes in one tool result: a quarter of the window, at four bytes a token."""
        return min(max(self.room or 8_000, 1_000), 50_000)

    def parser(self) -> ToolCallParser:
        """A parser for the next reply. Under a failing check an edit is safe, as it is judged."""
        safe_tools = (*_LOOKS, *EDITS) if self.brief.is_failing else _LOOKS
        return ToolCallParser(self._schemas, Expectation(self.is_native, safe_tools))

    def messages(self) -> list[ChatMessage]:
        system = self._system(self._tools if self.as_text else ())
        aside = [Asked(self.aside.text)] if self.aside else []
        return render(
            system, [*self._memory.marker, *self._memory.entries, *aside], as_text=self.as_text
        )

    def request(self) -> ModelRequest:
        messages = self.messages()
        if style := self.style:
            wishes = style.reply_tokens, style.temperature, style.thinking, style.grammar
            request = ModelRequest(messages, (), *wishes, is_continued=not self.brief.is_consult)
        else:
            request = ModelRequest(messages, () if self.as_text else self._tools)
        if self.aside:
            request = replace(request, temperature=0, grammar=self.aside.grammar)
        if not self.brief.images:
            return request
        asked = [at for at, message in enumerate(messages) if message.role == "user"]
        asked = asked[:-1] if self.aside and len(asked) > 1 else asked  # It quotes the prompt.
        task = [at for at in asked if self.brief.prompt in messages[at].content] or asked
        return replace(request, images=self.brief.images, images_at=task[-1])

    def _system(self, tools: Sequence[dict[str, Any]]) -> str:
        if self.style:  # It names those of sayso's own tools that it offers.
            foreign = tools[len(tools) - len(self.brief.tools) :]
            return system_text(self.brief.instructions, foreign, self.style.system)
        if self.is_capable:
            return system_text(self.brief.instructions, tools, capable_opening(self.brief))
        return system_text(self.brief.instructions, tools)

    def preview(self) -> str:
        sections = [f"# {message.role}\n{message.text}" for message in self.messages()]
        tools = [] if self.as_text else [f"# tools\n{tools_text(self._tools)}"]
        images = (f"# image\n{i.name}, {size_text(len(i.data))}" for i in self.brief.images)
        return "\n\n".join([*sections, *images, *tools])

    @property
    def _budget(self) -> float:
        return self.room * _PROMPT_SHARE - self._fixed if self.room else math.inf
