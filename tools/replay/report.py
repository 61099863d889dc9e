"""What left in a period, as one page that loads nothing."""

from collections.abc import Callable, Iterator
from datetime import date, timedelta
from typing import Final, NamedTuple

from .html import render
from .ledger import LedgerRow
from .ledger_text import allowed_by, apart_text, sent_text
from .scope import Scope
from .tables import short_time, user_text
from .totals import Total, largest_first, total_of, totals_by

_MAX_BARS: Final = 120
_MAX_FLAGGED: Final = 1_000


class _Bar(NamedTuple):
    total: Total
    measured: float
    reported: float
    """Each as a percentage of the highest bar."""


def report_page(rows: list[LedgerRow], scope: Scope, source: str, problems: list[str]) -> str:
    handoffs = [row for row in rows if row.is_handoff]
    flagged = [(row, flags) for row in handoffs if (flags := [*_flags(row)])]

    def by(name: Callable[[LedgerRow], str]) -> list[Total]:
        return largest_first(totals_by(handoffs, name))

    days = sorted(by(lambda row: row.at[:10]), key=lambda total: total.destination)
    bars, days_each = _bars(handoffs)
    return render(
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
    yield from ["approved automatically"] * row.too_fast
    yield from ["not measured"] * (not row.measured)
    yield from ["no end reported"] * row.unfinished


def _bars(rows: list[LedgerRow]) -> tuple[list[_Bar], int]:
    """Empty days have their place too. Also says how many days each bar stands for."""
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
