"""Telling from a server's count of tokens that it cut the prompt without saying so. No I/O.

A low count is not enough, since some servers count only what was not in their cache. But no cache
holds the newest message, and what a cache leaves over has no reason to be the size of a window.
"""

import math
from collections.abc import Sequence
from typing import Final

from .messages import Message

_SMALLEST_WINDOW: Final = 500
_MOST_CHARS_PER_TOKEN: Final = 7


def was_cut(messages: Sequence[Message], read: int) -> bool:
    if not _SMALLEST_WINDOW <= read < sum(map(_fewest_tokens, messages)):
        return False
    is_window_sized = math.isclose(read, 2 ** round(math.log2(read)), rel_tol=0.01)
    return is_window_sized or read < _fewest_tokens(messages[-1])


def _fewest_tokens(message: Message) -> int:
    return len(" ".join(message.text.split())) // _MOST_CHARS_PER_TOKEN
