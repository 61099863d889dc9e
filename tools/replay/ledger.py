"""What left this machine, and who allowed it: one row for each handoff."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec.structs import replace

from ... import events as ev
from ...core.text import counted, printable, size_text
from ...core.wording import HUMAN_MS, USE_EDITOR_FLAG
from .logs import Attributed, Log
from .tables import short_time, table, user_text
from .totals import Meter, Total, add_usage, cost_text, largest_first, totals_text


class LedgerRow(Attributed, omit_defaults=True):
    session: str
    seq: int
    at: str
    turn: int
    agent: str
    destination: str
    via: ev.Via | Literal["call", "push", "chat"]
    """How the turn got to the agent, `call` for a tool's or a check's network, `push` or `chat`."""
    authority: ev.Authority | Literal["command"]
    surface: str | None
    """Where the approval was given."""
    client: str | None
    """The program behind that surface, as it names itself."""
    waited_ms: int | None
    """How long the question was open."""
    bytes: int
    """The bodies of its requests and all that went into its tunnels, or else what was reported."""
    measured: bool
    requests: int | None
    """With its tunnels. None unless it is measured."""
    files: list[str]
    file_count: int | None
    """It outlasts the names, which are content. None if an older log has lost those."""
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    matches: list[int] | None = None
    """In a search: the requests in which it was found."""
    lines_found: int | None = None
    """In a search for a file: how many of its lines were."""
    too_fast: bool = False
    """The approval came too fast for a person, so a program may have given it."""

    def __post_init__(self) -> None:
        self.too_fast = self.waited_ms is not None and self.waited_ms < HUMAN_MS


def ledger_rows(log: Log) -> Iterator[LedgerRow]:
    """Each row comes as soon as its egress starts, and grows until its attempt is over."""
    asked: set[str] = set()
    approvals: dict[str | None, ev.PermissionApproved] = {}
    chats: dict[str, LedgerRow] = {}
    row, reported, meter = None, False, Meter[LedgerRow]()
    for record in log.records():
        match event := record.event:
            case ev.PermissionRequest(kind="egress"):
                asked.add(event.request)
            case ev.PermissionApproved() if event.request in asked:
                approvals[event.request] = event
            case ev.AttemptStarted():
                row = None
            case ev.EgressStarted():
                new = _row(log, record, event, approvals.get(event.request))
                meter.open(record.seq, event, new)
                if event.leg:
                    row, reported = new, False
                yield new
            case ev.RequestSent() | ev.TunnelOpened() | ev.TunnelSent():
                if (own := meter.count(record.seq, event)) and not isinstance(event, ev.TunnelSent):
                    own.requests = (own.requests or 0) + 1
            case ev.EgressContinued() if row:
                row.bytes += event.bytes
                row.files += [path for path in event.files if path not in row.files]
                if event.file_count is None or row.file_count is None:
                    row.file_count = None if record.erased else len(row.files)
                else:
                    row.file_count += event.file_count
            case ev.UsageReported() if row:
                add_usage(row, event, first=not reported)
                reported = True
            case ev.ArchivePushed():
                yield _push_row(record, event)
            case ev.ChatSent():
                if event.destination not in chats:
                    yield chats.setdefault(event.destination, _chat_row(log, record, event))
                chat = chats[event.destination]
                chat.bytes, chat.requests = chat.bytes + event.bytes, (chat.requests or 0) + 1
            case _:
                pass


def _chat_row(log: Log, record: ev.Record, sent: ev.ChatSent) -> LedgerRow:
    """One for all that a session's surface sent there."""
    egress = ev.EgressStarted(
        sent.surface, None, sent.destination, "config", None, 0, measured=True
    )
    free = {"input_tokens": 0, "output_tokens": 0, "cost_usd": 0}
    return replace(_row(log, record, egress, None), via="chat", file_count=0, **free)


def _row(
    log: Log, record: ev.Record, egress: ev.EgressStarted, approval: ev.PermissionApproved | None
) -> LedgerRow:
    named = None if record.erased else len(egress.files)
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
        bytes=0,
        measured=egress.measured,
        requests=0 if egress.measured else None,
        files=list(egress.files),
        file_count=named if egress.file_count is None else egress.file_count,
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
        measured=False,
        requests=None,
        files=[],
        file_count=0,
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
            counted(row.requests or 0, "request") if row.measured else "no",
            "unknown" if row.file_count is None else str(row.file_count),
            cost_text(row.cost_usd),
            _allowed_by(row),
            row.destination,
            _found(row),
        )
        for row in rows
    )
    head = ("When (UTC)", "Session", "Machine", "User", "Agent", "Sent", "Measured", "Files")
    rest = ("Cost", "Allowed by", "Destination", "Found")
    totals: dict[str, Total] = {}
    for row in rows:
        totals.setdefault(row.destination, Total(row.destination)).add(row)
    is_automatic = any(row.too_fast and row.surface == "acp" for row in rows)
    advice = f"\n\nAn editor may have approved by itself. {USE_EDITOR_FLAG}" * is_automatic
    return (
        f"{table((*head, *rest), cells, optional=('Machine', 'User', 'Found'))}\n"
        f"{counted(len(rows), 'handoff')}, {total_text(rows)}\n\n"
        f"{totals_text(largest_first(totals.values()))}{advice}"
    )


def total_text(rows: list[LedgerRow]) -> str:
    size = size_text(sum(row.bytes for row in rows))
    return size if all(row.measured for row in rows) else f"{size} or more"


def ledger_csv(rows: list[LedgerRow]) -> str:
    names, text = LedgerRow.__struct_fields__, io.StringIO()
    cells = ([_cell(getattr(row, name)) for name in names] for row in rows)
    csv.writer(text, lineterminator="\n").writerows([names, *cells])
    return text.getvalue()


def _cell(value: list[str] | list[int] | str | float | None) -> str:
    match value:
        case None:
            return ""
        case list():
            return _cell("; ".join(map(str, value)))
        case str():  # A spreadsheet would run such text as a formula.
            return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
        case _:
            return str(value).lower()


def _found(row: LedgerRow) -> str:
    if not row.matches:
        return "" if row.matches is None else "by its name"
    lines = f"{counted(row.lines_found, 'line')} " if row.lines_found else ""
    return f"{lines}from event {row.matches[0]}"


def _allowed_by(row: LedgerRow) -> str:
    if row.authority != "approval":
        return row.authority
    if row.waited_ms is None:
        return "an approval that the log lacks"
    client = f" ({row.client})" if row.client else ""
    flag = " (too fast for a person)" * row.too_fast
    return f"approval on {row.surface}{client} in {row.waited_ms / 1000:.1f} s{flag}"
