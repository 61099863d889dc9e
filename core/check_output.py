"""The part of a failing check's output that is about the failure.

A local model reads some twenty tokens a second, and a test runner spends most of its words on
progress, warnings and frames that repeat.
"""

import re
from typing import Final

from ..patterns import regex
from .text import clip

_WIDTH: Final = 200
_ASIDES: Final = regex(
    r"^=+ (?:warnings summary|slowest .*|tests coverage) =+\n(?:(?!=).*\n)*"
    r"|^=+ test session starts =+\n(?:(?![=_!]).*\n)*",
    re.MULTILINE,
)
_NOISE: Final = regex(
    r"""[\sE]*[\^~|?+_ -]*                       # blank, or marks under a line
      | (\S+\ )?[.FEsxX]+\s*(\[\s*\d+%\])?       # a row of progress
      | \s*(ok|PASS(ED)?|--- PASS:|=== RUN|[✓✔√])\s.* | .*\s(PASSED\s.*|\.\.\.\ ok)
      | (={3,}|!{3,})\s.*\s(={3,}|!{3,})
      | \d+\ failed.*\ in\ [\d.]+s.*
      | .*\(node:internal/.* | \s*at\ node:.*""",
    re.VERBOSE,
)
_RULED: Final = regex(r"^_{3,} (.*) _{3,}$")


def gist(output: str, limit: int) -> str:
    """Each telling line once, in about `limit` bytes."""
    lines = (line[:_WIDTH].rstrip() for line in _ASIDES.sub("", output).splitlines())
    telling = (_RULED.sub(r"\1", line) for line in lines if not _NOISE.fullmatch(line))
    return clip("\n".join(dict.fromkeys(telling)) or output.strip(), limit)
