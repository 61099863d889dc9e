"""Pushing logs, at once or as a session goes. Each batch is on record here before it is sent."""

import os
import pwd
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from threading import Lock, Thread
from typing import Final

from msgspec import Struct

from ..config import Home
from ..config.loader import read_policies
from ..core.limits import cite, forbidden_by
from ..core.text import counted, printable
from ..events import ArchivePushed, Policy, SaysoError, SessionStarted
from ..store.archive.connection import Archive, DisconnectedError, RejectedError
from ..store.archive.tables import ArchivedHead, ChainPiece, Pusher, append, extend, read_heads
from ..store.index import indexed
from ..store.reader import all_logs, new_log_path, read_rows, verified
from ..store.schema import LogError
from ..store.writer import create_log
from ..version import __version__
from .batches import MAX_CHARS, MAX_EVENTS, BatchSelection, HeldBackError

_PAUSES_S: Final = (0.2, 0.5, 1, 2, 4, 8, 15)
"""The pauses between tries to reach a server that went away in the middle of a push."""
_NO_POLICY: Final = Policy(agents={}, primary="", escalation="", implicit=False)


class Pushed(Struct):
    """What one push sent, held back and had refused."""

    destination: str
    sessions: set[str] = set()
    """The sessions of which the archive got something new."""
    events: int = 0
    contents: int = 0
    withheld: int = 0
    held_back: dict[str, str] = {}
    refused: dict[str, str] = {}

    def __str__(self) -> str:
        content = f"the content of {self.contents:,}" if self.contents else "no content"
        sent = f"{counted(self.events, 'event')} of {counted(len(self.sessions), 'session')}"
        lines = [
            f"Pushed {sent}, with {content}, to {self.destination}."
            if self.sessions
            else f"There was nothing new to push to {self.destination}.",
            *(f"{session}: held back. {why}" for session, why in self.held_back.items()),
            *(f"{session}: REFUSED. {why}" for session, why in self.refused.items()),
        ]
        if self.withheld:
            lines.insert(
                1, f"Left out the content of {counted(self.withheld, 'event')} as private."
            )
        return printable("\n".join(lines))


class Push:
    """One run that sends the archive all that it lacks of this machine's logs."""

    def __init__(
        self,
        home: Home,
        archive: Archive,
        show: Callable[[str], None],
        *,
        content: bool,
        besides: Path | None = None,
    ) -> None:
        """`besides` is the log of the live session whose config has it push the others."""
        self._content, self._besides = content, besides
        self._home, self._archive, self._show = home, archive, show
        self._pusher = this_pusher(home)
        self._selection = BatchSelection(home, content=content)
        self._result = Pushed(archive.destination)

    def run(self) -> Pushed:
        heads = read_heads(self._archive)
        batches = self._batches(self._logs(heads), heads)
        # The next batch is read and verified while the server takes this one.
        with ThreadPoolExecutor(1) as sender:
            sending: Future[None] | None = None
            for batch in batches:
                if sending:
                    sending.result()
                sending = sender.submit(self._send, batch)
            if sending:
                sending.result()
        self._result.withheld = self._selection.withheld
        return self._result

    def _logs(self, heads: dict[str, ArchivedHead]) -> list[Path]:
        """The logs to read: all, but for those whose verified last event is the archive's head."""
        folder = self._home.sessions
        if self._content:
            return all_logs(folder)
        known = indexed(self._home.index, "heads", folder, str, _head_of)
        behind = (
            name for name, hash in known if name not in heads or heads[name].head_hash != hash
        )
        return [path for name in behind if (path := folder / f"{name}.db") != self._besides]

    def _batches(
        self, logs: list[Path], heads: dict[str, ArchivedHead]
    ) -> Iterator[list[ChainPiece]]:
        batch: list[ChainPiece] = []
        events = size = 0
        for number, path in enumerate(logs, 1):
            try:
                for piece in self._selection.pieces(path, heads.get(path.stem, ArchivedHead())):
                    batch.append(piece)
                    events += len(piece.events)
                    size += sum(len(row.content or "") for row in piece.content)
                    if events >= MAX_EVENTS or size > MAX_CHARS:
                        yield batch
                        batch, events, size = [], 0, 0
                        self._progress(number, len(logs))
            except HeldBackError as error:
                self._result.held_back[path.stem] = str(error)
            except LogError as error:
                self._result.refused[path.stem] = str(error)
            self._progress(number, len(logs))
        if batch:
            yield batch

    def _progress(self, number: int, total: int) -> None:
        self._show(f"Session {number:,} of {total:,}, {self._result.events:,} events pushed")

    def _send(self, batch: list[ChainPiece]) -> None:
        path = new_log_path(self._home.pushes)
        create_log(
            path, SessionStarted(path.stem, __version__, _NO_POLICY), *map(self._event, batch)
        )
        try:
            self._append(batch)
        except RejectedError:
            for piece in batch:
                try:
                    self._append([piece])
                except RejectedError as error:
                    self._result.refused[piece.session] = str(error)

    def _append(self, batch: list[ChainPiece]) -> None:
        result = self._result
        for pause in (*_PAUSES_S, None):
            try:
                done = append(self._archive, self._pusher, batch)
            except DisconnectedError as error:
                if pause is None:
                    raise DisconnectedError(f"{error} Push again to go on from there.") from None
                self._show("The archive is away. Trying again")
                time.sleep(pause)
            else:
                result.events += done.events
                result.contents += done.contents
                result.sessions |= done.sessions
                result.refused = done.refused | result.refused
                return

    def _event(self, piece: ChainPiece) -> ArchivePushed:
        size = sum(len(row.body) for row in piece.events)
        size += sum(len((row.content or "").encode()) for row in piece.content)
        amounts = len(piece.events), len(piece.content), size
        authority = "config" if self._besides else "command"
        return ArchivePushed(piece.session, self._result.destination, *amounts, authority)


def archive_to_push_to(dsn: str, *, connect_s: int = 10) -> Archive:
    """The archive at a DSN, unless a policy forbids it. A policy always allows its own."""
    policies = read_policies()
    archive = Archive(dsn, connect_s=connect_s, pinned=bool(policies))
    for each in policies:
        limits, is_own = each.limits, each.archive and each.archive.dsn == dsn
        reasons = [forbidden_by(limits, host) for host in ["", *archive.hosts] if not is_own]
        if not is_own and (limits.local_only or limits.archive_required):
            key = "local_only" if limits.local_only else "required"
            reasons.append(f"Logs may go only to a policy's own archive, by {cite(limits, key)}.")
        for why in filter(None, reasons):
            raise SaysoError(f"Nothing was pushed. {why}")
    return archive


def _head_of(path: Path) -> str | None:
    with suppress(LogError):
        return deque(verified(read_rows(path, content=False)), 1)[0].hash
    return None


def this_pusher(home: Home) -> Pusher:
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A container can run under an id that has no name.
        user = str(os.getuid())
    folder = sha256(os.fsencode(home.sessions.resolve())).hexdigest()[:16]
    return Pusher(socket.gethostname(), user, folder)


class Witness:
    """Copies a live session's events to an archive as they are logged, without content."""

    def __init__(self, home: Home, log: Path, dsn: str) -> None:
        self.has = 0
        """The archive is known to hold this very chain, up to this event."""
        self._home, self._log, self._dsn = home, log, dsn
        self._policies, self._pusher = read_policies(), this_pusher(home)
        self._archive = self._open()
        self._lock = Lock()
        self._backlog: Thread | None = None

    def connect(self) -> str:
        with self._lock:
            self._heed_policies()
            return self._archive.destination

    def push(self, end: int) -> None:
        with self._lock:
            self._heed_policies()
            try:
                self._push(end)
            except DisconnectedError:  # An idle connection may have been closed long ago.
                self._push(end)

    def push_backlog(self) -> None:
        """Once, push the other sessions that the archive lacks, as after work with no network."""

        def push() -> None:
            with suppress(SaysoError, OSError), self._open() as archive:
                Push(self._home, archive, lambda _: None, content=False, besides=self._log).run()

        if self._backlog is None:
            self._backlog = Thread(target=push, daemon=True)
            self._backlog.start()

    def wait_for_backlog(self) -> None:
        if self._backlog:
            self._backlog.join()

    def close(self) -> None:
        if self._lock.acquire(blocking=False):
            self._archive.close()
            self._lock.release()

    def _open(self) -> Archive:
        return archive_to_push_to(self._dsn, connect_s=3)

    def _heed_policies(self) -> None:
        """Reconnect under a new policy, which may forbid the archive or the way to it."""
        if (policies := read_policies()) and policies != self._policies:
            self._archive.close()
            self._archive, self._policies, self.has = self._open(), policies, 0

    def _push(self, end: int) -> None:
        while self.has < end:
            self.has = extend(self._archive, self._pusher, self._log, end)
