"""What left this machine, and who allowed it: one row for each handoff, as data, a table or CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any, Final, Literal

from msgspec.structs import asdict

from ... import events as ev
from ...core.text import counted, printable, size_text
from ...core.words.wording import HUMAN_MS
from ...store.reader import record_of
from .logs import Attributed, Log
from .tables import short_time, table, user_text
from .totals import (
    Reached,
    TrafficMeter,
    add_usage,
    cost_text,
    largest_first,
    total_of,
    totals_by,
    totals_text,
)

_FORMULA: Final = re.compile(r"""(?:^|(?<=[;,\t\n]))(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])""")
"""Where a spreadsheet would start to run text, whichever character it takes for the separator."""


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
    unfinished: bool = False
    """The log shows no end to it. It is under way, or was cut off, and more may have left."""
    too_fast: bool = False
    """The approval came too fast for a person, so a program may have given it."""

    @property
    def is_handoff(self) -> bool:
        """Whether it is an engine's or a tool's egress, and not sayso's own."""
        return self.via not in ("push", "chat")

    def __post_init__(self) -> None:
        self.too_fast = self.waited_ms is not None and self.waited_ms < HUMAN_MS


def ledger_rows(log: Log) -> Iterator[LedgerRow]:
    """Each row comes as soon as its egress starts, and grows until its attempt is over."""
    asked: set[str] = set()
    approvals: dict[str | None, ev.PermissionApproved] = {}
    chats: dict[str, LedgerRow] = {}
    copies: dict[str, LedgerRow] = {}
    calls: list[LedgerRow] = []
    logged = 0
    row, reported, meter = None, False, TrafficMeter[LedgerRow]()
    reached = Reached()
    for stored in log.rows():
        record, logged = record_of(stored), logged + len(stored.body)
        for copy in copies.values():
            copy.bytes = logged
        match event := record.event:
            case ev.PermissionRequest(kind="egress"):
                asked.add(event.request)
            case ev.PermissionApproved() if event.request in asked:
                approvals[event.request] = event
            case ev.AttemptStarted():
                row = None
            case ev.EgressStarted():
                new = _row(log, record, event, approvals.get(event.request))
                new.destination = reached.open(record.seq, event)
                meter.open(record.seq, event, new)
                if event.leg:
                    row, reported = new, False
                calls.append(new)
                yield new
            case ev.RequestSent() | ev.TunnelOpened() | ev.TunnelSent():
                if (own := meter.count(record.seq, event)) and not isinstance(event, ev.TunnelSent):
                    own.requests = (own.requests or 0) + 1
                    own.destination = reached.add(event) or own.destination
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
            case ev.AttemptFinished() if row:
                row.unfinished = False
            case ev.TurnFinished():
                while calls:
                    calls.pop().unfinished = False
            case ev.ArchiveJoined(destination) if destination not in copies:
                push = ev.ArchivePushed(log.session, destination, 0, 0, logged, "config")
                yield copies.setdefault(destination, _push_row(record, push))
            case ev.ArchivePushed():
                yield _push_row(record, event)
            case ev.ChatSent():
                if event.destination not in chats:
                    new = chat_row(
                        session=log.session,
                        seq=record.seq,
                        at=record.at,
                        turn=record.turn,
                        agent=event.surface,
                        destination=event.destination,
                        bytes=0,
                        requests=0,
                    )
                    yield chats.setdefault(event.destination, new)
                chat = chats[event.destination]
                chat.bytes, chat.requests = chat.bytes + event.bytes, (chat.requests or 0) + 1
            case _:
                pass


def chat_row(**known: Any) -> LedgerRow:
    """One for all that a session's surface sent to one place."""
    unasked: dict[str, Any] = dict.fromkeys(("surface", "client", "waited_ms"))
    none: dict[str, Any] = dict.fromkeys(
        ("file_count", "input_tokens", "output_tokens", "cost_usd"), 0
    )
    return LedgerRow(
        **known, **unasked, **none, via="chat", authority="config", measured=True, files=[]
    )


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
        unfinished=True,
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
        authority=push.authority,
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
