"""A team's archive, as a source for the replay commands."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from ...core.text import counted, one_line
from ...events import SaysoError
from ...store.archive import reader
from ...store.archive.connection import Archive
from ...store.chain import verified
from .ledger import LedgerRow, chat_row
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
        found = reader.find_sessions(self._archive, name)
        if name is not None and found[0].is_pruned:
            raise SaysoError(f"Session {found[0].session} has been pruned from the archive.")
        self.damage.problems += (
            f"Session {entry.session} went on after it was pruned. The ledger has its later"
            " egress, but only the log on its own machine can be checked."
            for entry in found
            if entry.is_pruned and entry.has_events
        )
        if pruned := sum(entry.is_pruned for entry in found):
            self.damage.notes.append(f"Left out {counted(pruned, 'pruned session')}.")
        return watched([self._log(entry) for entry in found if not entry.is_pruned])

    def summaries(self) -> Iterable[Summary]:
        query = reader.unmeasured_query(self._archive)
        unmeasured = {row["session"] for row in reader.select(self._archive, query)}
        for row in reader.select(self._archive, reader.SUMMARIES):
            row["measured"] = row["session"] not in unmeasured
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
        session = name and reader.find_sessions(self._archive, name)[0].session
        chats = reader.select(self._archive, reader.CHATS)
        yield from (chat_row(**row) for row in chats if session in (None, row["session"]))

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
