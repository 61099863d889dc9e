"""Characters that a model cannot tell apart, or does not copy faithfully."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Final

BLANKS: Final = (
    " \xa0\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u3000"
)

_GROUPS: Final[tuple[Sequence[str], ...]] = (
    BLANKS,
    "'\u2018\u2019\u201a\u201b\u2032\u02bc",
    '"\u201c\u201d\u201e\u201f\u2033',
    "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
    ("...", "\u2026"),
)
_GROUP_OF: Final = {member: group for group in _GROUPS for member in group}
_UNREADABLE: Final = re.compile("[\ufffd\udc80-\udcff]++")
"""Bytes that are not UTF-8, or what a model is shown for them."""
_PIECE: Final = re.compile(rf"{_UNREADABLE.pattern}|\.\.\.|(?s:.)")
_WORD: Final = re.compile(rf"(?:[^\W\u02bc]|[\u0300-\u036f\u3099\u309a])+|{_PIECE.pattern}")
_MAX_WORDS_COMPARED_IN_FULL: Final = 2_000


def pattern_for(text: str) -> str:
    """A regular expression for all that looks like `text`."""
    return "".join(map(_alternatives, _PIECE.findall(unicodedata.normalize("NFC", text))))


def respelled(new: str, old: str, actual: str) -> str:
    """Spell what `new` keeps of `old` as the file does, where `old` stood for `actual`."""
    if old == actual or (old + actual).isascii():
        return new
    words, written, real = (_WORD.findall(text) for text in (new, old, actual))
    spelling = {at: real[to] for at, to in _aligned([*map(_plain, written)], [*map(_plain, real)])}
    for at, to in _aligned(written, words):
        words[to] = spelling.get(at, words[to])
    return "".join(words)


def _alternatives(piece: str) -> str:
    if _UNREADABLE.match(piece):
        return _UNREADABLE.pattern
    forms = _GROUP_OF.get(piece) or {piece, unicodedata.normalize("NFD", piece)}
    return f"(?:{'|'.join(map(re.escape, forms))})"


def _plain(word: str) -> str:
    if word in _GROUP_OF:
        return _GROUP_OF[word][0]
    return "\ufffd" if _UNREADABLE.match(word) else unicodedata.normalize("NFC", word)


def _aligned(a: list[str], b: list[str]) -> Iterator[tuple[int, int]]:
    """The places in each list of the words that they share."""
    matcher = SequenceMatcher(None, a, b, autojunk=len(b) > _MAX_WORDS_COMPARED_IN_FULL)
    for i, j, size in matcher.get_matching_blocks():
        yield from zip(range(i, i + size), range(j, j + size), strict=True)
