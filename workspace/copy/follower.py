"""Which paths of a tree have changed, at a cost that grows with the changes and not with the tree.

The kernel names them where it can. A folder that it cannot watch is listed again each time.
"""

import time
from collections.abc import Callable
from pathlib import Path

from ...privacy.scan import Monitor
from ...tree import Stamp, parent_of, walk
from .tree import Entries, Tree, unless_raced


class Follower:
    def __init__(self, top: Path, tree: Tree, enters: Callable[[str, Entries], bool]) -> None:
        """Follow the folders that `enters` says yes to, given what they hold."""
        self._tree, self._enters = tree, enters
        self.monitor = Monitor(top, with_writes=True, is_eager=True)
        self._listed: dict[str, dict[str, Stamp | None]] = {}
        """What each followed folder holds. None is a stamp that a further write might leave."""
        self._polled: set[str] = set()

    def follows(self, folder: str) -> bool:
        return folder in self._listed

    def everything(self) -> Entries:
        """Start over, and return all that the followed folders hold."""
        self._drop("")
        return self._enter("")

    def changes(self) -> set[str]:
        """The paths that may have changed, come or gone since the last call."""
        paths = set[str]()
        _, replaced = self.monitor.changes(paths)
        for path in paths:
            self._listed.get(parent_of(path), {})[path] = None
        for folder in [*self._polled]:
            for path in self._differences(folder):
                (replaced if path[-1] == "/" else paths).add(path)
        for folder in sorted(replaced):
            paths |= self._drop(folder)
            if not folder or self.follows(parent_of(folder)):
                if folder:
                    self._listed[parent_of(folder)][folder] = None
                paths |= {folder, *self._enter(folder)}
        return paths - {""}

    def _differences(self, folder: str) -> list[str]:
        with unless_raced():
            now, entries = time.time_ns(), self._tree.entries(folder)
            old = self._listed[folder]
            self._listed[folder] = _stamps(entries, now)
            kept = (path for path in old.keys() & entries.keys() if path[-1] != "/")
            changed = (path for path in kept if old[path] != Stamp.of(entries[path]))
            return [*filter(None, old.keys() ^ entries.keys()), *changed]
        return []

    def _enter(self, start: str) -> Entries:
        return {path: each for _, found in walk(self._list, start) for path, each in found.items()}

    def _list(self, folder: str) -> Entries:
        self.monitor.follow(folder)
        now, entries, is_listed = time.time_ns(), Entries(), False
        with unless_raced():
            entries, is_listed = self._tree.entries(folder), True
        if folder and not self._enters(folder, entries):
            self.monitor.forget(folder)
            return {}
        self._listed[folder] = _stamps(entries, now)
        if not (is_listed and self.monitor.reports_writes(folder, entries)):
            self._polled.add(folder)
        return entries

    def _drop(self, start: str) -> set[str]:
        """Stop following a folder. Returns all that it held, at any depth."""
        held = set[str]()
        for folder, entries in walk(lambda folder: self._listed.pop(folder, {}), start):
            self.monitor.forget(folder)
            self._polled.discard(folder)
            held.update(entries)
        return held


def _stamps(entries: Entries, looked_at_ns: int) -> dict[str, Stamp | None]:
    stamps = ((path, Stamp.of(status)) for path, status in entries.items())
    return {path: stamp if stamp.is_settled(looked_at_ns) else None for path, stamp in stamps}
