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
    """What one session's programs have shown about the folders that are exempt from saving."""

    falsely_marked: set[str] = set()
    """The folders that were given a marker, such as CACHEDIR.TAG, among files that no tool made."""
    altered: set[str] = set()
    """The installed files that commands have changed. They are not saved."""


class Exemptions:
    """The folders not saved for one program. One that was exempt stays so while it is deleted."""

    def __init__(self, root: Path, own: Collection[str], findings: ExemptionFindings) -> None:
        """`own` are sayso's folders in the workspace, which are always exempt."""
        self._root, self._findings, self._old_until_ns = root, findings, time.time_ns() - _TICK_NS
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
        """Note a write in an exempt folder, if it alters a file that was installed earlier."""
        if _INSTALLED.search(path) and not _BOOKKEEPING.search(path):
            stamp = stamp_of(f"{self._root}/{path}")
            if stamp and stamp.ctime_ns < self._old_until_ns and not stat.S_ISDIR(stamp.mode):
                self._findings.altered.add(path)

    def forget(self, folder: str) -> None:
        self._known.pop(folder, None)

    def on_making(self, path: str, made: Collection[str]) -> str | None:
        """The folder that a new marker file makes exempt, if it holds only what was `made`."""
        marker = next((each for each in MARKERS if f"/{path}".endswith(f"/{each}")), None)
        if not (marker and (folder := path.removesuffix(marker))):
            return None
        if not all(each in made for each in listing(self._root, folder)):
            self._findings.falsely_marked.add(folder)
            return None
        self._known[folder] = True
        return folder

    def elsewhere(self, top: str) -> list[str]:
        """The paths in a folder that is being moved in from a place that is not recorded."""
        return Exemptions(Path(top), (), ExemptionFindings()).paths_in("", with_history=True)

    def paths_in(self, top: str, *, with_history: bool) -> list[str]:
        """Every path under `top`, without going into exempt folders."""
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
