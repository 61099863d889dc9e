"""Anthropic's Messages API."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any, Final

import msgspec
from msgspec import Struct, field

from ....config.toml import merged
from ....events import Image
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
    given,
    laid_out,
    usage_fields,
)

_LEAST_THINKING_TOKENS: Final = 1_024
_FINISHES: Final = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


def _body(asking: Asking) -> Fields:
    agent, request = asking.agent, asking.request
    limit = asking.dialect.longest_reply
    if agent.context_tokens:  # The prompt may fill the rest, and the two must fit together.
        limit = min(limit, max(1, agent.context_tokens // 4))
    limit = asking.reply_tokens or limit
    settings = {
        "max_tokens": limit,
        "temperature": asking.temperature,
        "top_p": agent.top_p,
        "thinking": _thinking(asking, limit),
    }
    system, turns = _conversation(asking)
    if request.is_continued:
        # The server looks only a few blocks back from a mark, so the last request's end gets one.
        asked = [turn["content"] for turn in turns if turn["role"] == "user"]
        for blocks in filter(None, [system, *asked[-2:]]):
            blocks[-1]["cache_control"] = {"type": "ephemeral"}
    tools = [_tool(tool["function"]) for tool in request.tools]
    content = {"tools": tools or None, "system": system or None, "messages": turns}
    return merged(settings, agent.extra_body) | content


def _thinking(asking: Asking, limit: int) -> Fields | None:
    if asking.agent.thinking is None or "thinking" in asking.agent.extra_body:
        return None
    if not asking.agent.thinking:
        return {"type": "disabled"}
    if asking.dialect.thinks_adaptively:
        return {"type": "adaptive", "display": "summarized"}
    return {"type": "enabled", "budget_tokens": max(_LEAST_THINKING_TOKENS, limit // 2)}


def _tool(function: Fields) -> Fields:
    described = {"name": function["name"], "description": function.get("description")}
    return given(described) | {"input_schema": function["parameters"]}


def _conversation(asking: Asking) -> tuple[list[Fields], list[Fields]]:
    """The system prompt's blocks, and the turns. The results of a reply's calls are one turn."""
    system: list[Fields] = []
    turns: list[Fields] = []
    for at, message in enumerate(asking.messages):
        role, content = message["role"], message["content"]
        blocks: list[Fields] = [{"type": "text", "text": content}] if content.strip() else []
        if role == "system":
            system += blocks
            continue
        if role == "tool":
            answered = message["tool_call_id"]
            blocks = [{"type": "tool_result", "tool_use_id": answered, "content": content}]
        elif role == "assistant":
            blocks = laid_out(message, blocks, [*map(_tool_use, message.get("tool_calls", ()))])
        else:
            blocks = [*map(_image, asking.images_with(at)), *blocks]
        role = "assistant" if role == "assistant" else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return system, turns


def _tool_use(call: Fields) -> Fields:
    function = call["function"]
    try:
        arguments = msgspec.json.decode(function["arguments"], type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        arguments = {}  # Only an object is taken, and the result says what was wrong.
    return {"type": "tool_use", "id": call["id"], "name": function["name"], "input": arguments}


def _image(image: Image) -> Fields:
    data = b64encode(image.data).decode()
    source = {"type": "base64", "media_type": image.media_type, "data": data}
    return {"type": "image", "source": source}


class _MessagesUsage(Struct):
    input_tokens: int | None = None
    """Only the tokens that were neither read from the cache nor written to it."""
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cost: Any = None

    def as_fields(self) -> Fields:
        cache = self.cache_read_input_tokens, self.cache_creation_input_tokens
        fresh = self.input_tokens
        read = None if fresh is None else fresh + sum(filter(None, cache))
        return usage_fields(read, self.output_tokens, *cache, self.cost)


class _BlockPiece(Struct):
    """A block as it starts, a piece that is added to it, or the message's end."""

    type: str = ""
    text: str = ""
    thinking: str = ""
    signature: str | None = None
    data: str = ""
    name: str = ""
    input: Fields | None = None
    partial_json: str = ""
    stop_reason: str | None = None


class _MessagesEvent(Struct):
    """An event of the stream, or a whole message."""

    type: str
    index: int = 0
    message: "_MessagesEvent | None" = None
    content_block: _BlockPiece = field(default_factory=_BlockPiece)
    delta: _BlockPiece = field(default_factory=_BlockPiece)
    content: list[_BlockPiece] = []
    stop_reason: str | None = None
    usage: Fields | None = None


class _MessagesTranslator(Translator):
    def __init__(self) -> None:
        self._blocks: dict[int, Fields | str] = {}
        self._usage: Fields = {}

    def chunks(self, data: str) -> Iterator[str]:
        event = msgspec.json.decode(data, type=_MessagesEvent)
        self._usage |= given((event.message or event).usage or {})
        match event.type:
            case "content_block_start":
                yield from self._start(event.index, event.content_block)
            case "content_block_delta":
                yield from self._extend(event.index, event.delta)
            case "message_delta":
                yield self._end(event.delta.stop_reason)
            case "message":
                for index, block in enumerate(event.content):
                    yield from self._start(index, block)
                yield self._end(event.stop_reason)
            case "error":
                yield data
            case _:
                pass

    def _start(self, index: int, block: _BlockPiece) -> Iterator[str]:
        self.has_output = True
        match block.type:
            case "text":
                self._blocks[index] = TEXT_SLOT
            case "tool_use":
                self._blocks[index] = CALL_SLOT
                yield call_chunk(index, block.name, block.input or "")
            case "thinking":
                self._blocks[index] = {"type": block.type, "thinking": "", "signature": ""}
            case "redacted_thinking":
                self._blocks[index] = {"type": block.type, "data": block.data}
            case _:
                return
        yield from self._extend(index, block)

    def _extend(self, index: int, piece: _BlockPiece) -> Iterator[str]:
        block = self._blocks.get(index)
        if isinstance(block, dict) and block["type"] == "thinking":
            block["thinking"] += piece.thinking
            block["signature"] = piece.signature or block["signature"]
        if piece.text or piece.thinking:
            yield chunk(content=piece.text, reasoning=piece.thinking)
        if piece.partial_json and block == CALL_SLOT:
            yield call_chunk(index, None, piece.partial_json)

    def _end(self, reason: str | None) -> str:
        """The last chunk. It alone has the usage, since the first event's is not yet the whole."""
        usage = msgspec.convert(self._usage, _MessagesUsage).as_fields() if self._usage else None
        layout = list(self._blocks.values())
        return chunk(_FINISHES.get(reason or "", "stop"), usage, **{LAYOUT: layout})


MESSAGES: Final = ModelProtocol("/messages", _body, _MessagesTranslator)
