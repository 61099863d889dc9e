"""One session's connection to one archive. Every method blocks, and any thread may call it."""

from contextlib import suppress
from pathlib import Path
from threading import Lock, Thread

from ..config import Home
from ..config.limits import read_policies
from ..events import SaysoError
from ..store.archive.connection import Archive, DisconnectedError
from ..store.archive.writer import extend
from .push import Push, archive_to_push_to, this_pusher


class Witness:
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
        """A new one may forbid this archive, or the variables by which it was reached."""
        if (policies := read_policies()) and policies != self._policies:
            self._archive.close()
            self._archive, self._policies, self.has = self._open(), policies, 0

    def _push(self, end: int) -> None:
        while self.has < end:
            self.has = extend(self._archive, self._pusher, self._log, end)
