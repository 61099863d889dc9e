"""OpenAI's Responses API. Nothing is stored there, so each request holds the conversation."""

from collections.abc import Iterator
from typing import Any, Final

import msgspec
from msgspec import Struct, field

from ....config.toml import merged
from .base import (
    CALL_SLOT,
    LAYOUT,
    TEXT_SLOT,
    Asking,
    Fields,
    ModelProtocol,
    Translator,
    call_chunk,
    chunk,
    data_url,
    given,
    laid_out,
    usage_fields,
)

_LENGTH_FIELD: Final = "max_output_tokens"
_PHASE: Final = "thinking_phase"
"""A message's field for whether its text was a remark on the way, or the answer."""


def _body(asking: Asking) -> Fields:
    agent, dialect = asking.agent, asking.dialect
    summary = "auto" if dialect.summarizes_thinking else None
    reasoning = {True: given({"effort": "medium", "summary": summary}), False: {"effort": "none"}}
    settings = {
        "store": False,
        "include": ["reasoning.encrypted_content"] if dialect.encrypts_thinking else None,
        _LENGTH_FIELD: asking.reply_tokens,
        "temperature": asking.temperature,
        "top_p": agent.top_p,
        "reasoning": None if agent.thinking is None else reasoning[agent.thinking],
    }
    # Unless it is told otherwise, the server makes every argument of a tool a required one.
    tools = [{"type": "function", **t["function"], "strict": False} for t in asking.request.tools]
    system = "\n\n".join(each["content"] for each in asking.messages if each["role"] == "system")
    content = {"tools": tools or None, "instructions": system or None, "input": [*_items(asking)]}
    return merged(settings, agent.extra_body) | content


def _items(asking: Asking) -> Iterator[Fields]:
    for at, message in enumerate(asking.messages):
        role, content = message["role"], message["content"]
        said = {"type": "message", "role": role, "content": content}
        if role == "tool":
            answered = message["tool_call_id"]
            yield {"type": "function_call_output", "call_id": answered, "output": content}
        elif role == "assistant":
            text = [given(said | {"phase": message.get(_PHASE)})] if content else []
            yield from laid_out(message, text, [*map(_call, message.get("tool_calls", ()))])
        elif role == "user":
            urls = map(data_url, asking.images_with(at))
            images = ({"type": "input_image", "image_url": url, "detail": "auto"} for url in urls)
            yield said | {"content": [{"type": "input_text", "text": content}, *images]}


def _call(call: Fields) -> Fields:
    return {"type": "function_call", "call_id": call["id"], **call["function"]}


class _ItemPart(Struct):
    text: str = ""
    refusal: str = ""


class _OutputItem(Struct):
    type: str = ""
    content: list[_ItemPart] | None = None
    summary: list[_ItemPart] | None = None
    encrypted_content: str | None = None
    phase: str | None = None
    name: str = ""
    arguments: str = ""

    @property
    def text(self) -> str:
        return "\n\n".join(part.text or part.refusal for part in self.content or self.summary or ())


class _InputDetails(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _ResponsesUsage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _InputDetails | None = None
    cost: Any = None

    def as_fields(self) -> Fields:
        details = self.input_tokens_details or _InputDetails()
        cache = details.cached_tokens, details.cache_write_tokens
        return usage_fields(self.input_tokens, self.output_tokens, *cache, self.cost)


class _Incomplete(Struct):
    reason: str | None = None


class _WholeResponse(Struct):
    output: list[Fields] | None = None
    usage: _ResponsesUsage | None = None
    incomplete_details: _Incomplete | None = None
    error: Any = None


class _ResponsesEvent(Struct):
    type: str = ""
    object: str = ""
    delta: Any = None
    item: Fields = {}
    response: _WholeResponse = field(default_factory=_WholeResponse)
    error: Any = None


class _ResponsesTranslator(Translator):
    """Text is passed on as it comes, and a call once it is whole."""

    def __init__(self) -> None:
        self._layout: list[Fields | str] = []
        self._phase: str | None = None
        self._has_text = self._has_thoughts = False
        """Whether that kind of text comes in pieces, so that a finished item only repeats it."""

    def chunks(self, data: str) -> Iterator[str]:
        event = msgspec.json.decode(data, type=_ResponsesEvent)
        match event.type.removeprefix("response."):
            case "output_item.added":
                self.has_output = True
                if self._has_text and event.item.get("type") == "message":
                    yield chunk(content="\n\n")
            case "output_text.delta" | "refusal.delta":
                self._has_text = True
                yield chunk(content=event.delta)
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self._has_thoughts = True
                yield chunk(reasoning=event.delta)
            case "reasoning_summary_part.added" if self._has_thoughts:
                yield chunk(reasoning="\n\n")
            case "output_item.done":
                yield from self._finished(event.item)
            case "completed" | "incomplete" | "failed":
                yield from self._end(event.response)
            case "" if event.object == "response":
                yield from self._end(msgspec.json.decode(data, type=_WholeResponse))
            case "error" | "":
                yield _error_chunk(event.error or msgspec.json.decode(data))
            case _:
                pass

    def _finished(self, fields: Fields) -> Iterator[str]:
        item = msgspec.convert(fields, _OutputItem)
        if item.type == "function_call":
            self._layout.append(CALL_SLOT)
            yield call_chunk(len(self._layout), item.name, item.arguments)
        elif item.type == "message":
            self._layout.append(TEXT_SLOT)
            self._phase = item.phase
            if item.text and not self._has_text:
                yield chunk(content=item.text)
        elif item.type == "reasoning":
            if item.encrypted_content or item.content:  # Its id alone names nothing that is stored.
                self._layout.append(given(fields))
            if item.text and not self._has_thoughts:
                yield chunk(reasoning=item.text)

    def _end(self, response: _WholeResponse) -> Iterator[str]:
        usage = response.usage and response.usage.as_fields()
        if response.error:
            yield chunk(None, usage)
            yield _error_chunk(response.error)
            return
        for item in () if self._layout else response.output or ():
            yield from self._finished(item)
        finish = "stop"
        if cut := response.incomplete_details:
            finish = "content_filter" if cut.reason == "content_filter" else "length"
        yield chunk(finish, usage, **{LAYOUT: self._layout, _PHASE: self._phase})


def _error_chunk(error: object) -> str:
    return msgspec.json.encode({"error": error}).decode()


RESPONSES: Final = ModelProtocol("/responses", _body, _ResponsesTranslator, _LENGTH_FIELD)
