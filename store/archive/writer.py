"""Changing the archive: adding to it, and the pruning that only its owner can do."""

from collections.abc import Sequence
from pathlib import Path
from typing import Final, LiteralString, NamedTuple

import psycopg
from psycopg import sql
from psycopg.rows import class_row

from ...events.codec import GENESIS, Row
from ..reader import read_page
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
