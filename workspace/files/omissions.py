"""Telling when a change leaves out text that its author probably meant to keep. No I/O.

A model often writes only the part of a file that it changed, perhaps with a comment in the place of
the rest. That comment can say anything in any language, so its words are never read. What counts is
how much is gone, and whether a comment stands where it was.
"""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Final

from ...patterns import regex
from .outline import functions

_DOTS: Final = r"(?:\.{3,}|\. \. \.|[…⋯⋮]+)"
_AFTER_HASH_IN_CODE: Final = r"[!\[]|(?:include|define|undef|pragma|ifn?def|if|else|endif)\b|.*\{$"
_COMMENT_SIGN: Final = (
    rf"(?:#(?!{_AFTER_HASH_IN_CODE})|(?<!:)//"
    r"""|\{?/\*|<!--|<%[-#]|\(\*|\{[-#]|-- |;|%|"{3}(?=.)|'{3}(?=.))"""
)
_WORDS: Final = rf"(?=.*[^!-~])(?:{_DOTS} ?)?[\w' ,-]+{_DOTS}?"
_IN_BRACKETS: Final = rf"[_*]*[(\[<\uff08【](?:{_DOTS}|{_WORDS})[)\]>\uff09】][_*]*"
"""Mere words. `[section]` and `[...items]` are code."""
_COMMENT: Final = regex(
    rf"(?:pass *|.*(?:[:{{]|{_DOTS}) *)?{_COMMENT_SIGN}.*"  # Alone, or as a whole body.
    r"|(?:[!']|REM|::) .*"
)
_ASIDE: Final = regex(rf"<!--.*|{_IN_BRACKETS}|{_DOTS}(?:[,;]| .*)?")
_IS_PROSE: Final = regex(r"(?i)\.(?:md|mdx|markdown|rst|adoc)$")
"""In these files the signs of a comment make headings and lists."""
_TRAILS_OFF: Final = regex(rf"^(?:pass)?\W*{_DOTS}|{_DOTS}\W*$")
_MAX_REMARK_WIDTH: Final = 200
_MIN_LINES_STOOD_FOR: Final = 3

# Below all of these, a shorter text is an ordinary rewrite.
_MANY_LINES: Final = 20
_MANY_CHARS: Final = 1_000
_MANY_FUNCTIONS: Final = 5


def drops_most(name: str, old: str, new: str) -> bool:
    """Whether less than half is left of a file that is not small."""
    before, after = ([line for line in _lines(text) if line] for text in (old, new))
    size, left = sum(map(len, before)), sum(map(len, after))
    lost_lines = len(before) - len(after)
    if 2 * left < size and (lost_lines >= _MANY_LINES or size - left >= _MANY_CHARS):
        return True
    if lost_lines < _MANY_FUNCTIONS:
        return False
    defined, kept = len(functions(name, old)), len(functions(name, new))
    return 2 * kept < defined and defined - kept >= _MANY_FUNCTIONS


def find_placeholder(name: str, old: str, new: str) -> str | None:
    """The first new remark that stands where code has gone missing, if there is one."""
    gaps = list(_gaps(name, _lines(old), _lines(new)))
    if sum(missing for _, missing in gaps) >= _MIN_LINES_STOOD_FOR:
        return gaps[0][0]
    return next((remark for remark, _ in gaps if _TRAILS_OFF.search(remark)), None)


def _gaps(name: str, before: list[str], after: list[str]) -> Iterator[tuple[str, int]]:
    """Each remark that has taken the place of code, with the number of lines that are missing."""
    remarks = {line for line in set(after) if _is_remark(name, line)}
    fresh = remarks.difference(before)
    if not fresh:
        return
    # Blank lines would match each other, and part a remark from the code that it replaced.
    old, new = list(filter(None, before)), list(filter(None, after))
    detached = {line for line, following in pairwise(after) if not following}
    for _, i, j, m, n in SequenceMatcher(None, old, new).get_opcodes():
        commented_out = {_bare(line) for line in new[m:n] if line in fresh}
        lost = sum(not (_is_remark(name, x) or _bare(x) in commented_out) for x in old[i:j])
        added = sum(line not in remarks for line in new[m:n])
        for line in (line for line in new[m:n] if line in fresh):
            heads_no_code = line in detached or line == new[n - 1]
            if lost > added and (_TRAILS_OFF.search(line) or (heads_no_code and lost > 2 * added)):
                yield line, lost - added
                break


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines()]


def _is_remark(name: str, line: str) -> bool:
    forms = (_ASIDE,) if _IS_PROSE.search(name) else (_ASIDE, _COMMENT)
    return len(line) <= _MAX_REMARK_WIDTH and any(form.fullmatch(line) for form in forms)


def _bare(line: str) -> str:
    """A line without the signs that would comment it out."""
    return line.strip("#/*<!->;% \t")
