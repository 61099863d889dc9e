"""Ollama's own chat API.

Its /v1 cannot raise the window, which is 4,096 tokens on most machines, and it replaces the
model's own temperature with 1. /api/chat has neither fault.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Final

import msgspec
from msgspec import Struct, field

from ....config.toml import merged
from ..errors import Trouble
from .base import Asking, Fields, ModelProtocol, Translator, chunk, first, given

_NOT_OPTIONS: Final = frozenset({"options", "think", "format", "keep_alive", "truncate", "shift"})


class _OllamaMessage(Struct):
    content: str = ""
    thinking: str | None = None
    tool_calls: list[Fields] | None = None


class _OllamaLine(Struct):
    done: bool
    message: _OllamaMessage = field(default_factory=_OllamaMessage)
    done_reason: str = ""
    prompt_eval_count: int | None = None
    eval_count: int | None = None


def _body(asking: Asking) -> Fields:
    agent, request = asking.agent, asking.request
    options = {
        "num_ctx": asking.dialect.num_ctx,
        "temperature": asking.temperature,
        "top_p": agent.top_p,
        "num_predict": asking.reply_tokens,
    }
    # A model that can think does so unasked, and asking one that cannot is an error.
    think = first(agent.thinking, False if asking.wish.thinking is False else None)
    settings: Fields = {"options": given(options), "think": think, "truncate": False}
    messages = _messages(asking.messages)
    if request.images:
        messages[request.images_at]["images"] = [image.data for image in request.images]
    content = {"tools": request.tools or None, "messages": messages}
    return reduce(merged, _extra_fields(agent.extra_body), settings) | content


def _extra_fields(extra_body: Fields) -> list[Fields]:
    """An agent's `extra_body` for Ollama, which takes fields such as `seed` as options."""
    options = {key: value for key, value in extra_body.items() if key not in _NOT_OPTIONS}
    own = {key: value for key, value in extra_body.items() if key in _NOT_OPTIONS}
    return [{"options": options}, own]


def _messages(originals: list[Fields]) -> list[Fields]:
    names: dict[str, str] = {}
    translated: list[Fields] = []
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


class _OllamaTranslator(Translator):
    def chunks(self, data: str) -> Iterator[str]:
        try:
            line = msgspec.json.decode(data, type=_OllamaLine)
        except (ValueError, RecursionError):
            yield data  # It may be an error, which has the form of OpenAI's.
            return
        usage = {"prompt_tokens": line.prompt_eval_count, "completion_tokens": line.eval_count}
        said = line.message
        delta = {"content": said.content, "reasoning": said.thinking, "tool_calls": said.tool_calls}
        ending = (line.done_reason or "stop", usage) if line.done else (None, None)
        yield chunk(*ending, **delta)


OLLAMA: Final = ModelProtocol("/api/chat", _body, _OllamaTranslator)


def is_refusal(problem: Trouble) -> bool:
    """Whether to fall back on /v1, which a proxy may alone pass on, and whose window is smaller."""
    is_unknown_path = problem.status == 501 or (problem.kind == "fatal" and bool(problem.status))
    return is_unknown_path or (problem.kind == "outage" and "memory" in problem.message)
