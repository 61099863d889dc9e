"""What a protocol consists of, and the parts that several of them share."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final, TypeAlias

import msgspec
from msgspec import Struct

from ....agent.messages import ModelRequest
from ....config.agents import OpenAIAgent
from ....events import Image
from ....patterns import regex
from ..window import Product

Fields: TypeAlias = dict[str, Any]

LAYOUT: Final = "thinking_layout"
"""A message's field for the order of a reply's parts: thinking as it came, and slots between."""
TEXT_SLOT: Final = "text"
CALL_SLOT: Final = "call"

_NAMES_A_WISH: Final = regex(r"max_tokens|in the completion|output tokens|temperature|grammar")
_STATED_LONGEST_REPLY: Final = regex(r"max_tokens: \d+ > (\d{1,9})")


class Dialect(Struct):
    """What is known of the fields that a server takes. Off the machine, that starts as nothing."""

    product: Product | None = None
    takes_wishes: bool = False
    num_ctx: int | None = None
    """The window to ask Ollama for. With one, the request goes to its own API."""
    length_field: str = "max_tokens"
    longest_reply: int = 32_000
    """The reply's limit in tokens, for a protocol that demands one."""
    takes_template_kwargs: bool = True
    thinks_adaptively: bool = True
    summarizes_thinking: bool = True
    encrypts_thinking: bool = True

    def mend(self, complaint: str) -> None:
        """Stop sending a field that a refusal names."""
        if "max_completion_tokens" in complaint and "unsupported" in complaint:
            self.length_field = "max_completion_tokens"
        elif stated := _STATED_LONGEST_REPLY.search(complaint):
            self.longest_reply = min(self.longest_reply, int(stated[1]))
        elif "chat_template_kwargs" in complaint:
            self.takes_template_kwargs = False
        elif "adaptive" in complaint:
            self.thinks_adaptively = False
        elif "reasoning.summary" in complaint:
            self.summarizes_thinking = False
        elif "encrypted content is not supported" in complaint:
            self.encrypts_thinking = False
        elif _NAMES_A_WISH.search(complaint):
            self.takes_wishes = False


class Asking(Struct, frozen=True):
    """All that a request's body is made from."""

    request: ModelRequest
    messages: list[Fields]
    """The request's messages as chat completions has them, with what goes back with each call."""
    agent: OpenAIAgent
    dialect: Dialect

    @property
    def wish(self) -> ModelRequest:
        return self.request if self.dialect.takes_wishes else ModelRequest(())

    @property
    def temperature(self) -> float | None:
        return first(self.agent.temperature, self.wish.temperature)

    @property
    def reply_tokens(self) -> int | None:
        return self.agent.reply_tokens or self.wish.reply_tokens

    def images_with(self, at: int) -> Iterable[Image]:
        return self.request.images if at == self.request.images_at else ()


class Translator:
    """Turns the events of one answer into chunks of chat completions. This one changes nothing."""

    has_output = False
    """Whether the model is known to have started, and so to cost money, with nothing to show."""

    def chunks(self, data: str) -> Iterator[str]:
        """The chunks for an event, or for a whole answer. ValueError if it is neither."""
        yield data


class ModelProtocol(Struct, frozen=True):
    path: str
    body: Callable[[Asking], Fields]
    """Makes the body. The conversation comes last, so that each starts with the one before it."""
    translator: type[Translator] = Translator
    length_field: str = "max_tokens"


def chunk(finish: str | None = None, usage: Fields | None = None, **delta: Any) -> str:
    choice = {"delta": delta, "finish_reason": finish}
    return msgspec.json.encode({"choices": [choice], "usage": usage}).decode()


def call_chunk(index: int, name: str | None, arguments: object) -> str:
    return chunk(tool_calls=[{"index": index, "function": {"name": name, "arguments": arguments}}])


def usage_fields(
    read: int | None, written: int | None, cached: int | None, stored: int | None, cost: object
) -> Fields:
    """A count of tokens. Those `read` include those `cached` before, and those `stored` now."""
    details = {"cached_tokens": cached, "cache_write_tokens": stored}
    counts = {"prompt_tokens": read, "completion_tokens": written}
    return counts | {"prompt_tokens_details": details, "cost": cost}


def laid_out(message: Fields, text: list[Fields], calls: list[Fields]) -> list[Fields]:
    """A reply's parts in the order in which they came, since signed thinking may not move."""
    waiting = {TEXT_SLOT: iter(text), CALL_SLOT: iter(calls)}
    parts: list[Fields] = []
    for part in message.get(LAYOUT, ()):
        if part == CALL_SLOT:
            parts += waiting[TEXT_SLOT]  # Text of sayso's own has no slot, and precedes the calls.
        if filled := next(waiting[part], None) if isinstance(part, str) else part:
            parts.append(filled)
    return [*parts, *waiting[TEXT_SLOT], *waiting[CALL_SLOT]]


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{b64encode(image.data).decode()}"


def first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def given(fields: Fields) -> Fields:
    return {key: value for key, value in fields.items() if value is not None}
