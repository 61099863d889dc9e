"""Telling when a model wrote "the rest is unchanged" in the place of the rest.

Wording alone proves nothing, as real comments say such things too. A placeholder is a new remark
that trails off or speaks of what is left out, and that stands where code has gone missing.
"""

import re
from difflib import SequenceMatcher
from typing import Final

from ..patterns import regex

_DOTS: Final = r"(?:\.{3,}|\. \. \.|[…⋯⋮]+)"
_COMMENT: Final = (
    r"""(?:\#(?![a-z]+\ *[<"(])|//|\{?/\*|<!--|<%[-#]|\(\*|\{[-#]|--\ |;|%|\"{3}|'{3})"""
)
_ASIDE: Final = rf"(?!\.{{3}}\w+\W*$)(?:{_DOTS}\ ?)?(?:[\w'-]+(?:\ [\w'-]+)*\ ?{_DOTS}?)?"
"""Mere words, as they might stand in brackets. `[...items]` is JavaScript."""
_REMARK: Final = regex(
    rf"""(?:pass\ *|.*(?:[:{{]|{_DOTS})\ *)?{_COMMENT}.*  # a comment, alone or as a whole body
      | (?:[!*'"]|rem|::)\ .*                     # the rarer signs of a comment
      | [_*]*[(\[<]{_ASIDE}[)\]>][_*]*
      | {_DOTS}(?:[,;]|\ .*)?
      | (?:the\ )?(?:rest|remainder)\ of\ .*\b(?:unchanged|same|omitted|as\ before)\b.*
    """,
    re.VERBOSE | re.IGNORECASE,
)
_TRAILS_OFF: Final = regex(rf"^(?:pass)?\W*{_DOTS}|{_DOTS}\W*$")
_THINGS: Final = (
    r"(?:file|code|contents?|class(?:es)?|functions?|methods?|module|implementations?|logic|body"
    r"|lines|imports|tests|cases|fields|entries|items|rules|styles|routes|sections?|document|text"
    r"|config\w*|settings|definitions|helpers|handlers|components?|script)"
)
_LEAVES_OUT: Final = regex(
    rf"""\b(?:
        un(?:changed|modified|touched|altered) | omitted | elided | snip(?:ped)? | brevity
      | truncated\W*$ | etc\W*$ | and\ so\ on | no\ (?:\w+\ )?changes? | not\ (?:changed|shown)
      | (?:stays?|remains?|is|are)\ (?:the\ same|intact) | same\ as | everything\ else
      | as\ (?:before|above|is|it\ (?:is|was)|they\ (?:are|were)|in\ the\ original)
      | (?:rest|remainder)\ of\ (?:\w+\ ){{0,3}}{_THINGS} | the\ rest
      | (?:existing|remaining|other|previous|original|more)\ (?:\w+\ ){{0,2}}{_THINGS}
      | {_THINGS}\ (?:go(?:es)?\ here|here|continues?|follows?)
      | unverändert | inchangée?s? | sin\ cambios | inalterad[oa]s? | без\ изменений
    )\b | 不变 | 省略 | 変更なし
    """,
    re.VERBOSE | re.IGNORECASE,
)
_MAX_WIDTH: Final = 200


def find_placeholder(old: str, new: str) -> str | None:
    """The line of `new` that only stands for a part of `old`, if there is one."""
    before, after = _lines(old), _lines(new)
    if not any(map(_signs, set(after) - set(before))):
        return None
    for _, i, j, m, n in SequenceMatcher(None, before, after).get_opcodes():
        lost, added = _code(before[i:j]), _code(after[m:n])
        for line in after[m:n]:
            signs = 0 if line in before[i:j] else _signs(line)
            if (signs == 2 and lost) or (signs == 1 and lost > added):
                return line
    return None


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line]


def _is_remark(line: str) -> bool:
    return len(line) <= _MAX_WIDTH and _REMARK.fullmatch(line) is not None


def _code(lines: list[str]) -> int:
    return sum(not _is_remark(line) for line in lines)


def _signs(line: str) -> int:
    """How many of the two marks of a placeholder a line has."""
    return _is_remark(line) and sum(bool(sign.search(line)) for sign in (_TRAILS_OFF, _LEAVES_OUT))
