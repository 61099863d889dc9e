"""The chat messages and requests that a model is sent, in the usual style or a plain one."""

from collections.abc import Sequence
from typing import Any, Final, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..core.handoff.brief import Attachment, Brief, attachment_text, task_text
from ..events import Image, Said

_SYSTEM: Final = (
    "You are sayso, a coding agent in the user's project. Use the tools to look at files and to "
    "change them; paths are relative to the project. Read a file before you edit it, and change no "
    "more than the task needs. If the task is beyond you, call escalate. When you are done, reply "
    "briefly, without a tool call."
)
_CAPABLE_SYSTEM: Final = """\
You are sayso, a coding agent in the user's project. Use the tools to look at files and to change \
them; paths are relative to the project.

# How to work

- Look before you change: find code with search and glob, and read a file before you edit it. Make \
calls that do not depend on each other in one reply.
- A read puts a number and an arrow before each line. They are not in the file, so leave them out \
of edits.
- Change no more than the task needs, in the style of the code around it. Prefer edit_file to \
writing a file again. If you are only asked a question, change nothing.
- For work of three steps or more, keep a plan with the plan tool, and update it as you go.
- Commands have no terminal, and no network unless you ask for it. The folder and exported \
variables last from one command to the next; the other tools' paths still start at the project. \
Start a server with background=true.
- If you are to fix a bug and are given no check, first write a test that reproduces it, and run \
it with shell and reproduces=true. That command starts at the project's top with no kept \
variables. It will be run again when you are done, and must then pass.
- Run the tests that cover your change, and mend what an edit's result reports. Never weaken a \
test to make it pass.
- Changes that you did not make are the user's: keep them. Do not commit unless you are asked to.
- Follow the instruction files below, and those that come with a tool's result. Where they differ, \
the one nearest to the file wins.
- If the task is beyond you, call escalate. When you are done, reply briefly, without a tool call: \
what you changed, what you ran, and what is left."""
_HOW_TO_CALL: Final = (
    "To call a tool, end your reply with this on a line of its own, and wait for the result:\n"
    '<tool_call>{"name":"read_file","arguments":{"path":"."}}</tool_call>'
)
NO_REPLY: Final = Said("(no reply)")


_PLAIN_SYSTEM: Final = """\
You are a coding assistant in the user's project. Be brief.
To change or create a file, write its path on a line, and then a code block with the new file, \
or with only the functions or lines that change. Give one block for each file.
If you need something that is not shown, reply with just one of these lines:
read_file("path")
search("text")
shell("command")
If the task is beyond you, reply: escalate("why")"""
_ANSWER: Final = "Answer briefly."
_CHANGE: Final = (
    "For each file that must change, give its path and a code block with only the new or changed "
    "functions or lines."
)
_EITHER: Final = (
    "If that is a question, answer it briefly. If files must change, give the path of each and a "
    "code block with only the new or changed functions or lines."
)
_REPLY_TOKENS: Final = 1_500
_TEMPERATURE: Final = 0.2


class SentFunction(Struct, frozen=True):
    name: str
    arguments: str


class SentToolCall(Struct, frozen=True, tag_field="type", tag="function"):
    id: str
    function: SentFunction


class ChatMessage(Struct, omit_defaults=True):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: tuple[SentToolCall, ...] = ()
    tool_call_id: str | None = None

    @property
    def text(self) -> str:
        calls = (f"{call.function.name} {call.function.arguments}" for call in self.tool_calls)
        return "\n".join(filter(None, [self.content, *calls]))


class ModelRequest(Struct, frozen=True):
    """What the loop asks of a model. The agent's own settings outrank the sampling wishes."""

    messages: Sequence[ChatMessage]
    tools: Sequence[dict[str, Any]] = ()
    reply_tokens: int | None = None
    temperature: float | None = None
    thinking: bool | None = None
    grammar: str | None = None
    """The reply's form in GBNF, for a server that can hold a model to it."""
    images: Sequence[Image] = ()
    images_at: int = 0
    """The index of the message that the images go with."""
    is_continued: bool = True
    """Whether later requests may start with this one, so that caching it is worth its price."""


class PromptStyle(Struct, frozen=True):
    """A plainer prompt for a task than the usual one, with the sampling wishes that suit it."""

    system: str
    task: str
    reply_tokens: int
    temperature: float
    grammar: str | None = None
    thinking: bool | None = None


def tools_text(tools: Sequence[dict[str, Any]]) -> str:
    return "\n".join(msgspec.json.encode(tool["function"]).decode() for tool in tools)


def capable_opening(brief: Brief) -> str:
    """How the system prompt of a local model with a large window starts."""
    facts = f"\n\n# At the start of this session\n\n{brief.briefing}" if brief.briefing else ""
    return _CAPABLE_SYSTEM + facts


def system_text(
    instructions: Sequence[Attachment], tools: Sequence[dict[str, Any]] = (), opening: str = _SYSTEM
) -> str:
    """The system prompt. It describes any `tools` that the request cannot carry as tools."""
    described = [f"# Tools\n\n{tools_text(tools)}", _HOW_TO_CALL] if tools else []
    return "\n\n".join([opening, *described, *map(attachment_text, instructions)])


def plain_style(brief: Brief) -> PromptStyle:
    """A prompt for a model without tools: the request goes last, which a small model heeds most."""
    shown = task_text(replace(brief, prompt="")).strip()
    close = _ANSWER if brief.is_plan else _CHANGE if brief.is_failing else _EITHER
    task = f"{shown}\n\n{brief.prompt}\n\n{close}" if shown else brief.prompt
    return PromptStyle(_PLAIN_SYSTEM, task, _REPLY_TOKENS, _TEMPERATURE)
