"""The logs that a replay command reads."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, NamedTuple, Protocol, TypeVar

from ...core.text import printable
from ...events import Record, SessionStarted
from ...events.codec import Row
from ...store.catalog import all_logs, find_log
from ...store.chain import record_of, verified
from ...store.file import check_pages
from ...store.jsonl import read_export
from ...store.reader import read_rows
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


class Log(Protocol):
    @property
    def session(self) -> str: ...

    @property
    def exported(self) -> bool:
        """Whether this is a copy, from which content may have been left out."""
        ...

    @property
    def origin(self) -> Origin | None:
        """None for this machine's own logs, and for files."""
        return None

    def rows(self) -> Iterator[Row]:
        """Every row from the first, for as long as the chain holds. Then a `LogError`."""
        ...

    def records(self) -> Iterator[Record]:
        return map(record_of, self.rows())


@dataclass(frozen=True, slots=True)
class SqliteLog(Log):
    path: Path

    @property
    def session(self) -> str:
        return self.path.stem

    @property
    def exported(self) -> bool:
        return False

    def rows(self) -> Iterator[Row]:
        yield from verified(read_rows(self.path))
        check_pages(self.path)


@dataclass(frozen=True, slots=True)
class JsonlLog(Log):
    path: Path
    name: str
    """The session's id, or the file's name if its first event does not give one."""

    @property
    def session(self) -> str:
        return self.name

    @property
    def exported(self) -> bool:
        return True

    def rows(self) -> Iterator[Row]:
        return verified(read_export(self.path))


def open_log(path: Path) -> Log:
    """The log in a file. Damage shows when it is read, not here."""
    # The name is tried first: closing a database file drops the locks this process holds on it.
    if path.suffix == ".db" or _is_sqlite(path):
        return SqliteLog(path)
    log = JsonlLog(path, path.name)
    with suppress(LogError):
        if isinstance(first := next(log.records()).event, SessionStarted):
            return JsonlLog(path, first.session)
    return log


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

    def gather(self, logs: Iterable[Log], read: Callable[[Log], Iterable[_T]]) -> Iterator[_T]:
        for log in logs:
            try:
                yield from read(log)
            except LogError as error:
                self.problems.append(f"{log.session}: {error}")
