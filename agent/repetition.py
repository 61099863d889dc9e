"""Noticing that a model is caught in a loop. No I/O.

Only an exact repeat counts, since the rows of a table and the lines of a file differ somewhere.
Data can honestly repeat for a while, so it gets far more room than a sentence does.
"""

from collections.abc import Callable, Iterator
from typing import Final

from msgspec import Struct

from ..patterns import regex

_STEP: Final = 500
"""The text is looked at after every so many characters, however it was cut on the way."""
_SPANS: Final = (2_000, 4_000, 8_000, 16_000, 32_000)
_DATA_SPAN: Final = 16_000
_MIN_REPEATS: Final = 4
_SENTENCE: Final = regex(r"[^\W\d] [^\W\d]{1,30}[.!?:,]\s|。")


class LoopDetector(Struct):
    period: int = 0
    """The length of the part that repeats, once one does."""
    _recent: str = ""
    _fresh: str = ""

    def watch(self, text: str, is_data: Callable[[], bool]) -> Iterator[str]:
        """Pass the text on in pieces, until a loop is found. `is_data` is asked between them."""
        at = 0
        while at < len(text) and not self.period:
            piece = text[at : at + _STEP - len(self._fresh)]
            yield piece
            at += len(piece)
            self._fresh += piece
            if len(self._fresh) == _STEP:
                self._recent, self._fresh = (self._recent + self._fresh)[-_SPANS[-1] :], ""
                self.period = _period(self._recent, is_data=is_data())

    def once(self, text: str) -> str:
        """The text, with the repeats that end it left out."""
        period, end = self.period, len(text)
        while period and end > period and text[end - 1] == text[end - 1 - period]:
            end -= 1
        return text[:end] if len(text) - end >= period else text


def _period(text: str, *, is_data: bool) -> int:
    for span in (span for span in _SPANS if span <= len(text)):
        tail = text[-span:]
        period = tail.find(tail[: span // 2], 1)
        repeats = 0 < period <= span // _MIN_REPEATS and tail.endswith(tail[:-period])
        if repeats and (span >= _DATA_SPAN or (not is_data and _is_speech(tail[: 2 * period]))):
            return period
    return 0


def _is_speech(text: str) -> bool:
    return "|" not in text and bool(_SENTENCE.search(text))
