"""Making untrusted or unbounded text, and exceptions, fit to show and to store."""

import re
from typing import Final, cast

from ..events import SaysoError
from ..patterns import regex

MAX_PROMPT_BYTES: Final = 8_000_000
MAX_IMAGE_BYTES: Final = 5_000_000
MAX_OUTPUT_BYTES: Final = 1_000_000
SHORTENED: Final = "[…]"
"""Ends a docstring that an excerpt shows only the start of."""
_SLACK_BYTES: Final = 100
"""Room for the mark of an earlier cut, which a second cut would replace with a wrong count."""

# Controls other than tab and newline, and the invisible marks that hide or reorder text.
_UNPRINTABLE: Final = regex(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069"
    "\ud800-\udfff\ufeff\U000e0000-\U000e007f]"
)


def printable(text: str) -> str:
    """Spell out each character that could move the cursor or disguise what a person reads."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def clip(text: str, limit: int = MAX_OUTPUT_BYTES) -> str:
    """Keep the head and the tail of a long text, and say how much is missing between them."""
    data = text.encode(errors="replace")
    if len(data) <= limit + _SLACK_BYTES:
        return text
    half = limit // 2
    return join_cut(data[:half], len(data) - 2 * half, data[-half:])


def start_of(text: str, limit: int) -> str:
    data = text.encode(errors="replace")
    is_short = len(data) <= limit + _SLACK_BYTES
    return text if is_short else join_cut(data[:limit], len(data) - limit, b"")


def file_start(text: str, limit: int) -> str:
    """Cut the text of a partly read file at `limit`, with a mark that gives no size."""
    return text if len(text) <= limit else f"{text[:limit]}\n[The file goes on.]"


def last_lines(text: str, limit: int) -> str:
    """The end of a text, in whole lines only, so that no secret is cut past recognition."""
    return text if len(text) <= limit else "[...]\n" + text[-limit:].partition("\n")[2]


def join_cut(head: bytes, missing: int, tail: bytes) -> str:
    marker = f"\n[... {missing:,} bytes cut ...]\n".encode() if missing else b""
    return (head + marker + tail).decode(errors="replace")


def backticks(text: str, least: int) -> str:
    """A run of backticks that the text cannot close, to quote it in Markdown."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def fenced(text: str, language: str = "text") -> str:
    fence = backticks(text, 3)
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def remainder(streamed: str, whole: str) -> str:
    """What is left to append to a streamed message. If pieces were lost, that is all of it."""
    shown, whole = streamed.strip(), whole.strip()
    # What was streamed can have more: repeats after the message, or reasoning before it.
    if shown.startswith(whole) or shown.endswith(whole):
        return ""
    return whole[len(shown) :] if whole.startswith(shown) else f"\n{whole}"


def estimate_tokens(text: str) -> int:
    return (len(text) + 3) // 4


def size_text(size: int) -> str:
    if size < 1000:
        return f"{size} B"
    return f"{size / 1e3:.1f} kB" if size < 1e6 else f"{size / 1e6:.1f} MB"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_cause(error: BaseException) -> BaseException:
    """The first exception inside any groups that task groups wrapped it in."""
    while isinstance(error, BaseExceptionGroup):
        error = cast(BaseExceptionGroup[BaseException], error).exceptions[0]
    return error


def describe(error: BaseException) -> str:
    """An exception as a message for a person."""
    cause = first_cause(error)
    text = str(cause) if isinstance(cause, SaysoError) else f"{type(cause).__name__}: {cause}"
    return text.encode(errors="replace").decode()
