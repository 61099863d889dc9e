"""Ollama's own chat API, translated to and from OpenAI's. No I/O.

Its /v1 cannot raise the window, which is 4,096 tokens on most machines, and it replaces the
model's own temperature with 1. /api/chat has neither fault.
"""

from typing import Any, Final

import msgspec
from msgspec import Struct, field

from .errors import Trouble

PATH: Final = "/api/chat"

_NOT_OPTIONS: Final = frozenset({"options", "think", "format", "keep_alive", "truncate", "shift"})


class _OllamaMessage(Struct):
    content: str = ""
    thinking: str | None = None
    tool_calls: list[dict[str, Any]] | None = None


class _OllamaLine(Struct):
    done: bool
    message: _OllamaMessage = field(default_factory=_OllamaMessage)
    done_reason: str = ""
    prompt_eval_count: int | None = None
    eval_count: int | None = None


def extra_fields(extra_body: dict[str, Any]) -> list[dict[str, Any]]:
    """An agent's `extra_body` for Ollama, which takes fields such as `seed` as options."""
    options = {key: value for key, value in extra_body.items() if key not in _NOT_OPTIONS}
    own = {key: value for key, value in extra_body.items() if key in _NOT_OPTIONS}
    return [{"options": options}, own]


def messages(originals: list[dict[str, Any]]) -> list[dict[str, Any]]:
    names: dict[str, str] = {}
    translated: list[dict[str, Any]] = []
    for original in originals:
        message = {"role": original["role"], "content": original["content"]}
        if thinking := original.get("reasoning"):
            message["thinking"] = thinking
        for call in original.get("tool_calls", ()):
            name = names[call["id"]] = call["function"]["name"]
            function = {"name": name, "arguments": msgspec.Raw(call["function"]["arguments"])}
            message.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
        if answered := original.get("tool_call_id"):
            message |= {"tool_call_id": answered, "tool_name": names.get(answered, "")}
        translated.append(message)
    return translated


def as_chunk(data: str) -> str:
    """A line of Ollama's answer as an event of OpenAI's stream. Any other line stays as it is."""
    try:
        line = msgspec.json.decode(data, type=_OllamaLine)
    except (ValueError, RecursionError):
        return data
    said = line.message
    delta = {"content": said.content, "reasoning": said.thinking, "tool_calls": said.tool_calls}
    finish = (line.done_reason or "stop") if line.done else None
    usage = {"prompt_tokens": line.prompt_eval_count, "completion_tokens": line.eval_count}
    choice = {"delta": delta, "finish_reason": finish}
    chunk = {"choices": [choice], "usage": usage if line.done else None}
    return msgspec.json.encode(chunk).decode()


def is_refusal(problem: Trouble) -> bool:
    """Whether to fall back on /v1, which a proxy may alone pass on, and whose window is smaller."""
    is_unknown_path = problem.status == 501 or (problem.kind == "fatal" and bool(problem.status))
    return is_unknown_path or (problem.kind == "outage" and "memory" in problem.message)
