"""Finding the text that a model wants to replace, although it copied the whitespace wrongly.

A model sees every file as UTF-8 with LF line ends and no BOM. So this works on the bytes, and
changes only those that it matched. It forgives spacing, and never guesses between two places.
"""

import re
from difflib import get_close_matches
from typing import Final

from ..events import SaysoError

_LINE_END: Final = re.compile(rb"(?:\r\n|\r(?!\n)|(?<!\r)\n)")
_BOM: Final = "\ufeff".encode()
_MAX_SCANNED_LINES: Final = 20_000
_MAX_QUOTED_LINES: Final = 30
_WIDTH: Final = 200


def replace_once(data: bytes, old: bytes, new: bytes) -> bytes:
    exact = _LINE_END.pattern.join(map(re.escape, _LINE_END.split(old)))
    if found := _only_match(exact, data):
        lines = _LINE_END.split(new)
    elif old.strip() and (found := _only_match(_whole_lines(old), data)):
        lines = _reindented(_lines(new), _lines(old), _lines(found[0])) if new.strip() else []
    else:
        raise SaysoError(f"`old` is not in the file. {_nearest(data, old)}")
    nearby = _LINE_END.search(data, found.start()) or _LINE_END.search(data)
    line_end = nearby[0] if nearby else b"\n"
    end = found.end()
    if not lines and data.startswith(line_end, end):
        end += len(line_end)
    return data[: found.start()] + line_end.join(lines) + data[end:]


def _only_match(pattern: bytes, data: bytes) -> re.Match[bytes] | None:
    compiled = re.compile(pattern)
    found = compiled.search(data)
    if found and compiled.search(data, found.start() + 1):
        raise SaysoError(
            "`old` is in the file more than once. Include more of the lines around it."
        )
    return found


def _lines(text: bytes) -> list[bytes]:
    """The lines of a text, less the blank ones at either end."""
    lines = _LINE_END.split(text)
    filled = [number for number, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1]


def _whole_lines(old: bytes) -> bytes:
    """A pattern for lines that have the same words as `old`, however they are spaced."""
    lines = (rb"[ \t]++".join(map(re.escape, line.split())) for line in _lines(old))
    body = _LINE_END.pattern.join(rb"[ \t]*+%b[ \t]*+" % line for line in lines)
    return rb"(?:(?<![^\r\n])|(?<=\A%b))%b(?![^\r\n])" % (_BOM, body)


def _reindented(new: list[bytes], old: list[bytes], actual: list[bytes]) -> list[bytes]:
    """Indent `new` as the file does, going by how `old` differed from it."""
    pairs = {(_indent(a), _indent(b)) for a, b in zip(old, actual, strict=True) if a.strip()}
    known = dict(pairs)
    written, real = min(pairs)
    is_shifted = all(a.removeprefix(written) == b.removeprefix(real) for a, b in pairs)

    def mend(line: bytes) -> bytes:
        indent = _indent(line)
        if len(known) == len(pairs) and indent in known:
            return known[indent] + line.lstrip()
        if is_shifted and indent.startswith(written):
            mended = real + line.removeprefix(written)
            if len(set(_indent(mended))) == 1:  # Tabs and spaces do not mix.
                return mended
        raise SaysoError(f"`old` is indented unlike the file, which has:\n{_quote(actual)}")

    return [mend(line) if line.strip() else b"" for line in new]


def _indent(line: bytes) -> bytes:
    return line.removesuffix(line.lstrip())


def _nearest(data: bytes, old: bytes) -> str:
    lines = _LINE_END.split(data.removeprefix(_BOM), _MAX_SCANNED_LINES)
    wanted = [line.strip()[:_WIDTH] for line in _LINE_END.split(old.strip())]
    words = [line.strip()[:_WIDTH] for line in lines]
    longest = max(wanted, key=len)
    if not longest or not (close := get_close_matches(longest, set(words), n=1)):
        return "Read the file, and copy the text exactly."
    first = max(0, words.index(close[0]) - wanted.index(longest))
    return f"The nearest is at line {first + 1}:\n{_quote(lines[first : first + len(wanted)])}"


def _quote(lines: list[bytes]) -> str:
    return b"\n".join(line[:_WIDTH] for line in lines[:_MAX_QUOTED_LINES]).decode(errors="replace")
