"""A request of the loop's, as the body that a server takes.

The agent's settings are always sent. The loop's wishes go only to a local server, and only in
fields that it is known to bear, so a request off the machine is the same whatever the loop wishes.
"""

from typing import Any, Final, cast

import msgspec
from msgspec import Struct

from ...agent.messages import Request
from ...config.settings import OpenAIAgent
from .capacity import Product

THINKING_TOKENS: Final = 2_048


class Dialect(Struct):
    """What is known of the fields that a server takes. Off the machine, that starts as nothing."""

    product: Product | None = None
    takes_wishes: bool = False


def encode(request: Request, agent: OpenAIAgent, dialect: Dialect | None = None) -> bytes:
    dialect = dialect or Dialect()
    wish = request if dialect.takes_wishes else Request(())
    is_llama = dialect.product == "llama.cpp"
    reply_tokens = agent.reply_tokens or wish.reply_tokens
    thinking = _first(agent.thinking, wish.thinking if is_llama else None)
    fields: dict[str, Any] = {
        "model": agent.model,
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": _first(agent.temperature, wish.temperature),
        "top_p": agent.top_p,
        "max_tokens": reply_tokens,
    }
    if thinking is not None:
        fields["chat_template_kwargs"] = {"enable_thinking": thinking}
    if is_llama and thinking is not False:
        # Half of a short reply is kept for the answer.
        half = reply_tokens // 2 if reply_tokens else THINKING_TOKENS
        fields["thinking_budget_tokens"] = min(half, THINKING_TOKENS)
    if is_llama and not request.tools:  # It makes a grammar of its own for tools.
        fields["grammar"] = wish.grammar
    # The messages come last, so that each body starts with the one before it.
    content = {"tools": request.tools or None, "messages": request.messages}
    return msgspec.json.encode(_given(_merged(fields, agent.extra_body) | content))


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _merged(ours: Any, theirs: Any) -> Any:
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return theirs
    ours, theirs = cast("tuple[dict[str, Any], dict[str, Any]]", (ours, theirs))
    return ours | {key: _merged(ours.get(key), value) for key, value in theirs.items()}
