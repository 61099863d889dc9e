"""Finding the text that a model wants to replace, although it did not copy it exactly.

It forgives line ends, spacing and look-alike characters, changes only what it matched, and never
guesses between two places.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher, get_close_matches
from typing import Final

from ...core.line_numbers import has_numbers, is_all_numbered, without_numbers
from ...events import SaysoError
from ...patterns import regex
from ...textfile import LINE_END

# In Shift-JIS and its kin, the second byte of a character can pass for ASCII.
_NOT_MID_CHARACTER: Final = "(?<![\udc80-\udcff](?=[@-~]))"
_SURROGATE: Final = regex("[\ud800-\udfff]")
_MAX_SCANNED_LINES: Final = 20_000
_MAX_QUOTED_LINES: Final = 30
_WIDTH: Final = 200

_BLANKS: Final = " \xa0\u202f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_BLANK: Final = f"[\t{_BLANKS}]"

_GROUPS: Final[tuple[Sequence[str], ...]] = (
    _BLANKS,
    "'\u2018\u2019\u201a\u201b\u2032\u02bc",
    '"\u201c\u201d\u201e\u201f\u2033',
    "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
    ("...", "\u2026"),
)
"""Characters that a model cannot tell apart, or does not copy faithfully."""
_GROUP_OF: Final = {member: group for group in _GROUPS for member in group}
_UNREADABLE: Final = regex("[\ufffd\udc80-\udcff]++")
"""Bytes that are not UTF-8, or what a model is shown for them."""
_PIECE: Final = regex(rf"{_UNREADABLE.pattern}|\.\.\.|(?s:.)")
_WORD: Final = regex(rf"(?:[^\W\u02bc]|[\u0300-\u036f\u3099\u309a])+|{_PIECE.pattern}")
_MAX_WORDS_COMPARED_IN_FULL: Final = 2_000


def substitute(text: str, old: str, new: str, *, everywhere: bool = False) -> str:
    """`text` with `new` for `old`, which must occur once, or with `everywhere` at least once."""
    if has_numbers(old) and not occurs(text, old) and without_numbers(old):
        old, new = without_numbers(old), without_numbers(new)
    elif is_all_numbered(new) and not has_numbers(text):
        new = without_numbers(new)
    for source, is_respaced in _patterns(old):
        pattern = re.compile(_NOT_MID_CHARACTER + source)
        if first := pattern.search(text):
            if not everywhere and pattern.search(text, first.start() + 1):
                raise SaysoError(
                    "`old` is in the file more than once. "
                    "Include more of the lines around it, or set replace_all."
                )
            return pattern.sub(_replacer(text, old, new, is_respaced), text)
    raise SaysoError(f"`old` is not in the file. {_nearest(text, old)}")


def occurs(text: str, old: str) -> bool:
    """Whether `substitute` would find `old`, once or more."""
    return any(re.search(_NOT_MID_CHARACTER + source, text) for source, _ in _patterns(old))


def _patterns(old: str) -> Iterator[tuple[str, bool]]:
    """Patterns that match `old`, strictest first, each with whether it forgives spacing."""
    for spell in (re.escape, _pattern_for):
        yield LINE_END.pattern.join(map(spell, LINE_END.split(old))), False
    if old.strip():
        lines = (f"{_BLANK}++".join(map(_pattern_for, line.split())) for line in _lines(old))
        body = LINE_END.pattern.join(f"{_BLANK}*+{line}{_BLANK}*+" for line in lines)
        yield rf"(?<![^\r\n]){body}(?![^\r\n])(?P<end>{LINE_END.pattern})?", True


def _replacer(text: str, old: str, new: str, is_respaced: bool) -> Callable[[re.Match[str]], str]:
    def replacement(found: re.Match[str]) -> str:
        nearby = LINE_END.search(text, found.start()) or LINE_END.search(text)
        line_end = nearby[0] if nearby else "\n"
        meant = _respelled(new, old, found[0])
        if not is_respaced:
            return line_end.join(LINE_END.split(meant))
        if not new.strip():
            return ""
        lines = _reindented(_lines(meant), _lines(_respelled(old, old, found[0])), _lines(found[0]))
        return line_end.join(lines) + (found["end"] or "")

    return replacement


def _lines(text: str) -> list[str]:
    """The lines of a text, less the blank ones at either end."""
    lines = LINE_END.split(text)
    filled = [number for number, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1]


def _reindented(new: list[str], old: list[str], actual: list[str]) -> list[str]:
    """Indent `new` as the file does, going by how `old` differed from it."""
    pairs = {(_indent(a), _indent(b)) for a, b in zip(old, actual, strict=True) if a.strip()}
    known = dict(pairs)
    written, real = min(pairs)
    is_shifted = all(a.removeprefix(written) == b.removeprefix(real) for a, b in pairs)

    def mend(line: str) -> str:
        indent = _indent(line)
        if len(known) == len(pairs) and indent in known:
            return known[indent] + line.lstrip()
        if is_shifted and indent.startswith(written):
            mended = real + line.removeprefix(written)
            if len(set(_indent(mended))) == 1:  # Tabs and spaces do not mix.
                return mended
        raise SaysoError(f"`old` is indented unlike the file, which has:\n{_quote(actual)}")

    return [mend(line) if line.strip() else "" for line in new]


def _indent(line: str) -> str:
    return line.removesuffix(line.lstrip())


def _nearest(text: str, old: str) -> str:
    lines = LINE_END.split(text, _MAX_SCANNED_LINES)
    wanted = [line.strip()[:_WIDTH] for line in LINE_END.split(old.strip())]
    words = [line.strip()[:_WIDTH] for line in lines]
    longest = max(wanted, key=len)
    if not longest or not (close := get_close_matches(longest, set(words), n=1)):
        return "Read the file, and copy the text exactly."
    first = max(0, words.index(close[0]) - wanted.index(longest))
    return f"The nearest is at line {first + 1}:\n{_quote(lines[first : first + len(wanted)])}"


def _quote(lines: list[str]) -> str:
    return _SURROGATE.sub("\ufffd", "\n".join(line[:_WIDTH] for line in lines[:_MAX_QUOTED_LINES]))


def _pattern_for(text: str) -> str:
    """A regular expression for all that looks like `text`."""
    return "".join(map(_alternatives, _PIECE.findall(unicodedata.normalize("NFC", text))))


def _respelled(new: str, old: str, actual: str) -> str:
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
