"""The layout of a log file."""

from typing import Final

from ..events import SaysoError

APPLICATION_ID: Final = int.from_bytes(b"says")
FORMAT_VERSION: Final = 1

TABLES: Final = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE events (
    seq    INTEGER PRIMARY KEY,
    at     TEXT NOT NULL,
    turn   INTEGER NOT NULL,
    type   TEXT NOT NULL,
    body   TEXT NOT NULL,
    digest TEXT,
    hash   TEXT NOT NULL
);
CREATE TABLE content (
    seq  INTEGER PRIMARY KEY REFERENCES events,
    salt TEXT NOT NULL,
    text TEXT NOT NULL
);
"""

# Writing through a view makes a batch one statement, and so atomic with no transaction to leave
# open. The view is temporary: it belongs to the writer's connection, not to the file.
WRITER_VIEW: Final = """
CREATE TEMP VIEW rows (seq, at, turn, type, body, digest, hash, salt, text) AS
    SELECT 0, 0, 0, 0, 0, 0, 0, 0, 0;
CREATE TEMP TRIGGER append INSTEAD OF INSERT ON rows BEGIN
    INSERT INTO events VALUES (new.seq, new.at, new.turn, new.type, new.body, new.digest, new.hash);
    INSERT INTO content SELECT new.seq, new.salt, new.text WHERE new.text IS NOT NULL;
    DELETE FROM content WHERE new.type = 'content_erased'
        AND seq BETWEEN json_extract(new.body, '$.first') AND json_extract(new.body, '$.last');
END;
"""


class LogError(SaysoError):
    """A log cannot be read, written or trusted."""


def insert(count: int) -> str:
    return "INSERT INTO rows VALUES " + ", ".join(["(?, ?, ?, ?, ?, ?, ?, ?, ?)"] * count)
