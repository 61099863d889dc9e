"""The logs that a replay command reads."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ...events import Record
from ...events.codec import Row
from ...store.catalog import all_logs, find_log
from ...store.chain import record_of, verified
from ...store.reader import read_rows
from ...store.schema import LogError

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Log:
    path: Path

    @property
    def session(self) -> str:
        return self.path.stem

    def rows(self) -> Iterator[Row]:
        return verified(read_rows(self.path))

    def records(self) -> Iterator[Record]:
        return map(record_of, self.rows())


def select(folder: Path, name: str | None) -> list[Log]:
    """The log that was named, or else all of them, newest first."""
    return [Log(find_log(folder, name))] if name is not None else list(map(Log, all_logs(folder)))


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
