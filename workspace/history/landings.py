"""When a write that was let through has landed, and whether anyone else wrote the file meanwhile.

The watcher sees a program open a file, and not what it then writes. inotify tells when a file is
closed, moved or removed, and not by whom. So the two are counted against each other: an event that
no call of the program's accounts for is someone else's.
"""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from msgspec import Struct

from ... import inotify
from ...tree import parent_of
from .writes import WriteKind, has_writer

QUIET_S: Final = 0.05
"""After so long, a count that is still open is put down to a failed call or to merged events."""
_GIVE_UP_S: Final = 1
_MOVES: Final = inotify.MOVED_FROM | inotify.MOVED_TO | inotify.DELETE
_EVENTS: Final = (
    _MOVES | inotify.CLOSE_WRITE | inotify.CREATE | inotify.ATTRIB | inotify.EXCL_UNLINK
)
_SEPARATOR: Final = inotify.OPEN
"""The kernel merges equal events that follow each other. This one stands between two closings."""


class Landed(NamedTuple):
    """A file to which a program's write has finished."""

    path: str
    is_shared: bool
    """Whether someone else wrote the file too, or may have."""


class _Awaited(Struct):
    is_shared: bool = False
    opens: int = 0
    moves: int = 0
    asked_at: float = 0
    contents: list[str] = []
    """The paths that come or go with this one, which is a folder."""


class Landings:
    """Follows a program's writes until they finish. Paths are relative, with no last slash."""

    def __init__(self, root: str) -> None:
        self._root, self._inotify = root, inotify.Inotify()
        self._folders: dict[int, str] = {}
        self._awaited: dict[str, _Awaited] = {}
        self._due: dict[str, float] = {}
        """The paths that have had an event, each with the time of its last."""
        self._asked: set[str] = set()
        self._deadlines: deque[tuple[float, set[str]]] = deque()

    def __contains__(self, path: str) -> bool:
        return path in self._awaited

    @property
    def is_busy(self) -> bool:
        return bool(self._due)

    def fileno(self) -> int:
        return self._inotify.fileno()

    def close(self) -> None:
        self._inotify.close()

    def expect(self, path: str, kind: WriteKind, contents: Sequence[str] = ()) -> None:
        awaited, folder = self._entry(path), parent_of(path)
        try:
            watch = self._inotify.add(f"{self._root}/{folder}", _EVENTS | _SEPARATOR)
            self._folders[watch] = folder
        except OSError:
            awaited.is_shared = True
        self._asked.add(path)
        awaited.opens += kind in ("open", "append")
        if kind in ("remove", "rename", "exchange"):
            # One that is still awaited has failed, as the first try of `mv` does.
            awaited.moves = 1
        awaited.contents += contents
        for inner in contents:
            self._entry(inner)
        if kind == "resize" and not awaited.opens:  # No event that is asked for follows that.
            awaited.moves += 1
            self._due[path] = awaited.asked_at

    def carry(self, source: str, target: str) -> None:
        """Say that a path is about to be renamed, so that what is open there closes elsewhere."""
        if (old := self._awaited.get(source)) and (new := self._awaited.get(target)):
            new.opens, new.is_shared, old.opens = old.opens, old.is_shared, 0
            for watch, folder in self._folders.items() if old.contents else ():
                if folder.startswith(f"{source}/"):
                    self._folders[watch] = target + folder.removeprefix(source)

    def poll(self) -> Iterator[Landed]:
        """The files whose writes have finished. One written while the caller reads it recurs."""
        now, quiet = time.monotonic(), list[str]()
        self._read_events()
        self._expire(now)
        for path, since in [*self._due.items()]:
            awaited = self._awaited[path]
            if (awaited.opens > 0 or awaited.moves > 0) and now < awaited.asked_at + QUIET_S:
                continue
            if not has_writer(f"{self._root}/{path}"):
                quiet.append(path)
            elif now > since + _GIVE_UP_S:
                del self._due[path]  # Its closing will be another event.
        yield from self._hand_over(quiet)

    def rest(self) -> Iterator[Landed]:
        """Every awaited file, once the program has ended. Any writer now is someone else."""
        yield from self.poll()
        yield from self._hand_over([*self._awaited])

    def _expire(self, now: float) -> None:
        """Stop awaiting old calls: a failed one has no event, and must not claim a later one."""
        if self._asked:
            self._deadlines.append((now + _GIVE_UP_S, self._asked))
            self._asked = set()
        while self._deadlines and self._deadlines[0][0] < now:
            deadline, paths = self._deadlines.popleft()
            for path in paths & self._awaited.keys():
                if (awaited := self._awaited[path]).asked_at < deadline - _GIVE_UP_S:
                    self._due |= {p: now for p in (path, *awaited.contents) if p in self._awaited}

    def _hand_over(self, paths: Sequence[str]) -> Iterator[Landed]:
        if not paths:
            return
        for path in paths:
            is_shared, self._awaited[path] = self._awaited[path].is_shared, _Awaited()
            yield Landed(path, is_shared)
        # In this order, as a file's closing is an event before it ceases to have a writer.
        written = {path for path in paths if has_writer(f"{self._root}/{path}")}
        self._read_events()
        for path in paths:
            self._due.pop(path, None)
            if self._awaited.pop(path).is_shared or path in written:
                yield Landed(path, is_shared=True)

    def _read_events(self) -> None:
        now = time.monotonic()
        for event in self._inotify.read():
            if not event.mask & _SEPARATOR:
                self._count(event, now)

    def _entry(self, path: str) -> _Awaited:
        if path not in self._awaited:
            self._awaited[path] = _Awaited(bool(has_writer(f"{self._root}/{path}")))
        self._awaited[path].asked_at = time.monotonic()
        return self._awaited[path]

    def _count(self, event: inotify.InotifyEvent, now: float) -> None:
        if event.mask & inotify.Q_OVERFLOW:
            for awaited in self._awaited.values():
                awaited.is_shared = True
        path = self._folders.get(event.watch, "/") + event.name
        if not (awaited := self._awaited.get(path)):
            return
        awaited.opens -= bool(event.mask & inotify.CLOSE_WRITE)
        awaited.moves -= bool(event.mask & _MOVES)
        awaited.is_shared |= awaited.opens < 0 or awaited.moves < 0
        if event.mask & (inotify.DELETE | inotify.MOVED_FROM):
            awaited.opens = 0
        if event.mask & (_MOVES | inotify.CLOSE_WRITE) or not awaited.opens:
            self._due |= {p: now for p in (path, *awaited.contents) if p in self._awaited}
