"""What left this machine, and who allowed it: one row for each handoff."""

from collections.abc import Iterable, Iterator
from typing import Literal

from ... import events as ev
from ...core.text import counted, size_text
from .logs import Attributed, Log
from .tables import short_time, table, user_text
from .totals import Total, add_usage, cost_text, largest_first, totals_text


class LedgerRow(Attributed, omit_defaults=True):
    session: str
    seq: int
    at: str
    turn: int
    agent: str
    destination: str
    via: ev.Via | Literal["call", "push"]
    """How the turn got to the agent, `call` for a tool's or a check's network, or `push`."""
    authority: ev.Authority | Literal["command"]
    surface: str | None
    """Where the approval was given."""
    client: str | None
    """The program behind that surface, as it names itself."""
    waited_ms: int | None
    """How long the question was open."""
    bytes: int
    """The handoff, and all that followed it in the same attempt."""
    files: list[str]
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None


def ledger_rows(log: Log) -> Iterator[LedgerRow]:
    """Each row comes as soon as its egress starts, and grows until its attempt is over."""
    asked: set[str] = set()
    approvals: dict[str | None, ev.PermissionApproved] = {}
    row, reported = None, False
    for record in log.records():
        match event := record.event:
            case ev.PermissionRequest(kind="egress"):
                asked.add(event.request)
            case ev.PermissionApproved() if event.request in asked:
                approvals[event.request] = event
            case ev.AttemptStarted():
                row = None
            case ev.EgressStarted(leg=None):
                yield _row(log, record, event, approvals.get(event.request))
            case ev.EgressStarted():
                row, reported = _row(log, record, event, approvals.get(event.request)), False
                yield row
            case ev.EgressContinued() if row:
                row.bytes += event.bytes
                row.files += [path for path in event.files if path not in row.files]
            case ev.UsageReported() if row:
                add_usage(row, event, first=not reported)
                reported = True
            case ev.ArchivePushed():
                yield _push_row(record, event)
            case _:
                pass


def _row(
    log: Log, record: ev.Record, egress: ev.EgressStarted, approval: ev.PermissionApproved | None
) -> LedgerRow:
    return LedgerRow(
        session=log.session,
        seq=record.seq,
        at=record.at,
        turn=record.turn,
        agent=egress.agent,
        destination=egress.destination,
        via=egress.leg.via if egress.leg else "call",
        authority=egress.authority,
        surface=approval.surface if approval else None,
        client=approval.client if approval else None,
        waited_ms=approval.waited_ms if approval else None,
        bytes=egress.bytes,
        files=list(egress.files),
        input_tokens=None,
        output_tokens=None,
        cost_usd=None,
    )


def _push_row(record: ev.Record, push: ev.ArchivePushed) -> LedgerRow:
    return LedgerRow(
        session=push.session,
        seq=record.seq,
        at=record.at,
        turn=0,
        agent="archive",
        destination=push.destination,
        via="push",
        authority="command",
        surface=None,
        client=None,
        waited_ms=None,
        bytes=push.bytes,
        files=[],
        input_tokens=0,
        output_tokens=0,
        cost_usd=0,
    )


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
            size_text(row.bytes),
            str(len(row.files)),
            cost_text(row.cost_usd),
            _allowed_by(row),
            row.destination,
        )
        for row in rows
    )
    head = ("When (UTC)", "Session", "Machine", "User", "Agent", "Sent", "Files", "Cost")
    totals: dict[str, Total] = {}
    for row in rows:
        totals.setdefault(row.destination, Total(row.destination)).add(row)
    return (
        f"{table((*head, 'Allowed by', 'Destination'), cells, optional=('Machine', 'User'))}\n"
        f"{counted(len(rows), 'handoff')}, {size_text(sum(row.bytes for row in rows))}\n\n"
        f"{totals_text(largest_first(totals.values()))}"
    )


def _allowed_by(row: LedgerRow) -> str:
    if row.authority != "approval":
        return row.authority
    if row.waited_ms is None:
        return "an approval that the log lacks"
    client = f" ({row.client})" if row.client else ""
    return f"approval on {row.surface}{client} in {row.waited_ms / 1000:.1f} s"
