"""The lines that are one small slip away from a given one, in most languages. No I/O.

A small model often points at the wrong line, and then rewrites too much of it. Held to these, it
can only turn an operator, a number or a truth value, or mend an off-by-one.
"""

import re
from collections.abc import Iterator
from typing import Final

from ..patterns import regex

_PAIRS: Final = (
    *(("<", "<="), (">", ">="), ("<", ">"), ("<=", ">="), ("==", "!="), ("===", "!==")),
    *(("is", "is not"), ("in", "not in"), ("and", "or"), ("&&", "||"), ("&", "|")),
    *(("+", "-"), ("+=", "-="), ("*", "/"), ("True", "False"), ("true", "false")),
    *(("min", "max"), ("any", "all"), ("break", "continue")),
)
_TOKEN: Final = regex(
    r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?:\#|\s//\s\D).*)"""  # Never changed.
    r"|is not\b|not in\b|[\w.]*\d\.\d+|\w+|(?<= )[-+*/<>=!&|]+(?= )"
)
_DROPPED: Final = regex(r"(?<!is )\bnot (?!in\b)|!(?=[\w(])| [-+] 1\b(?!\.)|(?<![\w.])1 \+ ")
_COUNTED: Final = regex(r"(\w+) (?:[-+<>]=?|//?|in range)[ (]| (?:[-+<>]=?|//?) (\w+)")


def variants(line: str, context: str) -> list[str]:
    """`context` is the code around it, which shows the names that stand for numbers."""
    numbers = {a or b for a, b in _COUNTED.findall(context)}
    return [*dict.fromkeys(_variants(line, numbers))]


def _variants(line: str, numbers: set[str]) -> Iterator[str]:
    for found in _TOKEN.finditer(line):
        token, head, tail = found[0], line[: found.start()], line[found.end() :]
        others = [b if token == a else a for a, b in _PAIRS if token in (a, b)]
        if token == "in" and re.search(r"\bfor\b", head):
            others = []
        elif token.isdecimal():
            others = [str(int(token) - 1), str(int(token) + 1)]
        elif token in numbers and head.rstrip().endswith(tuple("([,:")) and tail[:1] in ")],:":
            others = [f"{token} + 1", f"{token} - 1"]
        elif token in ("if", "elif", "while") and line.endswith(":") and not head:
            others = [] if re.search(r"[<>=]|\b(not|is|in)\b", tail) else [f"{token} not"]
        yield from (head + other + tail for other in others)
    yield from (line[: found.start()] + line[found.end() :] for found in _DROPPED.finditer(line))
