"""Which of a workspace's folders need no saving, since a tool makes them again."""

import os
import stat
import time
from collections.abc import Collection
from itertools import accumulate
from pathlib import Path
from typing import Final

from msgspec import Struct

from ...patterns import regex
from ...tree import MARKERS, VERSION_CONTROL, is_remade, listing, name_in, stamp_of, walk
from .writes import Write

_INSTALLED: Final = regex(r"(^|/)(node_modules|site-packages|bin)/")
_BOOKKEEPING: Final = regex(r"/(__pycache__|[^/]+\.dist-info)/|node_modules/\.(?!bin/|pnpm/)")
_TICK_NS: Final = 10_000_000


class ExemptionFindings(Struct):
    """What the programs of one session have found out about such folders."""

    falsely_marked: set[str] = set()
    """A marker was put in these, among files that no tool made."""
    altered: set[str] = set()
    """The installed files that commands have changed. They are not saved."""


class Exemptions:
    """As one program sees them. A folder that was exempt stays so while it is being deleted."""

    def __init__(self, root: Path, own: Collection[str], findings: ExemptionFindings) -> None:
        """`own` are sayso's folders."""
        self._root, self._findings, self._began_ns = root, findings, time.time_ns()
        self._known = dict.fromkeys(own, True)

    def __contains__(self, marker: str) -> bool:
        return os.path.lexists(f"{self._root}/{marker}")

    def is_exempt(self, folder: str) -> bool:
        if folder not in self._known:
            entries = () if folder in self._findings.falsely_marked else self
            self._known[folder] = is_remade(folder, entries)
        return self._known[folder]

    def covers(self, path: str) -> bool:
        """Whether one of the folders that lead to a path is exempt."""
        parts = path.rstrip("/").split("/")[:-1]
        return any(map(self.is_exempt, accumulate(f"{part}/" for part in parts)))

    def note_write(self, path: str) -> None:
        """A program is about to write in an exempt folder."""
        if _INSTALLED.search(path) and not _BOOKKEEPING.search(path):
            stamp = stamp_of(f"{self._root}/{path}")
            if (
                stamp
                and stamp.ctime_ns < self._began_ns - _TICK_NS
                and not stat.S_ISDIR(stamp.mode)
            ):
                self._findings.altered.add(path)

    def forget(self, folder: str) -> None:
        self._known.pop(folder, None)

    def on_making(self, path: str, made: Collection[str]) -> str | None:
        """The folder that turns exempt if this is its marker, as it holds only what was `made`."""
        marker = next((each for each in MARKERS if f"/{path}".endswith(f"/{each}")), None)
        if not (marker and (folder := path.removesuffix(marker))):
            return None
        if not all(each in made for each in listing(self._root, folder)):
            self._findings.falsely_marked.add(folder)
            return None
        self._known[folder] = True
        return folder

    def elsewhere(self, top: str) -> list[str]:
        """All that a folder holds which is not recorded where it is now."""
        return Exemptions(Path(top), (), ExemptionFindings()).paths_in("", with_history=True)

    def paths_in(self, top: str, *, with_history: bool) -> list[str]:
        """All that a folder holds, but not what the exempt folders among that hold."""
        found: list[str] = []
        for _, entries in walk(lambda folder: listing(self._root, folder), top):
            for path in [*entries]:
                is_history = not with_history and name_in(path) in VERSION_CONTROL
                if is_history or (path[-1] == "/" and self.is_exempt(path)):
                    del entries[path]
                found += [] if is_history else [path]
        return found


class Installs:
    """Watches a command that can change nothing in the workspace but its dependency folders."""

    has_unsaved_appends = False

    def __init__(self, root: Path, exemptions: Exemptions) -> None:
        self._start, self._exemptions = f"{root}/", exemptions

    def before(self, write: Write) -> None:
        for path in (write.path, write.to) if write.kind != "status" else ():
            name = path.removeprefix(self._start)
            if name != path and self._exemptions.covers(name):
                self._exemptions.note_write(name)

    def withdraw(self) -> None:
        pass
