"""OpenAI's chat completions, with the fields that local servers add to it."""

from typing import Final

from ....config.toml import merged
from .base import Asking, Fields, ModelProtocol, data_url, first

_THINKING_TOKENS: Final = 2_048


def _body(asking: Asking) -> Fields:
    request, messages = asking.request, asking.messages
    if request.images:
        text = {"type": "text", "text": messages[request.images_at]["content"]}
        images = ({"type": "image_url", "image_url": {"url": data_url(i)}} for i in request.images)
        messages[request.images_at]["content"] = [text, *images]
    fields = merged(_settings(asking), asking.agent.extra_body)
    return fields | {"tools": request.tools or None, "messages": messages}


def _settings(asking: Asking) -> Fields:
    agent, wish, dialect = asking.agent, asking.wish, asking.dialect
    is_llama, reply_tokens = dialect.product == "llama.cpp", asking.reply_tokens
    if dialect.product == "LM Studio" and wish.reply_tokens and not agent.reply_tokens:
        # Thinking counts against the cap, and has no switch, so it could leave no answer.
        reply_tokens = wish.reply_tokens + _THINKING_TOKENS
    thinking = first(agent.thinking, wish.thinking if is_llama else None)
    fields: Fields = {
        "stream_options": {"include_usage": True},
        "temperature": asking.temperature,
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


COMPLETIONS: Final = ModelProtocol("/chat/completions", _body)
