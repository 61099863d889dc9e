"""The logs that a replay command reads."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final, NamedTuple, TypeVar

from msgspec import Struct

from ...core.text import printable
from ...events import Record, SessionStarted
from ...events.codec import Row
from ...store.catalog import all_logs, find_log
from ...store.chain import record_of, verified
from ...store.jsonl import read_export
from ...store.reader import check_pages, read_rows
from ...store.schema import LogError

_T = TypeVar("_T")
_SQLITE_HEADER: Final = b"SQLite format 3\0"


class Origin(NamedTuple):
    """Whose an archived session is. The login is proved, and the rest is that login's word."""

    machine: str
    user: str
    login: str

    def __str__(self) -> str:
        return printable(f"{self.user} on {self.machine}, as {self.login}")


class Attributed(Struct, kw_only=True):
    """A result that says whose session it is from. All are None for this machine's own logs."""

    machine: str | None = None
    user: str | None = None
    login: str | None = None


@dataclass(frozen=True, slots=True)
class Log:
    session: str
    rows: Callable[[], Iterator[Row]]
    """Gives every row from the first, for as long as the chain holds. Then a `LogError`."""
    exported: bool = False
    """Whether this is a copy, from which content may have been left out."""
    origin: Origin | None = None
    """None for this machine's own logs, and for files."""

    @property
    def origin_fields(self) -> dict[str, str]:
        return self.origin._asdict() if self.origin else {}

    def records(self) -> Iterator[Record]:
        return map(record_of, self.rows())


def open_log(path: Path) -> Log:
    """The log in a file. Damage shows when it is read, not here."""
    # The name is tried first: closing a database file drops the locks this process holds on it.
    if path.suffix == ".db" or _is_sqlite(path):
        return Log(path.stem, lambda: _stored_rows(path))
    log = Log(path.name, lambda: verified(read_export(path)), exported=True)
    with suppress(LogError):
        if isinstance(first := next(log.records()).event, SessionStarted):
            return replace(log, session=first.session)
    return log


def _stored_rows(path: Path) -> Iterator[Row]:
    yield from verified(read_rows(path))
    check_pages(path)


def _is_sqlite(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    return False


def select(folder: Path, name: str | None) -> list[Log]:
    """The log that was named, or else all of them, newest first."""
    return list(map(open_log, all_logs(folder) if name is None else [find_log(folder, name)]))


@dataclass(slots=True)
class Damage:
    """Notes the logs that cannot be read, so that one of them does not hide the others."""

    problems: list[str] = field(default_factory=list[str])
    notes: list[str] = field(default_factory=list[str])
    """What was left out, though nothing is wrong with it."""

    def gather(self, logs: Iterable[Log], read: Callable[[Log], Iterable[_T]]) -> Iterator[_T]:
        for log in logs:
            try:
                yield from read(log)
            except LogError as error:
                self.problems.append(f"{log.session}: {error}")


def follow(path: Path, wait: Callable[[], None]) -> Iterator[Row]:
    """Every row, old and new, as one verified chain. It ends only when `wait` raises."""

    def rows() -> Iterator[Row]:
        seq = 0
        while True:
            for row in read_rows(path, seq):
                yield row
                seq = row.seq
            if not seq:
                return
            wait()

    return verified(rows())
