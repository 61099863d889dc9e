"""A tree's folders with the status of all that they hold, listed again only after a change."""

from pathlib import Path

from ...privacy.monitor import Monitor
from .tree import Entries, Tree


class Listings:
    """A folder that has not changed gives the very same objects, which is quick to tell."""

    def __init__(self, top: Path, tree: Tree) -> None:
        self._tree, self._monitor = tree, Monitor(top, with_writes=True)
        self._known: dict[str, Entries] = {}
        self._followed: set[str] = set()

    def catch_up(self) -> None:
        changed, replaced = self._monitor.changes()
        starts = tuple(replaced)
        for folder in [each for each in self._followed if each.startswith(starts)]:
            self._monitor.forget(folder)
            self._followed.remove(folder)
            changed.add(folder)
        for folder in changed:
            self._known.pop(folder, None)

    def entries(self, folder: str) -> Entries:
        """As of the last `catch_up`, or later. The caller must not change them."""
        if folder in self._known:
            return self._known[folder]
        self._followed.add(folder)
        self._monitor.follow(folder)
        found = self._tree.entries(folder)
        # A write by way of a file's other name is reported in that name's folder.
        has_twins = any(each.st_nlink > 1 and path[-1] != "/" for path, each in found.items())
        if self._monitor.watches(folder) and not has_twins:
            self._known[folder] = found
        return found
