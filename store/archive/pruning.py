"""Deleting from the archive, which only its owner can do."""

from typing import Final

from psycopg import sql

from .connection import Archive, ArchiveError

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


def prune(archive: Archive, before: str, *, whole: bool, really: bool) -> int:
    """How many sessions ended before that time, and still had content, or with `whole` events."""
    if archive.version < 3:
        raise ArchiveError("The archive's schema is too old to prune. Run `sayso archive init`.")
    with archive.using() as db, db.transaction():
        ids = [id for (id,) in db.execute(_OLD, {"before": before, "whole": whole})]
        if really:
            for table in _TABLES if whole else _TABLES[:1]:
                delete = sql.SQL("DELETE FROM sayso.{} WHERE session = ANY (%s)")
                db.execute(delete.format(sql.Identifier(table)), (ids,))
            db.execute(_MARK, (whole, ids))
    return len(ids)
