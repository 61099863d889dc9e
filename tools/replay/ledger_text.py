"""The ledger's rows as a table for people, and as CSV."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Final

from msgspec.structs import asdict

from ...core.text import counted, printable, size_text
from .ledger import LedgerRow
from .tables import short_time, table, user_text
from .totals import cost_text, largest_first, total_of, totals_by, totals_text

_FORMULA: Final = re.compile(r"""(?:^|(?<=[;,\t\n]))(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])""")
"""Where a spreadsheet would start to run text, whichever character it takes for the separator."""


def newest_first(rows: Iterable[LedgerRow]) -> list[LedgerRow]:
    return sorted(rows, key=lambda row: (row.at, row.seq, row.session), reverse=True)


def ledger_text(rows: list[LedgerRow], *, whole: bool = True) -> str:
    """`whole` says that no row was filtered out or lost to damage."""
    if not rows:
        return "Nothing has left this machine." if whole else "No handoff was found."
    cells = (
        (
            short_time(row.at),
            row.session,
            row.machine or "",
            user_text(row.user, row.login),
            row.agent,
            sent_text(row),
            _measured(row),
            files_text(row),
            cost_text(row.cost_usd),
            allowed_by(row),
            row.destination,
            _found(row),
        )
        for row in rows
    )
    head = ("When (UTC)", "Session", "Machine", "User", "Agent", "Sent", "Measured", "Files")
    rest = ("Cost", "Allowed by", "Destination", "Found")
    handoffs = [row for row in rows if row.is_handoff]
    totals = largest_first(totals_by(handoffs, lambda row: row.destination))
    lines = table((*head, *rest), cells, optional=("Machine", "User", "Found"))
    summary = f"{counted(len(handoffs), 'handoff')}, {total_of(handoffs).sent}{apart_text(rows)}"
    parts = [f"{lines}\n{summary}", *[totals_text(totals)] * bool(totals)]
    return "\n\n".join(parts)


def apart_text(rows: list[LedgerRow]) -> str:
    pushes, chats = ([row for row in rows if row.via == via] for via in ("push", "chat"))
    messages = counted(sum(row.requests or 0 for row in chats), "chat message")
    parts = [f"{counted(len(pushes), 'log')} pushed to an archive"] * bool(pushes)
    parts += [f"{messages} of {total_of(chats).sent}"] * bool(chats)
    return f". Counted apart: {' and '.join(parts)}" if parts else ""


def _measured(row: LedgerRow) -> str:
    if not row.measured:
        return "no"
    return "yes" if _is_unknown(row) else counted(row.requests or 0, "request")


def _is_unknown(row: LedgerRow) -> bool:
    return row.unfinished and not row.bytes


def files_text(row: LedgerRow) -> str:
    if row.file_count is None:
        return "unknown"
    return f"{row.file_count}{', names unknown' * (row.file_count > 0 and not row.files)}"


def total_text(rows: list[LedgerRow]) -> str:
    return total_of(row for row in rows if row.is_handoff).sent


def sent_text(row: LedgerRow) -> str:
    if row.unfinished:
        return f"{size_text(row.bytes)} or more, no end" if row.bytes else "unknown, no end"
    return size_text(row.bytes)


def ledger_csv(rows: list[LedgerRow]) -> str:
    names, text = LedgerRow.__struct_fields__, io.StringIO()
    blank = {"bytes": None, "requests": None}
    known = (asdict(row) | (blank if _is_unknown(row) else {}) for row in rows)
    cells = ([_cell(row[name]) for name in names] for row in known)
    csv.writer(text, lineterminator="\n").writerows([names, *cells])
    return text.getvalue()


def _cell(value: list[str] | list[int] | str | float | None) -> str:
    match value:
        case None:
            return ""
        case list():
            return _cell("; ".join(map(str, value)))
        case str():
            return _FORMULA.sub("'", printable(value))
        case _:
            return str(value).lower()


def _found(row: LedgerRow) -> str:
    if not row.matches:
        return "" if row.matches is None else "by its name"
    lines = f"{counted(row.lines_found, 'line')} " if row.lines_found else ""
    return f"{lines}from event {row.matches[0]}"


def allowed_by(row: LedgerRow) -> str:
    if row.authority != "approval":
        return row.authority
    if row.waited_ms is None:
        return "an approval that the log lacks"
    client = f" ({row.client})" if row.client else ""
    flag = " (too fast for a person)" * row.too_fast
    return f"approval on {row.surface}{client} in {row.waited_ms / 1000:.1f} s{flag}"
