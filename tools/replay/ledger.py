"""What left this machine, and who allowed it: one row for each handoff, as data, a table or CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any, Final, Literal

from msgspec.structs import asdict

from ... import events as ev
from ...core.text import counted, printable, size_text
from ...core.traffic import SentTally
from ...core.words.wording import HUMAN_MS
from ...store.reader import record_of
from .logs import Attributed, Log
from .tables import short_time, table, user_text
from .totals import add_usage, cost_text, largest_first, total_of, totals_by, totals_text

_FORMULA: Final = re.compile(r"""(?:^|(?<=[;,\t\n]))(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])""")
"""Where a spreadsheet would start to run text, whichever character it takes for the separator."""


class LedgerRow(Attributed, omit_defaults=True):
    session: str
    seq: int
    """With `at` and `turn`, the row's `egress_started` event, or a chat's first `chat_sent`."""
    at: str
    turn: int
    agent: str
    destination: str
    """Where data went. For a measured call, the hosts that it reached, or `no host`."""
    via: ev.Via | Literal["call", "push", "chat"]
    """A turn's route, `call` for a tool's or check's network, `push` to an archive, or `chat`."""
    authority: ev.Authority | Literal["command"]
    """What allowed the egress: `config`, `approval`, or `command` for `sayso archive push`."""
    surface: str | None
    """Where the approval was given. Null without one, as are `client` and `waited_ms`."""
    client: str | None
    """The program behind the approving surface, as it names itself."""
    waited_ms: int | None
    """How long the question was open."""
    bytes: int
    """If measured, request bodies and all sent into tunnels. Else the handoff and later reports."""
    measured: bool
    """Whether all of the row's traffic passed sayso."""
    requests: int | None
    """How many requests and tunnels, or a chat's messages. Null unless measured."""
    files: list[str]
    """The files that the handoff and the engine named."""
    file_count: int | None
    """The number of files, which outlasts `forget`. Null if an older log has lost the names."""
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    """The cost as reported. Like the tokens, null with no report or if any report lacks it."""
    matches: list[int] | None = None
    """In a search: the `seq` of each request that matched."""
    lines_found: int | None = None
    """In a search for a file: how many of its lines were found."""
    unfinished: bool = False
    """Present and true if the log shows no end to the egress, so that more may have left."""
    too_fast: bool = False
    """Present and true if the approval came in under 300 ms, so a program may have given it."""

    @property
    def is_handoff(self) -> bool:
        """Whether the row is an engine's or a tool's egress, and not sayso's own."""
        return self.via not in ("push", "chat")

    def __post_init__(self) -> None:
        self.too_fast = self.waited_ms is not None and self.waited_ms < HUMAN_MS


def ledger_rows(log: Log) -> Iterator[LedgerRow]:
    """A log's ledger. A row is yielded as its egress starts, and grows until its attempt ends."""
    asked: set[str] = set()
    approvals: dict[str | None, ev.PermissionApproved] = {}
    rows: dict[int, LedgerRow] = {}
    copies: dict[str, LedgerRow] = {}
    unfinished: list[LedgerRow] = []
    sent, logged, has_usage = SentTally(), 0, False
    for stored in log.rows():
        record, logged = record_of(stored), logged + len(stored.body)
        for copy in copies.values():
            copy.bytes = logged
        flow = sent.apply(record)
        row = rows.get(sent.handoff.seq) if sent.handoff else None
        new = None
        match event := record.event:
            case ev.PermissionRequest(kind="egress"):
                asked.add(event.request)
            case ev.PermissionApproved() if event.request in asked:
                approvals[event.request] = event
            case ev.EgressStarted():
                new = rows[record.seq] = _row(log, record, event, approvals.get(event.request))
                has_usage = has_usage and not event.leg
                unfinished.append(new)
            case ev.EgressContinued() if row:
                row.files += [path for path in event.files if path not in row.files]
                if event.file_count is None or row.file_count is None:
                    row.file_count = None if record.erased else len(row.files)
                else:
                    row.file_count += event.file_count
            case ev.UsageReported() if row:
                add_usage(row, event, first=not has_usage)
                has_usage = True
            case ev.AttemptFinished() if row:
                row.unfinished = False
            case ev.TurnFinished():
                while unfinished:
                    unfinished.pop().unfinished = False
            case ev.ArchiveJoined(destination) if destination not in copies:
                push = ev.ArchivePushed(log.session, destination, 0, 0, logged, "config")
                new = copies[destination] = _push_row(record, push)
            case ev.ArchivePushed():
                new = _push_row(record, event)
            case ev.ChatSent(surface, destination) if flow and flow.seq == record.seq:
                place = log.session, record.seq, record.at, record.turn
                new = rows[record.seq] = chat_row(*place, surface, destination, bytes=0, requests=0)
            case _:
                pass
        if flow:
            own = rows[flow.seq]
            own.bytes, own.destination = flow.bytes, flow.destination
            own.requests = flow.requests if flow.measured else None
        if new:
            yield new


def chat_row(*place: Any, **known: Any) -> LedgerRow:
    """The ledger's row for all that a session's surface sent to one place."""
    return _own_row(*place, **known, via="chat", authority="config", measured=True)


def _push_row(record: ev.Record, push: ev.ArchivePushed) -> LedgerRow:
    place = push.session, record.seq, record.at, 0, "archive", push.destination
    return _own_row(*place, "push", push.authority, bytes=push.bytes, measured=False, requests=None)


def _own_row(*place: Any, **known: Any) -> LedgerRow:
    """A row for what sayso itself sends, which has no question, file or cost."""
    known |= dict.fromkeys(("surface", "client", "waited_ms"))
    known |= dict.fromkeys(("file_count", "input_tokens", "output_tokens", "cost_usd"), 0)
    return LedgerRow(*place, **known, files=[])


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
        requests=None,
        files=list(egress.files),
        file_count=named if egress.file_count is None else egress.file_count,
        input_tokens=None,
        output_tokens=None,
        cost_usd=None,
        unfinished=True,
    )


def newest_first(rows: Iterable[LedgerRow]) -> list[LedgerRow]:
    return sorted(rows, key=lambda row: (row.at, row.seq, row.session), reverse=True)


def ledger_text(rows: list[LedgerRow], *, whole: bool = True) -> str:
    """The ledger as a table. `whole` says that no row was filtered out or lost to damage."""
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
    return f"{lines}\n{summary}" + (f"\n\n{totals_text(totals)}" if totals else "")


def apart_text(rows: list[LedgerRow]) -> str:
    pushes, chats = ([row for row in rows if row.via == via] for via in ("push", "chat"))
    messages = counted(sum(row.requests or 0 for row in chats), "chat message")
    parts = [f"{counted(len(pushes), 'log')} pushed to an archive"] if pushes else []
    parts += [f"{messages} of {total_of(chats).sent}"] if chats else []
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
    is_erased = row.file_count > 0 and not row.files
    return f"{row.file_count}, names unknown" if is_erased else str(row.file_count)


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
    flag = " (too fast for a person)" if row.too_fast else ""
    return f"approval on {row.surface}{client} in {row.waited_ms / 1000:.1f} s{flag}"
