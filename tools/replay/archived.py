"""A team's archive, as a source for the replay commands."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from ...core.text import one_line
from ...store.archive import reader
from ...store.archive.connection import Archive
from ...store.chain import verified
from .ledger import LedgerRow
from .listing import Summary
from .logs import Damage, Log, Origin
from .progress import watched
from .scope import Scope
from .stats import AttemptFact, Fact, TurnFact


class _Content(msgspec.Struct):
    """All that is read from an event's content here."""

    workspace: str = ""
    prompt: str = ""
    files: list[str] = []


class ArchiveSource:
    """Answers as `LocalSource` does."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self.damage = archive, Damage()

    def logs(self, name: str | None) -> list[Log]:
        return watched([self._log(entry) for entry in reader.find_sessions(self._archive, name)])

    def summaries(self) -> Iterable[Summary]:
        for row in reader.select(self._archive, reader.SUMMARIES):
            workspace = _content(row.pop("opening")).workspace
            title = one_line(_content(row.pop("first_prompt")).prompt, 60)
            yield Summary(**row, workspace=workspace, title=title)

    def ledger(self, name: str | None, scope: Scope) -> Iterable[LedgerRow]:
        query = reader.ledger_query(self._archive)
        for row in reader.select(self._archive, query, self._id(name), scope.since):
            texts = row.pop("content")
            files = list(dict.fromkeys(path for text in texts for path in _content(text).files))
            if row["file_count"] is None and all(texts):
                row["file_count"] = len(files)
            yield LedgerRow(**row, files=files)

    def facts(self, name: str | None, scope: Scope) -> Iterable[Fact]:
        select = partial(reader.select, self._archive, id=self._id(name), since=scope.since)
        yield from (AttemptFact(**row) for row in select(reader.attempts_query(self._archive)))
        yield from (TurnFact(**row) for row in select(reader.TURNS))

    def _id(self, name: str | None) -> int | None:
        return None if name is None else reader.find_sessions(self._archive, name)[0].id

    def _log(self, entry: reader.Archived) -> Log:
        rows = partial(reader.read_rows, self._archive, entry.id)
        origin = Origin(entry.machine, entry.user, entry.login)
        return Log(entry.session, lambda: verified(rows()), exported=True, origin=origin)


def _content(text: Any) -> _Content:
    """One writer's malformed content must not hide everyone's rows. `verify` reports it."""
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text or "{}", type=_Content)
    return _Content()
