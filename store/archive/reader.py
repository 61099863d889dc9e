"""Reading the archive: from small indexed tables where it can, and else from the events."""

from collections.abc import Iterator
from typing import Any, Final, LiteralString, NamedTuple

from psycopg.rows import class_row, dict_row

from ...events import SaysoError
from ...events.codec import Row
from ..reader import PAGE_ROWS
from .connection import Archive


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
