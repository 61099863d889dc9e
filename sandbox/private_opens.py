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
        self._lock = Lock()

    def watch(self, private: Collection[Path], *, afresh: bool) -> None:
        """Watch these files and folders. What cannot be watched counts as opened.

        `afresh`, earlier opens are forgotten, as no command was running to make them.
        """
        with self._lock:
            if afresh and self._inotify:
                self._inotify.read()
            for path in private:
                try:
                    if sys.platform != "linux":
                        raise OSError("only Linux has inotify")
                    self._inotify = self._inotify or inotify.Inotify()
                    for each in (path, *path.glob("**/")) if path.is_dir() else (path,):
                        self._watched[self._inotify.add(each, inotify.OPEN)] = each
                except OSError:
                    self._opened.add(path)

    def take(self) -> set[Path]:
        """The files that were opened since the last call."""
        with self._lock:
            opened, self._opened = self._opened, set()
            for event in self._inotify.read() if self._inotify else ():
                if event.mask & inotify.Q_OVERFLOW:
                    opened.update(self._watched.values())
                elif event.mask & inotify.OPEN and not event.mask & inotify.ISDIR:
                    opened.add(self._watched[event.watch] / event.name)
            return opened

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
