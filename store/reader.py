"""Finding logs, reading one a page at a time, checking its chain, and decoding what passes."""

import secrets
import sqlite3
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Final

import msgspec

from ..events import Record, SaysoError
from ..events.codec import GENESIS, Row, chain_hash, content_digest, decode
from .schema import APPLICATION_ID, FORMAT_VERSION, LogError

PAGE_ROWS: Final = 2000
PAGE_CHARS: Final = 2_000_000

_ROWS: Final = """
SELECT seq, at, turn, type, body, digest, hash, salt, text FROM events LEFT JOIN content USING (seq)
"""
_BARE_ROWS: Final = "SELECT seq, at, turn, type, body, digest, hash, NULL, NULL FROM events"
_PAGE: Final = " WHERE seq > ? ORDER BY seq LIMIT ?"
_LANDMARKS: Final = f"""{_ROWS} WHERE seq IN (
    1,
    (SELECT min(seq) FROM events JOIN content USING (seq) WHERE type = 'turn_started'),
    (SELECT max(seq) FROM events)
) ORDER BY seq
"""


class BadEventError(LogError):
    def __init__(self, seq: int, problem: str) -> None:
        super().__init__(f"Event {seq} {problem}.")
        self.seq = seq


def verified(rows: Iterable[Row]) -> Iterator[Row]:
    """Pass rows on for as long as they form an unbroken chain from the first event."""
    previous, expected = GENESIS, 1
    for row in rows:
        if row.seq != expected:
            raise BadEventError(expected, f"is missing or out of place: {row.seq} stands there")
        # No digest is hashed as an empty one, so an empty one must not pass for none.
        if row.hash != chain_hash(previous, row) or row.digest == "":
            raise BadEventError(row.seq, "does not match its hash")
        if row.content is not None and row.digest != content_digest(row.salt or "", row.content):
            raise BadEventError(row.seq, "has content that does not match its digest")
        yield row
        previous, expected = row.hash, expected + 1
    if expected == 1:
        raise BadEventError(1, "is missing: the log is empty")


def record_of(row: Row) -> Record:
    try:
        return decode(row)
    except (msgspec.DecodeError, TypeError, RecursionError) as error:
        raise BadEventError(row.seq, f"cannot be read as {row.type}: {error}") from error


def read_rows(path: Path, after: int = 0, *, content: bool = True) -> Iterator[Row]:
    while True:
        page, is_full = _read(path, after, content)
        yield from page
        if not is_full:
            return
        after = page[-1].seq


def read_page(path: Path, after: int, *, content: bool = True) -> list[Row]:
    return _read(path, after, content)[0]


def _read(path: Path, after: int, content: bool) -> tuple[list[Row], bool]:
    query = (_ROWS if content else _BARE_ROWS) + _PAGE
    page: list[Row] = []
    size = 0
    # From the start means from any number: a row that was slipped in below 1 must show.
    with (
        _connect(path) as db,
        closing(db.execute(query, (after or -(2**63), PAGE_ROWS))) as cursor,
    ):
        for row in map(Row._make, cursor):
            page.append(row)
            size += len(row.content or "")
            if size > PAGE_CHARS:
                return page, True
    return page, len(page) == PAGE_ROWS


def read_landmarks(path: Path) -> list[Row]:
    """A log's first event, first prompt that is kept, and last event, all unverified."""
    with _connect(path) as db:
        return list(map(Row._make, db.execute(_LANDMARKS)))


def read_rows_of(path: Path, types: Sequence[str]) -> list[Row]:
    """A log's events of some types, unverified."""
    query = f"{_ROWS} WHERE type IN ({', '.join('?' * len(types))}) ORDER BY seq"
    with _connect(path) as db:
        return list(map(Row._make, db.execute(query, types)))


def check_pages(path: Path) -> None:
    """Have SQLite check a log's file. A garbled page can hide events, yet leave a good chain."""
    try:
        with closing(_open_read_only(path)) as db:
            [(found,)] = db.execute("PRAGMA quick_check(1)")
    except (sqlite3.Error, UnicodeDecodeError) as error:
        found = str(error)
    if found != "ok":
        problem = found.rpartition("\n")[2]
        raise LogError(f"The log {path} is damaged, and was left as it is. SQLite says: {problem}.")


@contextmanager
def _connect(path: Path) -> Generator[sqlite3.Connection]:
    try:
        with closing(_open_read_only(path)) as db:
            if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise LogError(f"{path} is not a sayso log, or is damaged. It was left as it is.")
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                raise LogError(f"{path} has log format {version}. Upgrade sayso to read it.")
            yield db
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite can quote a garbled schema.
        raise LogError(f"Cannot read the log {path}: {error}. It was left as it is.") from error


def _open_read_only(path: Path) -> sqlite3.Connection:
    """Open a log, even on a read-only or full disk, where no WAL side files can be made.

    A live writer would have made them already. So there is none, and no need for locks.
    """
    uri = f"{path.absolute().as_uri()}?mode=ro"
    db = sqlite3.connect(uri, uri=True)
    try:
        db.execute("PRAGMA user_version")
    except sqlite3.Error as error:
        db.close()
        if not error.sqlite_errorname.startswith(
            ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_IOERR_SHM")
        ):
            raise
    else:
        return db
    wal = Path(f"{path.resolve()}-wal")
    if not (wal.exists() and wal.stat().st_size):
        return sqlite3.connect(f"{uri}&immutable=1", uri=True)
    # `immutable` would ignore the events in the WAL. This way its index is built in memory.
    db = sqlite3.connect(f"{uri}&vfs=unix-none", uri=True)
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    return db


def new_log_path(folder: Path) -> Path:
    return folder / f"{secrets.token_hex(6)}.db"


def all_logs(folder: Path) -> list[Path]:
    """Every log, the most recently written first."""
    return sorted(folder.glob("*.db"), key=last_written, reverse=True)


def find_log(folder: Path, name: str) -> Path:
    """The log that an id, a unique prefix of one, `last` or a path names."""
    wanted = name.strip().lower()
    if wanted == "last":
        if logs := all_logs(folder):
            return logs[0]
        raise SaysoError(f"There is no session in {folder} yet.")
    found = [path for path in folder.glob("*.db") if wanted and path.stem.startswith(wanted)]
    if len(found) == 1:
        return found[0]
    if found:
        some = ", ".join(sorted(path.stem for path in found)[:5])
        raise SaysoError(f"{name!r} starts {len(found)} session ids ({some}). Give more of it.")
    if Path(name).is_file():
        return Path(name)
    raise SaysoError(f"There is no session {name!r}. `sayso replay list` shows them all.")


def last_written(path: Path) -> int:
    # A live log's newest events are in its WAL. An empty WAL only shows that someone read it.
    with suppress(OSError):
        if (wal := Path(f"{path}-wal").stat()).st_size:
            return wal.st_mtime_ns
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return 0
