"""A session, or what left in a period, as one page that loads nothing.

Every value passes through `_shown` and is then escaped. Should that ever fail, the page's content
security policy still lets only its own style and script run, by their hashes.
"""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from hashlib import sha256
from pathlib import Path
from typing import Final, NamedTuple

import msgspec
from jinja2 import Environment, StrictUndefined

from ... import events as ev
from ...core.text import clip, counted, one_line, printable, size_text
from ...core.words import wording
from ...core.words.narration import narrate
from ...events.codec import tag_of
from . import sent
from .diagrams import RaceDiagram, races, tone_of, walk
from .document import MAX_TEXT_BYTES, ExportedSession
from .ledger import LedgerRow, allowed_by, apart_text, files_text, sent_text, total_text
from .scope import Scope
from .tables import short_time, user_text
from .totals import Total, largest_first, total_of, totals_by

_DIFF_LINES: Final = {"+++ ": "file", "--- ": "file", "@@": "hunk", "+": "added", "-": "removed"}

_MAX_BARS: Final = 120
_MAX_FLAGGED: Final = 1_000


def _render(template: str, **values: object) -> str:
    environment = Environment(
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["tag"] = tag_of
    style = _asset("page.css")
    usual = {"style": style, "style_hash": _hash(style), "counted": counted, "size_text": size_text}
    return environment.from_string(_asset(template)).render(usual | values)


def html_page(document: ExportedSession) -> str:
    races_in: defaultdict[int, list[RaceDiagram]] = defaultdict(list)
    for race in races(document.records):
        races_in[race.opened.turn].append(race)
    script = _asset("page.js")
    return _render(
        "page.html",
        document=document,
        races_in=races_in,
        types=sorted({tag_of(record.event) for record in document.records}),
        script=script,
        script_hash=_hash(script),
        allowed_by=allowed_by,
        files_text=files_text,
        diff_lines=_diff_lines,
        fields=_fields,
        narrate=narrate,
        one_line=one_line,
        question_title=wording.question_title,
        pieces=_pieces,
        search=sent,
        sent_text=sent_text,
        total_text=total_text,
        tag_of=tag_of,
        tone_of=tone_of,
        walk=walk,
    )


def _shown(value: object) -> object:
    # Markup, a subclass of str, is what the template has already rendered.
    return printable(clip(value, MAX_TEXT_BYTES)) if type(value) is str else value


def _fields(event: ev.Event | ev.Unknown) -> Iterator[tuple[str, str]]:
    unknown = isinstance(event, ev.Unknown)
    for name, value in (event.fields if unknown else msgspec.structs.asdict(event)).items():
        if unknown or (value not in (None, "", ()) and not isinstance(value, bytes)):
            if not isinstance(value, str):
                value = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
            yield name, value


def _pieces(text: str) -> Iterator[str]:
    """Split a text into pieces too short to be clipped, as a search must see all of it."""
    step = MAX_TEXT_BYTES // 4
    return (text[at : at + step] for at in range(0, len(text), step))


def _diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    for line in clip(diff, MAX_TEXT_BYTES).replace("\r\n", "\n").removesuffix("\n").split("\n"):
        kinds = (kind for start, kind in _DIFF_LINES.items() if line.startswith(start))
        yield next(kinds, "context"), line


def _asset(name: str) -> str:
    return (Path(__file__).parent / "page" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"sha256-{b64encode(sha256(source.encode()).digest()).decode()}"


class _Bar(NamedTuple):
    """One bar of the report's chart. Its heights are percentages of the highest bar."""

    total: Total
    measured: float
    reported: float


def report_page(rows: list[LedgerRow], scope: Scope, source: str, problems: list[str]) -> str:
    handoffs = [row for row in rows if row.is_handoff]
    flagged = [(row, flags) for row in handoffs if (flags := [*_flags(row)])]

    def by(name: Callable[[LedgerRow], str]) -> list[Total]:
        return largest_first(totals_by(handoffs, name))

    days = sorted(by(lambda row: row.at[:10]), key=lambda total: total.destination)
    bars, days_each = _bars(handoffs)
    return _render(
        "report.html",
        source=source,
        scope=scope,
        problems=problems,
        total=total_of(handoffs),
        apart=apart_text(rows).removeprefix(". "),
        too_fast=sum(row.too_fast for row in handoffs),
        unfinished=sum(row.unfinished for row in handoffs),
        groups={"Person": by(_person), "Destination": by(lambda row: row.destination), "Day": days},
        bars=bars,
        days_each=days_each,
        flagged=flagged[:_MAX_FLAGGED],
        more_flagged=len(flagged[_MAX_FLAGGED:]),
        allowed_by=allowed_by,
        person=_person,
        sent_text=sent_text,
        short_time=short_time,
    )


def _person(row: LedgerRow) -> str:
    return user_text(row.user, row.login) or "You"


def _flags(row: LedgerRow) -> Iterator[str]:
    yield from ["approved automatically"] if row.too_fast else []
    yield from [] if row.measured else ["not measured"]
    yield from ["no end reported"] if row.unfinished else []


def _bars(rows: list[LedgerRow]) -> tuple[list[_Bar], int]:
    """The bars of the report's chart, empty days included, and how many days each stands for."""
    days = {row.at[:10]: date.fromisoformat(row.at[:10]) for row in rows}
    if not days:
        return [], 1
    first, last = min(days.values()), max(days.values())
    step = (last - first).days // _MAX_BARS + 1

    def start(offset: int) -> str:
        return str(first + timedelta(offset - offset % step))

    found = totals_by(rows, lambda row: start((days[row.at[:10]] - first).days))
    totals = {start(n): Total(start(n)) for n in range(0, (last - first).days + 1, step)}
    totals |= {total.destination: total for total in found}
    unit = max(1, *(total.bytes for total in found)) / 100
    heights = ((t, t.bytes - t.reported_bytes, t.reported_bytes) for t in totals.values())
    return [_Bar(t, measured / unit, reported / unit) for t, measured, reported in heights], step
