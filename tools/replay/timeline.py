"""A session as a timeline, one entry for each event."""

import json
import textwrap
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Final, cast

import msgspec
from rich.cells import chop_cells

from ... import events as ev
from ...core.text import one_line, printable
from ...core.words.narration import narrate
from ...events.codec import EVENT_TYPES, Row, content_fields, tag_of
from ...store.jsonl import to_line
from ...store.reader import record_of
from .logs import Log

_WIDE: Final = 100
"""On a narrower terminal, a column of types would leave too little room for the text."""
_GUTTER: Final = "      | "


def types_named(names: Iterable[str], log: Log) -> set[str]:
    """The types that `--type` names. A log from a later version may hold some that are new."""
    wanted = {part.strip().lower() for name in names for part in name.split(",")}
    known = {_plain(tag): tag for tag in EVENT_TYPES}
    rows = log.rows()
    for name in sorted(wanted):
        while _plain(name) not in known:
            if (row := next(rows, None)) is None:
                [nearest] = get_close_matches(name, list(known.values()), n=1, cutoff=0)
                raise ev.SaysoError(f"There is no event type {name!r}. Did you mean {nearest}?")
            known[_plain(row.type)] = row.type
    return {known[_plain(name)] for name in wanted}


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def of_turn(rows: Iterable[Row], turn: int, session: str) -> Iterator[Row]:
    last = 0
    for row in rows:
        last = max(last, row.turn)
        if row.turn == turn:
            yield row
    if last < turn:
        raise ev.SaysoError(f"Session {session} has no turn {turn}. It has {last}.")


def json_entry(log: Log, row: Row) -> str:
    record_of(row)  # An event that cannot be read is damage here too.
    # ASCII only, so that no control character gets through.
    return json.dumps(json.loads(to_line(row)) | log.origin_fields)


def timeline(
    records: Iterable[ev.Record], *, full: bool = False, width: int | None = None
) -> Iterator[str]:
    """With no width, nothing is wrapped, so that grep finds a whole event."""
    turn = day = None
    for record in records:
        if (record.turn, record.at[:10]) != (turn, day):
            title = f"Turn {record.turn}" if record.turn else "Session"
            gap = "" if turn is None else "\n"
            turn, day = record.turn, record.at[:10]
            yield printable(f"{gap}{title}, {day} UTC")
        text = _headline(record)
        lead = f"{record.seq:>4}  {record.at[11:19]}  "
        if width is None or width >= _WIDE:
            lead += f"{one_line(tag_of(record.event)):<19}  "
        lead = printable(lead)
        if width is None:
            yield lead + text
        else:
            lines = textwrap.wrap(text, max(width - len(lead), 20), break_on_hyphens=False)
            yield lead + f"\n{' ' * len(lead)}".join(lines)
        if full:
            yield from _content(record.event, text, width)


def _headline(record: ev.Record) -> str:
    text = one_line(narrate(record.event), 400)
    if isinstance(record.event, ev.PermissionApproved):
        text += " (history: not in force)"
    if record.erased:
        text += " [content erased]"
    return printable(text)


def _content(event: ev.Event | ev.Unknown, headline: str, width: int | None) -> Iterator[str]:
    """The free text that the headline lacks, behind a gutter so that none passes for an event."""
    names = ("fields",) if isinstance(event, ev.Unknown) else content_fields(type(event))
    for name in (name for name in names if name != "delta"):  # `replay sent` unpacks that.
        text = printable("\n".join(_texts(getattr(event, name)))).rstrip("\n")
        if text in headline or text == "{}":
            continue
        yield f"      {name}:"
        for line in text.split("\n"):
            room = width and max(width - len(_GUTTER), 20)
            pieces = chop_cells(line.expandtabs(4), room) if room and line else [line]
            yield from (_GUTTER + piece for piece in pieces)


def _texts(value: object) -> Iterator[str]:
    match value:
        case str():
            yield value
        case ev.FileChange():
            yield value.path
        case tuple():
            for item in cast("tuple[object, ...]", value):
                yield from _texts(item)
        case _:
            yield msgspec.json.encode(value).decode()
