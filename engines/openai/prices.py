"""What a request cost: by the server's word, the agent's `prices`, or a list of vendors' prices.

The list comes with the genai-prices package. It is slow to load, and is never updated from here.
"""

from contextlib import suppress
from typing import Final

from anyio.to_thread import run_sync

from ...agent.parsing.reply import TokenUsage
from ...config.agents import OpenAIAgent, Prices

_VENDORS: Final = {"messages": "anthropic", "responses": "openai"}
"""Whose prices apply at an unlisted address, such as a gateway's, to a model of that vendor."""


async def cost_of(agent: OpenAIAgent, usage: TokenUsage, *, off_machine: bool) -> float | None:
    """A request's cost in US dollars, or None if that is not known."""
    if usage.cost_usd is not None:
        return usage.cost_usd
    read, written, (cached, stored) = usage.read, usage.completion_tokens, usage.cache
    if not read or written is None or min(written, cached, stored, read - cached - stored) < 0:
        return None
    if agent.prices:
        return _at(agent.prices, read, written, cached, stored)
    if not off_machine or (agent.on_loopback and agent.protocol not in _VENDORS):
        return None
    return await run_sync(_as_listed, agent, read, written, cached, stored)


async def has_price(agent: OpenAIAgent) -> bool:
    """Whether the tokens of an agent off the machine are known to cost something."""
    return bool(await cost_of(agent, TokenUsage(1, 1), off_machine=True))


def _at(prices: Prices, read: int, written: int, cached: int, stored: int) -> float:
    cache = ((cached, prices.cache_read), (stored, prices.cache_write))
    of_cache = sum(tokens * (prices.input if price is None else price) for tokens, price in cache)
    return ((read - cached - stored) * prices.input + of_cache + written * prices.output) / 1e6


def _as_listed(
    agent: OpenAIAgent, read: int, written: int, cached: int, stored: int
) -> float | None:
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=read,
        output_tokens=written,
        cache_read_tokens=cached,
        cache_write_tokens=stored,
    )
    listed = None
    with suppress(LookupError, ValueError):
        listed = calc_price(usage, agent.model, provider_api_url=agent.url)
    if listed is None and (vendor := _VENDORS.get(agent.protocol)):
        with suppress(LookupError, ValueError):
            listed = calc_price(usage, agent.model, provider_id=vendor)
    # A model that is listed with no prices comes to 0, like one that is free.
    return float(listed.total_price) if listed and listed.total_price else None
