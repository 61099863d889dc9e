"""Advice in rounds: how an adviser asks to see more, and the text that answers it.

An adviser keeps nothing between rounds. Each text repeats the one before it, whole, so that what a
person previews, and what a budget counts, is all that the adviser gets.
"""

from collections.abc import Iterator
from typing import Final

from msgspec.structs import replace

from ...patterns import regex
from ..text import clip, counted
from .brief import Attachment, Brief, excerpt_text

MAX_ROUNDS: Final = 4
ASK: Final = "SHOW:"
HOW_TO_ASK: Final = (
    f"If you must see more first, reply only with lines of the form `{ASK} X`, where X is a name, "
    "a path, path:10-40, or words to search for."
)
_MAX_ASKS: Final = 6
_ASK_CHARS: Final = 200
_REPLY_BYTES: Final = 2_000
_ASKING: Final = regex(rf" {{0,3}}(?:[-*] |\d+\. )?[`*]*{ASK}\**(.*)")
_FENCE: Final = regex(r" {0,3}(?:```|~~~)")


def asks_in(reply: str) -> tuple[str, ...]:
    """What a reply asks to see."""
    asks = (ask for _, ask in _lines(reply) if ask)
    return tuple(dict.fromkeys(asks))[:_MAX_ASKS]


def without_asks(reply: str) -> str:
    """The advice in a reply, which is empty if the reply only asks."""
    if not asks_in(reply):
        return reply
    kept = [line for line, ask in _lines(reply) if not ask]
    return "\n".join(kept).strip() if _has_text(kept) else ""


def _lines(reply: str) -> Iterator[tuple[str, str]]:
    """Each line, with what it asks for. A block that holds anything else is code, and asks none."""
    for part, is_block in _parts(reply.split("\n")):
        is_code = is_block and _has_text([line for line in part if not _ASKING.match(line)])
        for line in part:
            found = None if is_code else _ASKING.match(line)
            yield line, found[1].strip(" \t\r`\"'")[:_ASK_CHARS] if found else ""


def _parts(lines: list[str]) -> Iterator[tuple[list[str], bool]]:
    fences = [at for at, line in enumerate(lines) if _FENCE.match(line)]
    for number, (start, end) in enumerate(zip([0, *fences], [*fences, None], strict=True)):
        yield lines[start:end], number % 2 == 1


def _has_text(lines: list[str]) -> bool:
    return any(line.strip() and not _FENCE.match(line) for line in lines)


def so_far(earlier: Brief, reply: str) -> str:
    """The last text that an adviser got, and its reply."""
    return f"{earlier.prompt}\n\n# Your reply\n\n{clip(reply.strip(), _REPLY_BYTES)}"


def answer_for(brief: Brief) -> Brief:
    """A later round's text. Whatever the cause, what is missing gets the same words."""
    shown = {each.path for each in brief.evidence}
    parts = [brief.prompt, "# What you asked for", *map(excerpt_text, brief.evidence)]
    if missing := [each.ask for each in brief.wanted if shown.isdisjoint(each.paths)]:
        parts.append(f"Not shown, as it was not found, too long or withheld: {'; '.join(missing)}")
    left = MAX_ROUNDS - brief.round
    parts.append(
        f"Answer now if you can. You may ask {counted(left, 'more time')}."
        if left
        else "You cannot see more. Answer now."
    )
    new = (Attachment(each.path, each.text) for each in brief.evidence)
    question = Brief("\n\n".join(parts), withheld=brief.withheld, is_consult=True)
    return replace(question, quoted=(*brief.quoted, *new))
