"""Reading the archive's tables, adding to them, and the pruning that only its owner can do."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Final, LiteralString, NamedTuple

import psycopg
from psycopg import sql
from psycopg.rows import class_row, dict_row

from ...events import SaysoError
from ...events.codec import GENESIS, Row
from ..reader import PAGE_ROWS, read_page
from ..schema import LogError
from .connection import Archive

DIFFERS: Final = "Its chain differs from the archived one, which stays as it is."
_EVENT_TYPES: Final = "int4 int4 text int4 text text text text"
_FOREIGN: Final = "Another login has archived a session of that id."

_HEAD: Final = (
    'id, session, head_seq, head_hash, content_seq, machine, "user", folder, '
    "login = session_user AS is_own"
)
_TABLES: Final = ("content", "events", "turns", "attempts", "approvals", "pushes")
_OLD: Final = """
SELECT id FROM sayso.sessions s WHERE updated < %(before)s::timestamptz AND CASE WHEN %(whole)s
    THEN pruned_seq < head_seq
    ELSE content_seq < head_seq OR EXISTS (SELECT FROM sayso.content WHERE session = s.id) END
ORDER BY session FOR UPDATE
"""
_MARK: Final = """
UPDATE sayso.sessions
SET content_seq = head_seq, pruned_seq = CASE WHEN %s THEN head_seq ELSE pruned_seq END
WHERE id = ANY (%s)
"""


class Archived(NamedTuple):
    id: int
    session: str
    machine: str
    user: str
    login: str
    is_pruned: bool
    has_events: bool


def _as_text(time: LiteralString) -> LiteralString:
    return f"""to_char({time} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')"""


def _destination(row: LiteralString, is_measured_call: LiteralString) -> LiteralString:
    """SQL for a row's destination. A measured call's is the hosts that it really reached."""
    return f"""CASE WHEN {is_measured_call} THEN (
    SELECT coalesce(string_agg(DISTINCT host, ', ' ORDER BY host), 'no host')
    FROM sayso.events e, substring(e.body COLLATE "C" FROM '"destination":"([^"]*)"') host
    WHERE e.session = s.id AND e.seq > {row}.seq AND e.turn = {row}.turn
      AND e.type IN ('request_sent', 'tunnel_opened')
      AND substring(e.body FROM '"egress":([0-9]+)') = {row}.seq::text
) ELSE destination END AS destination"""


_ORIGIN: Final = 's.machine, s."user", s.login'
TURNS: Final = f"""
SELECT s.session, turn, {_as_text("at")} AS at, agents, left_machine, outcome, verified, {_ORIGIN}
FROM sayso.turns t JOIN sayso.sessions s ON s.id = t.session
"""
ATTEMPTS: Final = f"""
SELECT s.session, turn, {_as_text("at")} AS at, agent, {_destination("a", "is_call AND measured")},
       bytes, input_tokens, output_tokens, cost_usd, outcome, cause, is_call, via,
       coalesce(measured, false) AS measured, {_ORIGIN}
FROM sayso.attempts a JOIN sayso.sessions s ON s.id = a.session
"""
LEDGER: Final = f"""
SELECT session, seq, {_as_text("at")} AS at, turn, agent, via, authority, surface, client,
       waited_ms, bytes, input_tokens, output_tokens, cost_usd, measured, requests, file_count,
       {_destination("s", "via = 'call' AND measured")}, {_ORIGIN},
       ARRAY(SELECT (SELECT text FROM sayso.content c WHERE (c.session, c.seq) = (s.id, n))
             FROM unnest(egress_seqs) n ORDER BY n) AS content,
       EXISTS (SELECT FROM sayso.attempts a WHERE a.session = s.id AND a.outcome IS NULL
               AND a.egress_seqs[1] = s.seq)
       AND NOT EXISTS (SELECT FROM sayso.turns t WHERE (t.session, t.turn) = (s.id, s.turn)
                       AND t.outcome IS NOT NULL) AS unfinished
FROM sayso.ledger s
"""
SUMMARIES: Final = f"""
SELECT session, {_as_text("coalesce(started, updated)")} AS started,
       {_as_text("updated")} AS updated, {_ORIGIN},
       (SELECT coalesce(max(turn), 0) FROM sayso.turns WHERE session = s.id) AS turns,
       (SELECT outcome FROM sayso.turns WHERE session = s.id AND outcome IS NOT NULL
        ORDER BY seq DESC LIMIT 1) AS outcome,
       (SELECT coalesce(sum(bytes), 0)::bigint FROM sayso.attempts WHERE session = s.id) AS bytes,
       NOT EXISTS (SELECT FROM sayso.attempts WHERE session = s.id AND NOT measured) AS measured,
       (SELECT text FROM sayso.content WHERE session = s.id AND seq = 1) AS opening,
       (SELECT text FROM sayso.content c JOIN sayso.events USING (session, seq)
        WHERE s.content_seq > 0 AND c.session = s.id AND type = 'turn_started'
        ORDER BY seq LIMIT 1) AS first_prompt
FROM sayso.sessions s WHERE head_seq > 0
AND EXISTS (SELECT FROM sayso.events WHERE session = s.id)
"""
# No cast in it can fail, whatever a writer has sent.
WORKSPACES: Final = """
SELECT s.session, e.seq, c.text FROM sayso.sessions s
JOIN sayso.events e ON e.session = s.id AND type IN ('session_started', 'session_resumed')
AND s.content_seq > 0
LEFT JOIN sayso.content c ON (c.session, c.seq) = (e.session, e.seq)
"""
CHATS: Final = rf"""
SELECT s.session, min(seq) AS seq, min(at) AS at, (array_agg(turn ORDER BY seq))[1] AS turn,
       coalesce(substring(body FROM '"surface":"([^"]*)"'), '') AS agent, count(*) AS requests,
       coalesce(substring(body FROM '"destination":"([^"]*)"'), '') AS destination, {_ORIGIN},
       coalesce(sum(substring(body FROM '"bytes":(\d{{1,9}})')::bigint), 0)::bigint AS bytes
FROM sayso.events e JOIN sayso.sessions s ON s.id = e.session WHERE type = 'chat_sent'
GROUP BY s.id, agent, destination
"""
_ROWS: Final = """
SELECT seq, at, turn, type, body, digest, hash, salt, text AS content
FROM sayso.events LEFT JOIN sayso.content USING (session, seq)
WHERE session = %s AND seq > %s ORDER BY seq LIMIT %s
"""


def find_sessions(archive: Archive, name: str | None) -> list[Archived]:
    """The session that an id, a unique prefix or `last` names, or else all, newest first."""
    wanted = (name or "").strip().lower()
    prefix, limit = ("", 1) if wanted == "last" else (wanted, None if name is None else 2)
    with archive.using() as db, db.cursor(row_factory=class_row(Archived)) as cursor:
        found = cursor.execute(
            f"SELECT id, session, {_ORIGIN}, pruned_seq > 0 AS is_pruned,"
            " EXISTS (SELECT FROM sayso.events WHERE session = s.id) AS has_events"
            " FROM sayso.sessions s"
            " WHERE head_seq > 0 AND starts_with(session, %s) ORDER BY updated DESC LIMIT %s",
            (prefix, limit),
        ).fetchall()
    if name is None or (wanted and len(found) == 1):
        return found
    if wanted and found:
        raise SaysoError(f"{name!r} starts more than one session's id. Give more of it.")
    raise SaysoError(f"The archive has no session {name!r}. `sayso replay list --from` shows all.")


def read_rows(archive: Archive, id: int) -> Iterator[Row]:
    after = -1
    while True:
        with archive.using() as db:
            page = list(map(Row._make, db.execute(_ROWS, (id, after, PAGE_ROWS), binary=True)))
        yield from page
        if len(page) < PAGE_ROWS:
            return
        after = page[-1].seq


def select(
    archive: Archive, query: LiteralString, id: int | None = None, since: str | None = None
) -> list[dict[str, Any]]:
    """The rows of a query of this module: all, or those of one session or from some time on."""
    tests: list[LiteralString] = []
    if id is not None:
        tests.append("s.id = %(id)s")
    if since is not None:
        tests.append("at >= %(since)s::timestamptz")
    where = f" WHERE {' AND '.join(tests)}" if tests else ""
    with archive.using() as db, db.cursor(row_factory=dict_row) as cursor:
        return cursor.execute(query + where, {"id": id, "since": since}).fetchall()


class Pusher(NamedTuple):
    """Who pushes a log, by their own word."""

    machine: str
    user: str
    folder: str
    """Tells one user's data folders apart, without naming them."""


class ArchivedHead(NamedTuple):
    """How far the archive has a session."""

    id: int = 0
    session: str = ""
    head_seq: int = 0
    head_hash: str = GENESIS
    content_seq: int = 0
    machine: str = ""
    user: str = ""
    folder: str = ""
    is_own: bool = True
    """The session belongs to the login that asks."""


class ChainPiece(NamedTuple):
    """A run of one session's verified events, and the content to send with them."""

    session: str
    previous: str
    """The hash before the first of `events`."""
    events: list[Row]
    content: list[Row]


class Appended(NamedTuple):
    events: int
    contents: int
    sessions: set[str]
    refused: dict[str, str]


def read_heads(archive: Archive) -> dict[str, ArchivedHead]:
    """The heads of the sessions that a login may see: a writer's own, or for an auditor all."""
    with archive.using() as db, db.cursor(row_factory=class_row(ArchivedHead)) as cursor:
        heads = cursor.execute(f"SELECT {_HEAD} FROM sayso.sessions WHERE head_seq > 0")
        return {head.session: head for head in heads}


def append(archive: Archive, pusher: Pusher, pieces: Sequence[ChainPiece]) -> Appended:
    """Add pieces of chains to the archive in one transaction, at most one of each session."""
    sessions: set[str] = set()
    refused: dict[str, str] = {}
    events: list[tuple[object, ...]] = []
    content: list[tuple[object, ...]] = []
    with archive.using() as db, db.transaction():
        heads = _claim(db, pusher, [piece.session for piece in pieces])
        for piece in pieces:
            if not (head := heads.get(piece.session)):
                refused[piece.session] = _FOREIGN
            elif (new := _beyond(head, piece)) is None:
                refused[piece.session] = DIFFERS
            else:
                texts = [row for row in piece.content if row.seq > head.content_seq]
                events += [(head.id, *row[:7]) for row in new]
                content += [(head.id, row.seq, row.salt, row.content) for row in texts]
                sessions.update([piece.session] if new or texts else [])
        _copy(db, "events", _EVENT_TYPES, events)
        _copy(db, "content", "int4 int4 text text", content)
    return Appended(len(events), len(content), sessions, refused)


def extend(archive: Archive, pusher: Pusher, log: Path, end: int) -> int:
    """Add a page of a log's events, none past `end`. Returns how far the two chains now agree."""
    with archive.using() as db, db.transaction():
        if not (head := _claim(db, pusher, [log.stem]).get(log.stem)):
            raise LogError(_FOREIGN)
        rows = read_page(log, max(head.head_seq - 1, 0), content=False)
        if not rows or (head.head_seq and rows.pop(0).hash != head.head_hash):
            raise LogError(f"Session {log.stem} cannot be archived. {DIFFERS}")
        new = [(head.id, *row[:7]) for row in rows if row.seq <= end]
        if not new and head.head_seq < end:
            raise LogError(f"The log {log} has lost its last events.")
        _copy(db, "events", _EVENT_TYPES, new)
    return head.head_seq + len(new)


def _copy(
    db: psycopg.Connection, table: LiteralString, types: str, rows: Sequence[tuple[object, ...]]
) -> None:
    if rows:
        with db.cursor().copy(f"COPY sayso.{table} FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(types.split())
            for row in rows:
                copy.write_row(row)


def _claim(db: psycopg.Connection, pusher: Pusher, sessions: list[str]) -> dict[str, ArchivedHead]:
    with db.cursor(row_factory=class_row(ArchivedHead)) as cursor:
        cursor.execute(f"SELECT {_HEAD} FROM sayso.claim(%s, %s, %s, %s)", (sessions, *pusher))
        return {head.session: head for head in cursor}


def _beyond(head: ArchivedHead, piece: ChainPiece) -> list[Row] | None:
    """The events that the archive lacks, or None if its head is not on their chain."""
    if not piece.events or head.head_seq > piece.events[-1].seq:
        return []
    had = head.head_seq - piece.events[0].seq + 1
    if had < 0 or head.head_hash != (piece.events[had - 1].hash if had else piece.previous):
        return None
    return piece.events[had:]


def prune(archive: Archive, before: str, *, whole: bool, really: bool) -> int:
    """Count the sessions older than `before`. If `really`, delete content, or `whole` logs."""
    with archive.using() as db, db.transaction():
        ids = [id for (id,) in db.execute(_OLD, {"before": before, "whole": whole})]
        if really:
            for table in _TABLES if whole else _TABLES[:1]:
                delete = sql.SQL("DELETE FROM sayso.{} WHERE session = ANY (%s)")
                db.execute(delete.format(sql.Identifier(table)), (ids,))
            db.execute(_MARK, (whole, ids))
    return len(ids)
