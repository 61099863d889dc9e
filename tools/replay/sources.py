"""This machine's logs as a source for the replay commands, and the list of sessions."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from ... import events as ev
from ...config.paths import Home
from ...core.text import one_line, size_text
from ...core.traffic import SentTally
from ...privacy.repository import top_of
from ...store.index import indexed
from ...store.reader import read_rows_of, record_of
from ...store.schema import LogError
from .ledger import LedgerRow, ledger_rows
from .logs import Attributed, Damage, Log, Scope, open_log, select, watched
from .stats import Fact, facts
from .tables import short_time, table, user_text

_T = TypeVar("_T")


class Summary(Attributed, omit_defaults=True):
    session: str
    started: str
    updated: str
    workspace: str
    title: str
    """The start of the first prompt."""
    turns: int
    outcome: str | None
    """How the last finished turn ended."""
    bytes: int
    """The bytes that the session sent off the machine."""
    measured: bool = True
    """Present and false if `bytes` holds what engines reported, so that more may have left."""


class Stay(NamedTuple):
    """From an event on, a session worked in a folder. That is empty if its name was not kept."""

    session: str
    seq: int
    folder: str


def _stays_in(path: Path) -> list[Stay] | None:
    with suppress(LogError):  # The ledger tells of damage.
        records = map(record_of, read_rows_of(path, ("session_started", "session_resumed")))
        return [
            Stay(path.stem, record.seq, record.event.workspace)
            for record in records
            if isinstance(record.event, ev.SessionStarted | ev.SessionResumed)
        ]
    return None


def summarise(log: Log) -> Summary:
    summary = Summary(
        log.session, started="", updated="", workspace="", title="", turns=0, outcome=None, bytes=0
    )
    sent = SentTally()
    for record in log.records():
        sent.apply(record)
        summary.updated, summary.turns = record.at, max(summary.turns, record.turn)
        match event := record.event:
            case ev.SessionStarted():
                summary.started, summary.workspace = record.at, event.workspace
            case ev.TurnStarted() if not summary.title:
                summary.title = one_line(event.prompt, 60)
            case ev.TurnFinished():
                summary.outcome = event.outcome
            case _:
                pass
    summary.bytes, summary.measured = sent.bytes, sent.is_measured
    return summary


def listing_text(summaries: list[Summary]) -> str:
    if not summaries:
        return "There are no sessions yet."
    cells = (
        (
            s.session,
            s.machine or "",
            user_text(s.user, s.login),
            short_time(s.updated),
            str(s.turns),
            s.outcome or "",
            size_text(s.bytes) + ("" if s.measured else " or more"),
            s.title,
        )
        for s in summaries
    )
    head = ("Session", "Machine", "User", "Updated (UTC)", "Turns", "Outcome", "Sent")
    return table((*head, "First prompt"), cells, optional=("Machine", "User"))


class LocalSource:
    """This machine's logs. `name` picks one, and None all. More may come than `scope` covers."""

    def __init__(self, home: Home) -> None:
        self._home, self.damage = home, Damage()

    def logs(self, name: str | None) -> list[Log]:
        return watched(select(self._home.sessions, name))

    def summaries(self) -> Iterable[Summary]:
        return self._of_all(
            "summaries", self._home.sessions, list[Summary], lambda log: [summarise(log)]
        )

    def ledger(self, name: str | None, scope: Scope) -> Iterable[LedgerRow]:
        pushes = self._of_all("pushes", self._home.pushes, list[LedgerRow], ledger_rows)
        if name is None:
            rows = self._of_all("ledger", self._home.sessions, list[LedgerRow], ledger_rows)
            return [*rows, *pushes]
        logs = self.logs(name)
        own = (row for row in pushes if row.session == logs[0].session)
        return [*self.damage.gather(logs, ledger_rows), *own]

    def stays(self) -> Iterator[Stay]:
        """Where each session worked: the top of the repository, if the workspace is in one."""

        @cache
        def top(folder: str) -> str:
            return folder and str(top_of(Path(folder)) or folder)

        found = indexed(self._home.index, "stays", self._home.sessions, list[Stay], _stays_in)
        return (stay._replace(folder=top(stay.folder)) for _, own in found for stay in own or ())

    def facts(self, name: str | None, scope: Scope) -> Iterable[Fact]:
        return self.damage.gather(self.logs(name), facts)

    def _of_all(
        self, kind: str, folder: Path, shape: type[list[_T]], read: Callable[[Log], Iterable[_T]]
    ) -> Iterator[_T]:
        before_damage: list[_T] = []

        def work_out(path: Path) -> list[_T] | None:
            known = len(self.damage.problems)
            found = list(self.damage.gather(watched([open_log(path)]), read))
            if len(self.damage.problems) == known:
                return found
            before_damage.extend(found)
            return None

        for _, found in indexed(self._home.index, kind, folder, shape, work_out):
            yield from found or ()
        yield from before_damage
