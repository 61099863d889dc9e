"""What left in a period, as one page: by person, machine, repository, session, place and day."""

import socket
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from typing import Final, NamedTuple

from ...core.command_line import hosts_named
from .html import render
from .ledger import LedgerRow, allowed_by, apart_text, sent_text
from .logs import Scope
from .sources import Stay
from .tables import short_time, user_text
from .totals import Total, largest_first, total_of, totals_by

_MAX_BARS: Final = 120
_MAX_FLAGGED: Final = 1_000
_MAX_SESSIONS: Final = 100
_REGISTRIES: Final = frozenset(hosts_named("pip install; npm install; cargo fetch; go get"))


class _Bar(NamedTuple):
    """One bar of the report's chart. Its heights are percentages of the highest bar."""

    total: Total
    measured: float
    reported: float


def report_page(
    rows: list[LedgerRow], stays: Iterable[Stay], scope: Scope, source: str, problems: list[str]
) -> str:
    downloads = list(filter(_is_download, rows))
    handoffs = [row for row in rows if row.is_handoff and not _is_download(row)]
    flagged = [(row, flags) for row in rows if row.is_handoff and (flags := [*_flags(row)])]
    stays_of = defaultdict[str, list[Stay]](list)
    for stay in sorted(stays, reverse=True):
        stays_of[stay.session].append(stay)

    def repository(row: LedgerRow) -> str:
        folders = (stay.folder for stay in stays_of[row.session] if stay.seq < row.seq)
        return next(folders, "") or "unknown"

    def by(name: Callable[[LedgerRow], str]) -> list[Total]:
        return largest_first(totals_by(handoffs, name))

    days = sorted(by(lambda row: row.at[:10]), key=lambda total: total.destination)
    sessions = by(lambda row: row.session)
    groups = {
        "Person": by(_person),
        "Machine": by(lambda row: row.machine or socket.gethostname()),
        "Repository": by(repository),
        "Destination": by(lambda row: row.destination),
        "Day": days,
        "Session": sessions[:_MAX_SESSIONS],
    }
    if rest := {total.destination for total in sessions[_MAX_SESSIONS:]}:
        smaller = (row for row in handoffs if row.session in rest)
        groups["Session"].append(total_of(smaller, f"{len(rest):,} more"))
    bars, days_each = _bars(handoffs)
    return render(
        "report.html",
        source=source,
        scope=scope,
        problems=problems,
        total=total_of(handoffs),
        apart=apart_text(rows).removeprefix(". "),
        too_fast=sum(row.too_fast for row in rows),
        unfinished=sum(row.unfinished for row in rows),
        groups=groups,
        downloads=total_of(downloads),
        registries=largest_first(totals_by(downloads, lambda row: row.destination)),
        bars=bars,
        days_each=days_each,
        flagged=flagged[:_MAX_FLAGGED],
        more_flagged=len(flagged[_MAX_FLAGGED:]),
        allowed_by=allowed_by,
        person=_person,
        sent_text=sent_text,
        short_time=short_time,
    )


def _is_download(row: LedgerRow) -> bool:
    """Whether a row is a command or check that was seen to reach only package registries."""
    return row.via == "call" and row.measured and set(row.destination.split(", ")) <= _REGISTRIES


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
