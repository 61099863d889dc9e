"""Adding to the archive. Whatever another process has added meanwhile is not sent again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

import psycopg
from psycopg.rows import class_row

from ...events.codec import GENESIS, Row
from .connection import Archive

DIFFERS: Final = "Its chain differs from the archived one, which stays as it is."
_FOREIGN: Final = "Another login has archived a session of that id."


class Pusher(NamedTuple):
    machine: str
    user: str
    folder: str
    """Tells one user's data folders apart, without naming them."""


class Head(NamedTuple):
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
    """It belongs to the login that asks."""


class Piece(NamedTuple):
    """Part of a verified chain."""

    session: str
    previous: str
    """The hash before the first of `events`."""
    events: list[Row]
    content: list[Row]


@dataclass(slots=True)
class Appended:
    events: int = 0
    contents: int = 0
    sessions: set[str] = field(default_factory=set[str])
    refused: dict[str, str] = field(default_factory=dict[str, str])


_HEAD: Final = (
    'id, session, head_seq, head_hash, content_seq, machine, "user", folder, '
    "login = session_user AS is_own"
)


def read_heads(archive: Archive) -> dict[str, Head]:
    """Those that this login may see: a writer's own, or for an auditor everyone's."""
    with archive.using() as db, db.cursor(row_factory=class_row(Head)) as cursor:
        heads = cursor.execute(f"SELECT {_HEAD} FROM sayso.sessions WHERE head_seq > 0")
        return {head.session: head for head in heads}


def append(archive: Archive, pusher: Pusher, pieces: Sequence[Piece]) -> Appended:
    """One transaction, with at most one piece of each session."""
    result = Appended()
    events: list[tuple[int, list[Row]]] = []
    content: list[tuple[int, list[Row]]] = []
    with archive.using() as db, db.transaction():
        heads = _claim(db, pusher, [piece.session for piece in pieces])
        for piece in pieces:
            if not (head := heads.get(piece.session)):
                result.refused[piece.session] = _FOREIGN
            elif (new := _beyond(head, piece)) is None:
                result.refused[piece.session] = DIFFERS
            else:
                texts = [row for row in piece.content if row.seq > head.content_seq]
                events.append((head.id, new))
                content.append((head.id, texts))
                result.events += len(new)
                result.contents += len(texts)
                result.sessions.update([piece.session] if new or texts else [])
        if result.events:
            with db.cursor().copy("COPY sayso.events FROM STDIN (FORMAT binary)") as copy:
                copy.set_types(["int4", "int4", "text", "int4", "text", "text", "text", "text"])
                for id, rows in events:
                    for row in rows:
                        copy.write_row((id, *row[:7]))
        if result.contents:
            with db.cursor().copy("COPY sayso.content FROM STDIN (FORMAT binary)") as copy:
                copy.set_types(["int4", "int4", "text", "text"])
                for id, rows in content:
                    for row in rows:
                        copy.write_row((id, row.seq, row.salt, row.content))
    return result


def _claim(db: psycopg.Connection, pusher: Pusher, sessions: list[str]) -> dict[str, Head]:
    with db.cursor(row_factory=class_row(Head)) as cursor:
        cursor.execute(f"SELECT {_HEAD} FROM sayso.claim(%s, %s, %s, %s)", (sessions, *pusher))
        return {head.session: head for head in cursor}


def _beyond(head: Head, piece: Piece) -> list[Row] | None:
    """The events that the archive lacks, or None if its head is not on their chain."""
    if not piece.events or head.head_seq > piece.events[-1].seq:
        return []
    had = head.head_seq - piece.events[0].seq + 1
    if had < 0 or head.head_hash != (piece.events[had - 1].hash if had else piece.previous):
        return None
    return piece.events[had:]
