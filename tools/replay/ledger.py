"""What left this machine, and who allowed it: one row for each handoff."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from ...core.text import counted, size_text
from ...events import Authority, EgressContinued, EgressStarted, PermissionApproved, Via
from .logs import Log
from .tables import short_time, table


class LedgerRow(Struct):
    session: str
    seq: int
    at: str
    turn: int
    agent: str
    destination: str
    via: Via
    authority: Authority
    surface: str | None
    """Where the approval was given."""
    bytes: int
    """The handoff, and all that followed it in the same attempt."""
    files: list[str]


def ledger_rows(log: Log) -> Iterator[LedgerRow]:
    """Each row comes as soon as its egress starts, and grows until the next one does."""
    approved_on: dict[str | None, str] = {}
    row = None
    for record in log.records():
        match event := record.event:
            case PermissionApproved():
                approved_on[event.request] = event.surface
            case EgressStarted():
                row = LedgerRow(
                    session=log.session,
                    seq=record.seq,
                    at=record.at,
                    turn=record.turn,
                    agent=event.agent,
                    destination=event.destination,
                    via=event.leg.via,
                    authority=event.authority,
                    surface=approved_on.get(event.request),
                    bytes=event.bytes,
                    files=list(event.files),
                )
                yield row
            case EgressContinued() if row:
                row.bytes += event.bytes
                row.files += [path for path in event.files if path not in row.files]
            case _:
                pass


def newest_first(rows: Iterable[LedgerRow]) -> list[LedgerRow]:
    return sorted(rows, key=lambda row: (row.at, row.seq), reverse=True)


def ledger_text(rows: list[LedgerRow]) -> str:
    if not rows:
        return "Nothing has left this machine."
    cells = (
        (
            short_time(row.at),
            row.session,
            row.agent,
            size_text(row.bytes),
            str(len(row.files)),
            f"approval on {row.surface}" if row.authority == "approval" else "config",
            row.destination,
        )
        for row in rows
    )
    head = ("When (UTC)", "Session", "Agent", "Sent", "Files", "Allowed by", "Destination")
    total = f"{counted(len(rows), 'handoff')}, {size_text(sum(row.bytes for row in rows))}"
    return f"{table(head, cells)}\n{total}"
