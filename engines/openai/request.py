"""A request of the loop's, as the body that a server takes.

The agent's settings are always sent. The loop's wishes go only to a local server, and only in
fields that it is known to bear, so a request off the machine is the same whatever the loop wishes.
"""

from base64 import b64encode
from functools import reduce
from typing import Any, Final, TypeAlias

import msgspec
from msgspec import Struct

from ...agent.messages import ModelRequest
from ...config.agents import OpenAIAgent
from ...config.toml import merged
from ...events import Image
from ...patterns import regex
from . import ollama
from .reasoning_passback import ReasoningPassback
from .window import Product

_THINKING_TOKENS: Final = 2_048

_Fields: TypeAlias = dict[str, Any]
_NAMES_A_WISH: Final = regex(r"max_tokens|in the completion|output tokens|temperature|grammar")


class Dialect(Struct):
    """What is known of the fields that a server takes. Off the machine, that starts as nothing."""

    product: Product | None = None
    takes_wishes: bool = False
    num_ctx: int | None = None
    """The window to ask Ollama for. With one, the request goes to its own API."""
    length_field: str = "max_tokens"
    takes_template_kwargs: bool = True

    def mend(self, complaint: str) -> None:
        """Stop sending a field that a refusal names."""
        if "max_completion_tokens" in complaint and "unsupported" in complaint:
            self.length_field = "max_completion_tokens"
        elif "chat_template_kwargs" in complaint:
            self.takes_template_kwargs = False
        elif _NAMES_A_WISH.search(complaint):
            self.takes_wishes = False


def encode(
    request: ModelRequest,
    agent: OpenAIAgent,
    dialect: Dialect | None = None,
    passback: ReasoningPassback | None = None,
) -> bytes:
    """The JSON body of a chat request, in the dialect of the agent's server."""
    dialect = dialect or Dialect()
    wish = request if dialect.takes_wishes else ModelRequest(())
    messages = (passback or ReasoningPassback()).attach(request.messages)
    if dialect.num_ctx:
        extras = ollama.extra_fields(agent.extra_body)
        fields = reduce(merged, extras, _for_ollama(agent, wish, dialect))
        messages = ollama.messages(messages)
        if request.images:
            messages[request.images_at]["images"] = [image.data for image in request.images]
    else:
        if request.images:
            text = {"type": "text", "text": messages[request.images_at]["content"]}
            messages[request.images_at]["content"] = [text, *map(_image_part, request.images)]
        fields = merged(_for_openai(agent, wish, dialect), agent.extra_body)
    # The messages come last, so that each body starts with the one before it.
    content = {"tools": request.tools or None, "messages": messages}
    return msgspec.json.encode(_given({"model": agent.model, "stream": True} | fields | content))


def _image_part(image: Image) -> _Fields:
    url = f"data:{image.media_type};base64,{b64encode(image.data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _for_openai(agent: OpenAIAgent, wish: ModelRequest, dialect: Dialect) -> _Fields:
    is_llama = dialect.product == "llama.cpp"
    reply_tokens = agent.reply_tokens or wish.reply_tokens
    if dialect.product == "LM Studio" and wish.reply_tokens and not agent.reply_tokens:
        # Thinking counts against the cap, and has no switch, so it could leave no answer.
        reply_tokens = wish.reply_tokens + _THINKING_TOKENS
    thinking = _first(agent.thinking, wish.thinking if is_llama else None)
    fields: _Fields = {
        "stream_options": {"include_usage": True},
        "temperature": _first(agent.temperature, wish.temperature),
        "top_p": agent.top_p,
        dialect.length_field: reply_tokens,
    }
    if thinking is not None:
        if dialect.takes_template_kwargs and dialect.product != "Ollama":
            fields["chat_template_kwargs"] = {"enable_thinking": thinking}
        else:
            fields["reasoning_effort"] = "medium" if thinking else "none"
    if is_llama and thinking is not False:
        # Half of a short reply is kept for the answer.
        half = reply_tokens // 2 if reply_tokens else _THINKING_TOKENS
        fields["thinking_budget_tokens"] = min(half, _THINKING_TOKENS)
    if is_llama:  # A reply that is ended early has no usage but this.
        fields["timings_per_token"] = fields["return_progress"] = True
    if is_llama and not wish.tools:  # It makes a grammar of its own for tools.
        fields["grammar"] = wish.grammar
    return fields


def _for_ollama(agent: OpenAIAgent, wish: ModelRequest, dialect: Dialect) -> _Fields:
    options = {
        "num_ctx": dialect.num_ctx,
        "temperature": _first(agent.temperature, wish.temperature),
        "top_p": agent.top_p,
        "num_predict": agent.reply_tokens or wish.reply_tokens,
    }
    # A model that can think does so unasked, and asking one that cannot is an error.
    think = _first(agent.thinking, False if wish.thinking is False else None)
    return {"options": _given(options), "think": think, "truncate": False}


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _given(fields: _Fields) -> _Fields:
    return {key: value for key, value in fields.items() if value is not None}
