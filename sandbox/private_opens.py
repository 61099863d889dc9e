"""Seeing which of the private files that commands may read are opened.

The watcher would have to stop at every open to see these, so inotify does. It does not say who
opened a file: if the person does so while a command runs, that counts too.
"""

import sys
from collections.abc import Collection
from pathlib import Path
from threading import Lock

from .. import inotify


class PrivateOpens:
    def __init__(self) -> None:
        self._inotify: inotify.Inotify | None = None
        self._watched: dict[int, Path] = {}
        self._opened: set[Path] = set()
        self._lock, self._may_be_read = Lock(), False

    def watch(self, private: Collection[Path]) -> None:
        """Watch these files and folders for a command. What cannot be watched counts as opened."""
        with self._lock:
            if self._inotify and not self._may_be_read:
                self._inotify.read()  # No command was running to make those opens.
            self._may_be_read |= bool(private)
            for path in private:
                try:
                    if sys.platform != "linux":
                        raise OSError("only Linux has inotify")
                    self._inotify = self._inotify or inotify.Inotify()
                    for each in (path, *path.glob("**/")) if path.is_dir() else (path,):
                        self._watched[self._inotify.add(each, inotify.OPEN)] = each
                except OSError:
                    self._opened.add(path)

    def take(self, *, goes_on: bool) -> set[Path]:
        """The files that commands have opened since the last call. With a job, that `goes_on`."""
        with self._lock:
            opened, self._opened = self._opened, set()
            events = self._inotify.read() if self._inotify and self._may_be_read else ()
            self._may_be_read &= goes_on
            for event in events:
                if event.mask & inotify.Q_OVERFLOW:
                    opened.update(self._watched.values())
                elif event.mask & inotify.OPEN and not event.mask & inotify.ISDIR:
                    opened.add(self._watched[event.watch] / event.name)
            return opened

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
