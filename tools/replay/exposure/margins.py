"""What a line that was sent may have been in its file, before a tool numbered, cut or masked it."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Final, Literal, NamedTuple, TypeAlias

from ....patterns import regex
from ....privacy.redactor import MARK
from ....privacy.scanner import STAND_IN
from ....textfile import plain
from .files import unquoted

Fit: TypeAlias = Literal["whole", "part", "changed"]

_MIN_PART: Final = 20
_MAX_MARGIN: Final = 300
_NOISE: Final = regex(r"[\0\ufeff]|\x1b\[[\d;]*[mK]")
"""The NULs of UTF-16 that was printed as it is, BOMs and colours."""
_AFTER_PATH: Final = regex(r"[:-]")
_GREP_NUMBER: Final = regex(r"(\d{1,9})[:-]")
_NUMBER: Final = regex(
    r"[>*]?\s*+L?(\d{1,9})(?: *+[|│]|[-:→\s]|$)"  # A read, `cat -n`, `grep -n`, a compiler.
    r"|[^\s:]+:(\d{1,9}):"  # `grep -n` of a file that has another name now.
    r"|\^?[0-9a-f]{7,40} [^()]*\(.{0,100}? (\d{1,9})\)"  # `git blame`.
    r"|@@ \S+ \+(\d{1,9})\S* @@"  # The heading of a hunk.
)
_SIGNS: Final = ("+", "-", "<", ">", "!", "|", "E ")
_FIELD_END: Final = regex(r"[\s:|│]+")
_MAX_FIELDS: Final = 3
_CODE_SPAN: Final = regex(r"`([^`]{20,})`")
_HOLE: Final = regex(
    rf"{STAND_IN.decode()}|\{MARK}[^\]]{{0,80}}\]|…[^…]{{0,40}}…"
    r"|(?:\.\.\. ?|… ?)?[\[(][^\[\]()]{0,60}(?:…|\.\.\.|truncated|\bcut\b)[^\[\]()]{0,60}[\])]"
    r"|(?:\.\.\.|…)$"
)
"""What stands for a secret, or for the rest of a long line."""


class LineReading(NamedTuple):
    """A line with one kind of margin taken off, and what that margin said."""

    text: str
    number: int | None = None
    paths: tuple[str, ...] = ()


def lines_in(text: str) -> list[str]:
    return [line.strip() for line in plain(_NOISE.sub("", text)).removesuffix("\n").split("\n")]


def readings_of(line: str, files_called: Callable[[str], tuple[str, ...]]) -> list[LineReading]:
    """Each way to read a line, the first as it is. Only a file can tell which is right."""
    found = [LineReading(line)]
    for mark in _AFTER_PATH.finditer(line, 0, _MAX_MARGIN):
        if paths := files_called(line[: mark.start()]):
            if number := _GREP_NUMBER.match(line, mark.end()):
                found.append(LineReading(line[number.end() :].lstrip(), int(number[1]), paths))
            found.append(LineReading(line[mark.end() :].lstrip(), None, paths))
            break
    else:
        if margin := _NUMBER.match(line):
            found.append(
                LineReading(line[margin.end() :].lstrip(), int(margin[margin.lastindex or 0]))
            )
    for text, number, paths in found[:2]:
        if f"{text} ".startswith(_SIGNS):
            found.append(LineReading(text[1:].lstrip()))
        elif (code := unquoted(text)) is not text:
            found.append(LineReading(code, number, paths))
    if line.endswith("$"):  # As from `cat -A`.
        found.append(LineReading(line[:-1].removesuffix("^M").replace("^I", "\t").strip()))
    if "`" in line:
        found += (LineReading(code.strip()) for code in _CODE_SPAN.findall(line))
    return found


def guesses_at(line: str) -> Iterator[str]:
    """What a line may have been, if its margin is of no known kind. Short text proves nothing."""
    ends = (line[at.end() :] for at in islice(_FIELD_END.finditer(line), _MAX_FIELDS))
    return (end for end in ends if len(end) >= _MIN_PART)


def start_before_hole(text: str) -> str:
    """What comes before a mask or a cut. Empty if the text has neither."""
    return text[: hole.start()].rstrip() if (hole := _HOLE.search(text)) else ""


def fit_of(text: str, line: str) -> Fit | None:
    """How much of a file's line a text is. `changed` is none of it, but seems to stand for it."""
    if text == line:
        return "whole"
    if not (text and line):
        return None
    if ("\ufffd" in text or "\ufffd" in line) and _ascii(text) == _ascii(line) != b"":
        return "whole"  # Programs differ on what to make of bytes that are not UTF-8.
    if len(text) >= _MIN_PART and (line.startswith(text) or line.endswith(text)):
        return "part"
    if len(pieces := [piece.strip() for piece in _HOLE.split(text)]) > 1:
        if not any(pieces):
            return "changed"
        if line.startswith(pieces[0]) and line.endswith(pieces[-1]):
            return "part" if all(piece in line for piece in pieces) else "changed"
    half = (max(len(text), len(line)) + 1) // 2
    return "changed" if text[:half] == line[:half] else None


def _ascii(text: str) -> bytes:
    return text.encode("ascii", "ignore")
