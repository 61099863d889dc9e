"""The logs that a replay command reads, the rows that it counts, and its line of progress.

A command's output may reach the same terminal at any moment after it is written, through `less`
or `head`. So the first write to stdout or stderr takes the line down for good. Only a stdout that
is a regular file is known not to end up on the screen. rich's live display would instead go on
redrawing over a pager, and pass the output through its own console.
"""

import os
import re
import stat
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple, TextIO, TypeVar, cast

from msgspec import Struct

from ...config.ages import log_time, parse_age
from ...core.text import printable
from ...events import Record, SaysoError, SessionStarted
from ...events.codec import Row
from ...store.jsonl import read_export
from ...store.reader import all_logs, check_pages, find_log, read_rows, record_of, verified
from ...store.schema import LogError

_T = TypeVar("_T")
_SQLITE_HEADER: Final = b"SQLite format 3\0"
_DELAY_S: Final = 0.5
_INTERVAL_S: Final = 0.1
_CLEAR: Final = "\r\x1b[K"


class SessionOwner(NamedTuple):
    """Whose an archived session is. The login is proved, and the rest is that login's word."""

    machine: str
    user: str
    login: str

    def __str__(self) -> str:
        return printable(f"{self.user} on {self.machine}, as {self.login}")


class Attributed(Struct, kw_only=True):
    """A result that says whose archived session it is from. All None for a local log."""

    machine: str | None = None
    user: str | None = None
    login: str | None = None


@dataclass(frozen=True, slots=True)
class Log:
    session: str
    rows: Callable[[], Iterator[Row]]
    """Gives a log's rows from the first, for as long as the chain holds. Then a `LogError`."""
    exported: bool = False
    """Whether the log is a copy, from which content may have been left out."""
    origin: SessionOwner | None = None
    """Whose the log is, if it comes from an archive."""

    @property
    def origin_fields(self) -> dict[str, str]:
        return self.origin._asdict() if self.origin else {}

    def records(self) -> Iterator[Record]:
        return map(record_of, self.rows())


def open_log(path: Path) -> Log:
    """The log in an SQLite file or a JSONL export. Damage shows only when it is read."""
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
    """Notes on logs that were left out, though nothing is wrong with them."""

    def gather(self, logs: Iterable[Log], read: Callable[[Log], Iterable[_T]]) -> Iterator[_T]:
        for log in logs:
            try:
                yield from read(log)
            except LogError as error:
                self.problems.append(f"{log.session}: {error}")


def follow(path: Path, wait: Callable[[], None]) -> Iterator[Row]:
    """A live log's rows, old and new, as one verified chain that ends only when `wait` raises."""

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


class _ProgressLine:
    def __init__(self, terminal: TextIO, clock: Callable[[], float]) -> None:
        self._terminal, self._clock = terminal, clock
        self._due = clock() + _DELAY_S
        self._shown = self._over = False

    def counting(self, log: Log, label: str) -> Iterator[Row]:
        for count, row in enumerate(log.rows(), 1):
            if self._clock() >= self._due:
                self.show(f"Reading log {label}: event {count:,}")
            yield row

    def show(self, text: str) -> None:
        if not self._over and (now := self._clock()) >= self._due:
            self._due, self._shown = now + _INTERVAL_S, True
            # A line that wraps could not be taken down again.
            columns = os.get_terminal_size(self._terminal.fileno()).columns or 80
            self._write(text[: columns - 1])

    def end(self) -> None:
        if self._shown:
            self._write("")
        self._shown, self._over = False, True

    def _write(self, text: str) -> None:
        self._terminal.write(_CLEAR + text)
        self._terminal.flush()


@dataclass(frozen=True, slots=True)
class _Guarded:
    """A stream that takes the line of progress down before anything can be written to it."""

    stream: TextIO
    line: _ProgressLine

    def __getattr__(self, name: str) -> Any:
        if name in ("write", "writelines", "buffer"):
            self.line.end()
        return getattr(self.stream, name)


_line: Final = ContextVar[_ProgressLine | None]("line", default=None)


@contextmanager
def showing_progress(
    clock: Callable[[], float] = time.monotonic,
) -> Generator[Callable[[str], None]]:
    """Show a line of progress on a terminal, from `watched` logs or the function yielded."""
    with ExitStack() as stack:
        if sys.__stderr__ and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            line = _ProgressLine(sys.stderr, clock)
            stack.callback(line.end)
            stack.callback(_line.reset, _line.set(line))
            stack.enter_context(redirect_stderr(cast("TextIO", _Guarded(sys.stderr, line))))
            if not stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
                stack.enter_context(redirect_stdout(cast("TextIO", _Guarded(sys.stdout, line))))
            yield line.show
        else:
            yield lambda _: None


def watched(logs: Sequence[Log]) -> list[Log]:
    """Wrap logs so that reading them shows progress, inside `showing_progress`."""
    if not (line := _line.get()):
        return list(logs)
    labels = [f"{number:,} of {len(logs):,}" for number in range(1, len(logs) + 1)]
    pairs = zip(logs, [printable(logs[0].session)] if len(logs) == 1 else labels, strict=True)
    return [replace(log, rows=partial(line.counting, log, label)) for log, label in pairs]


@dataclass(frozen=True, slots=True)
class Scope:
    """The period and the agent that a report is about. Times are as in a log, and sort as text."""

    since: str | None = None
    agent: str | None = None
    until: str | None = None
    """The first moment that is left out."""

    def covers(self, at: str, agents: Iterable[str]) -> bool:
        if (self.since and at < self.since) or (self.until and at >= self.until):
            return False
        return self.agent is None or self.agent.casefold() in map(str.casefold, agents)


def scope_of(since: str | None, agent: str | None, until: str | None = None) -> Scope:
    now = datetime.now(UTC)
    start = None if since is None else parse_since(since, now)
    end = None if until is None else parse_since(until, now, "--until")
    if start and end and end <= start:
        raise SaysoError(
            "--until must come after --since. It is the first moment that is left out."
        )
    return Scope(start, agent, end)


def parse_since(text: str, now: datetime, option: str = "--since") -> str:
    try:
        return log_time(_moment(text.strip(), now))
    except (ValueError, OverflowError) as error:
        raise SaysoError(
            f"Cannot use {option} {text!r}: {error}. Give a date (2026-03-01), a date and time"
            " (2026-03-01T14:30, in UTC unless it has an offset) or an age (7d, 12h, 30m)."
        ) from error


def _moment(text: str, now: datetime) -> datetime:
    if re.fullmatch(r"\d+[a-zA-Z]", text):
        return now - parse_age(text)
    # Left to itself, fromisoformat reads the offset in 2026-03-01+02:00 as a time of day.
    if not re.fullmatch(r"\d{4}-\d\d-\d\d([T ].+)?", text.upper()):
        raise ValueError("it is neither an ISO date nor an age with a unit")
    moment = datetime.fromisoformat(text.upper())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
