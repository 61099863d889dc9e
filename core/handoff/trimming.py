"""Taking out of a brief what a person unticked or edited out."""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from typing import Final, TypeVar

from msgspec.structs import replace

from ...events import Asked, Changed, Entry, Part, Tried, Used
from ...patterns import regex
from ..text import one_line
from .brief import Attachment, Brief, Excerpt, as_text

_FILE: Final = "file:"
_TELLING_LINE: Final = 12
"""A line shorter than this, like a plain word, turns up anywhere by chance."""
_WORD: Final = regex(r"\w[\w@.+/-]{4,}\w")
_MARGIN: Final = regex(r"^(?:[^\s:]+:\d+:|\d+[:\t→]|User:|Assistant:|[-+>E](?=\s)|[-+])\s*")
"""What a search, a diff, a trace or sayso puts before a line that it quotes."""
_Given = TypeVar("_Given", Attachment, Excerpt)


def parts_of(brief: Brief, files: Sequence[str]) -> tuple[Part, ...]:
    """The turns and files of a brief that a person can untick."""
    turns = (Part(id, f"Turn: {_title(entries)}") for id, entries in _turns(brief.history))
    return *turns, *(Part(_FILE + path, f"File: {path}") for path in files)


def files_among(parts: Collection[str]) -> tuple[str, ...]:
    return tuple(id.removeprefix(_FILE) for id in parts if id.startswith(_FILE))


def without(brief: Brief, parts: Collection[str]) -> Brief:
    """A brief less the unticked parts. Quotes that name no file are for the redactor to find."""
    files = set(files_among(parts))
    history = (entry for id, turn in _turns(brief.history) if id not in parts for entry in turn)

    def kept(given: tuple[_Given, ...]) -> tuple[_Given, ...]:
        return tuple(each for each in given if each.path not in files)

    return replace(
        brief,
        history=tuple(e for e in history if not isinstance(e, Used) or files.isdisjoint(e.files)),
        instructions=kept(brief.instructions),
        attached=kept(brief.attached),
        evidence=kept(brief.evidence),
        images=tuple(image for image in brief.images if image.name not in files),
    )


def editable(brief: Brief) -> str:
    return as_text(replace(brief, on_copy=False, only=())).text


def edited(brief: Brief, text: str) -> Brief:
    """A brief of only the person's edited text. A file counts while a line of it is left."""
    quoted = (Attachment(*quote) for quote in brief.quotes(brief.history))
    return Brief(
        text,
        tools=brief.tools,
        images=brief.images,
        withheld=brief.withheld,
        on_copy=brief.on_copy,
        only=brief.only,
        asks_by_command=brief.asks_by_command,
        is_consult=brief.is_consult,
        quoted=tuple(each for each in quoted if any(line in text for line in _lines(each.text))),
    )


def cut_lines(brief: Brief, after: str) -> set[str]:
    """The lines of a brief that an edit has taken out or changed."""
    return set(_lines(editable(brief))) - set(_lines(after))


def edited_out(brief: Brief, after: str) -> set[str]:
    """What an edit took out of a brief: whole lines, and odd words of changed or short ones.

    The names of files and the check's command are left, as an engine cannot work without them.
    """
    before = set(_lines(editable(brief)))
    gone, new = {line for line in before if line not in after}, set(_lines(after)) - before
    changed = [close for line in new for close in get_close_matches(line, gone, 1, 0.5)]
    gone |= {bare for line in gone if (bare := _MARGIN.sub("", line)) not in after}
    changed += (line for line in gone if len(line) < _TELLING_LINE)
    words = {word for line in changed for word in _WORD.findall(line) if word not in after}
    needed = " ".join([*as_text(brief).files, brief.check.command if brief.check else ""])
    texts = (
        *(line for line in gone if len(line) >= _TELLING_LINE),
        *(word for word in words if not (word.isalpha() and word[1:].islower())),
    )
    return {text for text in texts if text not in needed}


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if re.search(r"\w", line)]


def _turns(history: Sequence[Entry]) -> Iterator[tuple[str, Sequence[Entry]]]:
    """A history's turns, with ids counted from the end, which hold if the start is left out."""
    starts = [at for at, entry in enumerate(history) if isinstance(entry, Asked) or not at]
    spans = zip(starts, [*starts[1:], None], strict=False)
    for number, (start, end) in enumerate(spans, -len(starts)):
        yield f"turn:{number}", history[start:end]


def _title(turn: Sequence[Entry]) -> str:
    first = turn[0]
    return "its end" if isinstance(first, Used | Tried | Changed) else one_line(first.text, 70)
