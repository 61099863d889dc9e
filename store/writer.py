"""The one writer of a log.

An append returns only once its events are on disk. After any failure the writer refuses all
further work, since it can no longer know what the file holds.
"""

import sqlite3
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

import aiosqlite
import anyio
from anyio import to_thread

from ..disk import locked, sync
from ..events import ContentErased, Event, Record
from ..events.codec import GENESIS, Row, encode
from . import schema
from .reader import BadEventError, check_pages, read_page, read_rows, record_of, verified
from .schema import LogError


class LogBusyError(LogError):
    """Another process is the log's writer."""


class Writer:
    def __init__(self, path: Path, db: aiosqlite.Connection, head: Row) -> None:
        self.path = path
        self.head = head
        self._db = db
        self._failure: LogError | None = None
        self._left = _on_disk(path)

    async def append(self, events: Sequence[Event], turn: int) -> list[Record]:
        """Commit events together. Callers take turns, and do not cancel."""
        rows = list(_chained(events, turn, self.head.seq, self.head.hash))
        with self._writing():
            await self._db.execute(schema.insert(len(events)), list(chain(*rows)))
            if any(isinstance(event, ContentErased) for event in events):
                # secure_delete has zeroed the freed pages; this empties the WAL of old copies.
                await self._db.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
        self.head = rows[-1]
        return [Record(row.seq, row.at, turn, e) for row, e in zip(rows, events, strict=True)]

    async def compact(self) -> None:
        """Rewrite the file without its free pages, and empty the WAL."""
        with self._writing():
            await self._db.execute("VACUUM")
            [(busy, *_)] = await self._db.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise LogError(f"A program is reading {self.path}, so old copies remain. Try again.")

    async def read_after(self, seq: int) -> list[Record]:
        return await to_thread.run_sync(lambda: list(map(record_of, read_page(self.path, seq))))

    @contextmanager
    def _writing(self) -> Generator[None]:
        """Fail a write if the log was deleted or replaced, where SQLite would report success."""
        if self._failure:
            raise self._failure
        try:
            before = _on_disk(self.path)
            if before == self._left:
                yield
                self._left = _on_disk(self.path)
                if self._left[:2] == before[:2]:
                    return
            raise sqlite3.OperationalError("another program has replaced or changed it")
        except (OSError, sqlite3.Error) as error:
            self._failure = _cannot_write(self.path, error)
            raise self._failure from error


def _on_disk(path: Path) -> tuple[int, ...]:
    """The inodes of a log and its WAL, and then what shows a write to them."""
    log, wal = path.stat(), Path(f"{path}-wal").stat()
    return log.st_ino, wal.st_ino, log.st_size, wal.st_size, log.st_mtime_ns


def create_log(path: Path, *events: Event) -> None:
    """Make a log that appears whole or not at all, already in WAL mode, with its first events."""
    draft = path.with_suffix(".new")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.touch(mode=0o600, exist_ok=False)
        try:
            with closing(sqlite3.connect(draft, isolation_level=None)) as db:
                db.executescript("PRAGMA synchronous = OFF;" + schema.TABLES + schema.WRITER_VIEW)
                db.executemany(schema.insert(1), _chained(events, 0, 0, GENESIS))
                db.execute("PRAGMA journal_mode = WAL")
            sync(draft)
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
        sync(path.parent)
    except (OSError, sqlite3.Error) as error:
        raise _cannot_write(path, error) from error


@asynccontextmanager
async def open_writer(path: Path, replay: Callable[[Record], None]) -> AsyncGenerator[Writer]:
    """Lock a log, verify it while passing each event to `replay`, and open it for appending."""
    with _locked(path):
        head = await to_thread.run_sync(_replay, path, replay)
        db = aiosqlite.connect(
            f"{path.absolute().as_uri()}?mode=rw", uri=True, isolation_level=None
        )
        try:
            try:
                with anyio.CancelScope(shield=True):
                    await db
                    await db.executescript(
                        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
                        " PRAGMA secure_delete = ON;"
                        "PRAGMA temp_store = MEMORY;" + schema.WRITER_VIEW
                    )
            except sqlite3.Error as error:
                raise _cannot_write(path, error) from error
            yield Writer(path, db, head)
        finally:
            with anyio.CancelScope(shield=True):
                await db.close()


def _locked(path: Path) -> ExitStack:
    held = ExitStack()
    try:
        held.enter_context(locked(path.with_suffix(".lock")))
    except BlockingIOError:
        raise LogBusyError(f"Session {path.stem} is open in another process.") from None
    except OSError as error:
        raise _cannot_write(path, error) from error
    return held


def _replay(path: Path, replay: Callable[[Record], None]) -> Row:
    head = None
    try:
        for head in verified(read_rows(path)):
            replay(record_of(head))
    except BadEventError as error:
        raise LogError(f"The log {path} is damaged, and was left as it is. {error}") from error
    check_pages(path)
    assert head, "an empty log does not verify"
    return head


def _chained(events: Sequence[Event], turn: int, last_seq: int, previous: str) -> Iterator[Row]:
    at = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    for seq, event in enumerate(events, last_seq + 1):
        yield (row := encode(event, seq=seq, at=at, turn=turn, previous=previous))
        previous = row.hash


def _cannot_write(path: Path, error: Exception) -> LogError:
    cause = error.strerror if isinstance(error, OSError) else error
    return LogError(
        f"Cannot write the log {path}: {cause}. Without its log, sayso runs and sends nothing."
        " Check the folder's free space and permissions."
    )
