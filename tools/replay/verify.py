"""Checking that a log is as it was written, and that what it tells of was allowed."""

import re

from ...core.text import counted, printable
from ...events import ContentErased, SaysoError
from ...store.reader import BadEventError, record_of
from ...store.schema import LogError
from .audit import Audit
from .logs import Attributed, Log
from .tables import user_text


class Verification(Attributed):
    session: str
    ok: bool = True
    events: int = 0
    """How many events had passed by the end, or by the time a failure showed."""
    head: str | None = None
    """The hash of the last event that passed."""
    bad_seq: int | None = None
    problem: str | None = None
    without_content: int = 0
    """How many events had content that is not there."""
    after_head: int | None = None
    """How many events follow the head that was kept elsewhere, if one was given and found."""
    archived: int | None = None
    """How many events the archive has, if the log was checked against one."""

    def __str__(self) -> str:
        verdict = self._findings() if self.ok else f"FAILED. {self.problem}"
        whose = f" ({user_text(self.user, self.login)} on {self.machine})" if self.login else ""
        return printable(f"{self.session}{whose}: {verdict}")

    def _findings(self) -> str:
        parts = [f"ok, {counted(self.events, 'event')}, head {self.head}"]
        if self.archived == 0:
            parts.append("NOT COMPARED, as this login sees no copy of it in the archive")
        elif self.archived:
            parts.append(f"the archive has {self.archived:,} of them")
        elif self.after_head is not None:
            parts.append(f"the given head is followed by {counted(self.after_head, 'event')}")
        if self.without_content:
            parts.append(
                f"{counted(self.without_content, 'event')} with content erased or left out"
            )
        return "; ".join(parts)


def verify(log: Log, head: str | None = None) -> Verification:
    """Check a log's chain, content and consent, and that it holds a `head` kept elsewhere."""
    kept = None if head is None else _as_hash(head)
    result = Verification(log.session)
    if log.origin:
        result.machine, result.user, result.login = log.origin
    try:
        _walk(log, kept, result)
    except LogError as error:
        result.ok, result.problem = False, str(error)
        result.bad_seq = error.seq if isinstance(error, BadEventError) else None
    return result


def _walk(log: Log, kept: str | None, result: Verification) -> None:
    audit = Audit()
    unexplained: list[int] = []
    kept_seq = None
    for row in log.rows():
        record = record_of(row)
        audit.check(record)
        result.events, result.head = row.seq, row.hash
        if row.hash == kept:
            kept_seq = row.seq
        if record.erased:
            result.without_content += 1
            unexplained.append(row.seq)
        if isinstance(erasure := record.event, ContentErased):
            unexplained = [seq for seq in unexplained if not erasure.first <= seq <= erasure.last]
    audit.finish()
    if kept and not kept_seq:
        raise LogError(
            f"No event has the hash {kept}: the log was cut short or rewritten,"
            " or the hash is another session's."
        )
    result.after_head = result.events - kept_seq if kept_seq else None
    if unexplained and not log.exported:
        raise BadEventError(unexplained[0], "has lost its content, and no erasure is recorded")


def _as_hash(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", digits := text.strip().lower()):
        raise SaysoError(f"{text!r} is not a hash. Give all 64 hex digits that `verify` printed.")
    return digits
