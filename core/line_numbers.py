"""The numbers before the lines of a read. Few files hold an arrow there, so they come off again."""

from typing import Final

from ..patterns import regex

_NUMBER: Final = regex(r"(?m)^ *[0-9]+→")


def numbered(number: int, line: str) -> str:
    return f"{number}→{line}"


def has_numbers(text: str) -> bool:
    return _NUMBER.search(text) is not None


def is_all_numbered(text: str) -> bool:
    """Whether a text has several lines, and each starts with a number as in a read."""
    lines = text.removesuffix("\n").split("\n")
    return len(lines) > 1 and all(map(_NUMBER.match, lines))


def without_numbers(text: str) -> str:
    return _NUMBER.sub("", text)
