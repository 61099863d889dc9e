"""A team's archive, as a source for the replay commands and as a check on local logs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from ...archive.push import this_pusher
from ...config import Home
from ...core.text import counted, one_line
from ...events import SaysoError
from ...store.archive import tables
from ...store.archive.connection import Archive
from ...store.archive.tables import read_heads
from ...store.reader import verified
from .ledger import LedgerRow, chat_row
from .logs import Damage, Log, Scope, SessionOwner, watched
from .sources import LocalSource, Stay, Summary
from .stats import AttemptFact, Fact, TurnFact
from .verify import Verification, verify


class _ArchivedContent(msgspec.Struct):
    """The few fields of an event's content that the list and the ledger show."""

    workspace: str = ""
    prompt: str = ""
    files: list[str] = []


class ArchiveSource:
    """A team's archive, with the same methods for the replay commands as `LocalSource`."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self.damage = archive, Damage()

    def logs(self, name: str | None) -> list[Log]:
        found = tables.find_sessions(self._archive, name)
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
        for row in tables.select(self._archive, tables.SUMMARIES):
            workspace = _content(row.pop("opening")).workspace
            title = one_line(_content(row.pop("first_prompt")).prompt, 60)
            yield Summary(**row, workspace=workspace, title=title)

    def ledger(self, name: str | None, scope: Scope) -> Iterable[LedgerRow]:
        for row in tables.select(self._archive, tables.LEDGER, self._id(name), scope.since):
            texts = row.pop("content")
            files = list(dict.fromkeys(path for text in texts for path in _content(text).files))
            if row["file_count"] is None and all(texts):
                row["file_count"] = len(files)
            yield LedgerRow(**row, files=files)
        session = name and tables.find_sessions(self._archive, name)[0].session
        chats = tables.select(self._archive, tables.CHATS)
        yield from (chat_row(**row) for row in chats if session in (None, row["session"]))

    def stays(self) -> Iterable[Stay]:
        rows = tables.select(self._archive, tables.WORKSPACES)
        return (Stay(row["session"], row["seq"], _content(row["text"]).workspace) for row in rows)

    def facts(self, name: str | None, scope: Scope) -> Iterable[Fact]:
        select = partial(tables.select, self._archive, id=self._id(name), since=scope.since)
        yield from (AttemptFact(**row) for row in select(tables.ATTEMPTS))
        yield from (TurnFact(**row) for row in select(tables.TURNS))

    def _id(self, name: str | None) -> int | None:
        return None if name is None else tables.find_sessions(self._archive, name)[0].id

    def _log(self, entry: tables.Archived) -> Log:
        rows = partial(tables.read_rows, self._archive, entry.id)
        origin = SessionOwner(entry.machine, entry.user, entry.login)
        return Log(entry.session, lambda: verified(rows()), exported=True, origin=origin)


def _content(text: Any) -> _ArchivedContent:
    """Read an event's content, or none if malformed: one writer must not hide everyone's rows."""
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text or "{}", type=_ArchivedContent)
    return _ArchivedContent()


def verify_against(
    home: Home, archive: Archive, name: str | None, tell: Callable[[str], None]
) -> Iterator[Verification]:
    """Verify local logs against the archive's heads, which show a cut, a rewrite or a deletion."""
    heads, me = read_heads(archive), this_pusher(home)
    try:
        logs = LocalSource(home).logs(name)
    except SaysoError:
        if name not in heads:
            raise
        logs = []
    for log in logs:
        head = heads.pop(log.session, None)
        result = verify(log, head.head_hash if head else None)
        result.archived = head.head_seq if head else 0
        if head and not result.ok and result.bad_seq is None and result.events:
            what = "cut short" if result.events < head.head_seq else "rewritten"
            result.problem = (
                f"It was {what}: it has {result.events:,} events, and none is the archive's"
                f" event {head.head_seq:,}."
            )
        yield result
    elsewhere = [h for h in heads.values() if h.is_own and (h.machine, h.user, h.folder) != me]
    if elsewhere and name is None:
        places = ", ".join(sorted({head.machine for head in elsewhere}))
        tell(
            f"Not checked: {counted(len(elsewhere), 'session')} that this login pushed from another"
            f" data folder or machine ({places})."
        )
    for head in heads.values():
        is_mine = name is None and (head.machine, head.user, head.folder) == me
        if is_mine or head.session == name:
            problem = f"It was deleted: the archive has {head.head_seq:,} of its events."
            yield Verification(head.session, ok=False, problem=problem, archived=head.head_seq)
