"""Reading a log, a page at a time, so that memory is bounded and the writer is never held up."""

import sqlite3
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Final

from ..events.codec import Row
from .file import open_read_only
from .schema import APPLICATION_ID, FORMAT_VERSION, LogError

PAGE_ROWS: Final = 2000
PAGE_CHARS: Final = 2_000_000

_ROWS: Final = """
SELECT seq, at, turn, type, body, digest, hash, salt, text FROM events LEFT JOIN content USING (seq)
"""
_SELECT: Final = f"{_ROWS} WHERE seq > ? ORDER BY seq LIMIT ?"
_LANDMARKS: Final = f"""{_ROWS} WHERE seq IN (
    1,
    (SELECT min(seq) FROM events JOIN content USING (seq) WHERE type = 'turn_started'),
    (SELECT max(seq) FROM events)
) ORDER BY seq
"""


def read_rows(path: Path, after: int = 0) -> Iterator[Row]:
    while page := read_page(path, after):
        yield from page
        after = page[-1].seq


def read_page(path: Path, after: int) -> list[Row]:
    page: list[Row] = []
    size = 0
    # From the start means from any number: a row that was slipped in below 1 must show.
    with (
        _connect(path) as db,
        closing(db.execute(_SELECT, (after or -(2**63), PAGE_ROWS))) as cursor,
    ):
        for row in map(Row._make, cursor):
            page.append(row)
            size += len(row.content or "")
            if size > PAGE_CHARS:
                break
    return page


def read_landmarks(path: Path) -> list[Row]:
    """The first event, the first prompt that is kept, and the last event. They are not verified."""
    with _connect(path) as db:
        return list(map(Row._make, db.execute(_LANDMARKS)))


@contextmanager
def _connect(path: Path) -> Generator[sqlite3.Connection]:
    try:
        with closing(open_read_only(path)) as db:
            if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise LogError(f"{path} is not a sayso log, or is damaged. It was left as it is.")
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                raise LogError(f"{path} has log format {version}. Upgrade sayso to read it.")
            yield db
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite can quote a garbled schema.
        raise LogError(f"Cannot read the log {path}: {error}. It was left as it is.") from error
