"""A team's archive, as a source for the replay commands."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from ...core.text import one_line
from ...events.codec import Row
from ...store.archive import reader
from ...store.archive.connection import Archive
from ...store.chain import verified
from .facts import AttemptFact, Fact, TurnFact
from .ledger import LedgerRow
from .listing import Summary
from .logs import Damage, Log, Origin
from .progress import watched
from .scope import Scope
from .sources import Source


@dataclass(frozen=True, slots=True)
class ArchivedLog(Log):
    archive: Archive
    entry: reader.Archived

    @property
    def session(self) -> str:
        return self.entry.session

    @property
    def exported(self) -> bool:
        return True

    @property
    def origin(self) -> Origin:
        return Origin(self.entry.machine, self.entry.user, self.entry.login)

    def rows(self) -> Iterator[Row]:
        return verified(reader.read_rows(self.archive, self.entry.id))


class _Content(msgspec.Struct):
    """All that is read from an event's content here."""

    workspace: str = ""
    prompt: str = ""
    files: list[str] = []


@dataclass(frozen=True, slots=True)
class ArchiveSource(Source):
    archive: Archive

    def logs(self, name: str | None) -> list[Log]:
        entries = reader.find_sessions(self.archive, name)
        return watched([ArchivedLog(self.archive, entry) for entry in entries])

    def summaries(self, damage: Damage) -> Iterable[Summary]:
        for row in reader.read_summaries(self.archive):
            workspace = _content(row.pop("opening")).workspace
            title = one_line(_content(row.pop("first_prompt")).prompt, 60)
            yield Summary(**row, workspace=workspace, title=title)

    def ledger(self, name: str | None, scope: Scope, damage: Damage) -> Iterable[LedgerRow]:
        for row in reader.read_ledger(self.archive, self._filter(name, scope)):
            paths = (path for text in row.pop("content") for path in _content(text).files)
            yield LedgerRow(**row, files=list(dict.fromkeys(paths)))

    def facts(self, name: str | None, scope: Scope, damage: Damage) -> Iterable[Fact]:
        only = self._filter(name, scope)
        yield from (AttemptFact(**row) for row in reader.read_attempts(self.archive, only))
        yield from (TurnFact(**row) for row in reader.read_turns(self.archive, only))

    def _filter(self, name: str | None, scope: Scope) -> reader.Filter:
        id = None if name is None else reader.find_sessions(self.archive, name)[0].id
        return reader.Filter(id, scope.since)


def _content(text: Any) -> _Content:
    """One writer's malformed content must not hide everyone's rows. `verify` reports it."""
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text or "{}", type=_Content)
    return _Content()
