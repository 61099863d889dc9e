"""What a server says of reading a prompt: how far it is, and how much was cached. No I/O."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from ...agent.parsing.reply import TokenUsage


class PromptProgress(Struct, frozen=True):
    """llama.cpp's count of a prompt's tokens. Those `processed` include those in the `cache`."""

    total: int
    cache: int
    processed: int

    def text(self, agent: str) -> str:
        done, new = max(0, self.processed - self.cache), self.total - self.cache
        return f"{agent} has read {done:,} of {new:,} new tokens"


class _ProgressChunk(Struct):
    prompt_progress: PromptProgress | None = None


def progress_in(data: str) -> PromptProgress | None:
    if '"prompt_progress"' in data:
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(data, type=_ProgressChunk).prompt_progress
    return None


def cached_tokens(usage: TokenUsage, progress: PromptProgress | None) -> int | None:
    """How many of the counted tokens were cached. None if unknown, or if the count omits them."""
    details = usage.prompt_tokens_details
    cached = progress.cache if progress else details.cached_tokens if details else None
    return cached if cached is not None and 0 <= cached <= (usage.prompt_tokens or 0) else None
