"""What of a workspace is copied, lent or withheld."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Literal

from anyio import from_thread
from msgspec import Struct

from ...privacy.credentials import credentials
from ...privacy.protected import is_settings_name
from ...privacy.view import View, is_reserved_name
from ...tree import Kind, is_remade, listing, name_in, parent_of, walk
from ..history.changes import folders_of
from ..paths import real
from .tree import Entries, Listings, Tree


class CopyPlan(Struct):
    files: Entries = {}
    folders: Entries = {}
    dependencies: list[str] = []


class CopySelection:
    def __init__(self, view: View, home: Path) -> None:
        self.view, self._privacy, self._home = view, (privacy := view.privacy), real(home)
        self.root, self.tree = view.root, Tree(view.root)
        self._listings = Listings(self.root, self.tree)
        self._last: dict[str, tuple[Entries, object, CopyPlan]] = {}
        self._patterns = privacy.patterns
        self._is_reserved = cache(self._is_reserved_now)
        self._barred: set[str] = set()
        self._private_inodes = cache(self._find_private_inodes)

    def plan(self) -> CopyPlan:
        self._privacy.look()
        self.read_rules()
        return self._gather()

    @property
    def rules(self) -> object:
        """A token that stays equal until a setting, a link or git changes what is selected."""
        return self._privacy.version, self.view.version, self._barred

    def read_rules(self) -> None:
        """Learn again what is ignored and withheld. Call this after `privacy.look`."""
        self.view.refresh()
        self._private_inodes.cache_clear()
        if self._patterns is not self._privacy.patterns:  # The settings have been read again.
            self._patterns = self._privacy.patterns
            self._is_reserved.cache_clear()
        behind = (real(self.root / n) for n in os.listdir(self.root) if is_settings_name(n))  # noqa: PTH208
        names = (os.path.relpath(path, self.root) for path in (self._home, *behind))
        self._barred = {name + end for name in names for end in ("", "/")}

    def enters(self, folder: str, entries: Entries) -> bool:
        """Whether a folder is copied, if the one around it is."""
        view = self.view
        if self.withholds(folder) or not view.covers(folder):
            return False
        is_ignored = self._is_ignored(folder)
        return self._treatment(folder, entries, is_ignored=is_ignored) == "copied"

    def takes(self, path: str, status: os.stat_result) -> bool:
        """Whether a file is copied, if its folder is."""
        if self.withholds(path) or not self.view.covers(path) or self.is_built(path):
            return False
        return self._may_copy(path, status)

    def is_built(self, path: str) -> bool:
        """Whether a path is ignored, as a build's output is, and nothing has put it in the view."""
        return not self.view.excepts(path) and self._is_ignored(path)

    def _is_ignored(self, path: str) -> bool:
        return bool(path) and (self.view.ignores(path) or self._is_ignored(parent_of(path)))

    def _treatment(
        self, folder: str, entries: Entries, *, is_ignored: bool
    ) -> Literal["copied", "lent", "left"]:
        view = self.view
        # Of a tool's folder, a narrowed view may hold one file. That is copied, not lent.
        is_whole = view.covers_all_of(folder)
        role = view.role_of(folder, entries, is_ignored=is_ignored)
        if role == "dependencies" and is_whole:
            return "lent"
        is_apart = role in ("cache", "history") or (is_whole and is_remade(folder))
        return "left" if is_apart or (is_ignored and not view.excepts(folder)) else "copied"

    def withholds(self, path: str) -> bool:
        """Whether a path is kept from the engine, both ways. Its folders are not asked about."""
        return (
            self._is_reserved(path)
            or path in self._barred
            or self._privacy.is_listed(f"{self.root}/{path}")
        )

    def withholds_target(self, path: str) -> bool:
        """Whether a path leads to something that is withheld, once its links are followed."""
        target = real(self.root / path)
        end = "/" if os.path.isdir(target) else ""  # noqa: PTH112  Path's raises at a closed folder
        if self.root not in target.parents:
            return self._privacy.is_private(f"{target}{end}")
        name = f"{target.relative_to(self.root)}{end}"
        return any(map(self.withholds, (name, *folders_of(name))))

    def is_private_twin(self, status: os.stat_result) -> bool:
        return status.st_nlink > 1 and (status.st_dev, status.st_ino) in self._private_inodes()

    def _gather(self) -> CopyPlan:
        view, plan, statuses, ignored = self.view, CopyPlan(), Entries(), set[str]()

        def folders_in(folder: str) -> Entries:
            from_thread.check_cancelled()
            is_made = view.covers_all_of(folder) and is_remade(folder)
            entries = {} if is_made else self._listings.entries(folder)
            is_ignored = folder in ignored
            if folder:
                treatment = self._treatment(folder, entries, is_ignored=is_ignored)
                plan.dependencies += [folder] if treatment == "lent" else []
                if treatment != "copied":
                    return {}
                plan.folders[folder] = statuses.pop(folder)
            chosen = self._chosen(folder, entries, is_ignored=is_ignored)
            plan.files |= chosen.files
            statuses.update(chosen.folders)
            ignored.update(path for path in chosen.folders if is_ignored or view.ignores(path))
            return chosen.folders

        self._listings.catch_up()
        for _ in walk(folders_in):
            pass
        return plan

    def _chosen(self, folder: str, entries: Entries, *, is_ignored: bool) -> CopyPlan:
        view = self.view
        basis = is_ignored, view.basis(folder), self._privacy.version, self._barred
        if (last := self._last.get(folder)) and last[0] is entries and last[1] == basis:
            return last[2]
        chosen = CopyPlan()
        for path, status in entries.items():
            if self.withholds(path) or not view.covers(path):
                continue
            if path[-1] == "/":
                chosen.folders[path] = status
            elif (is_ignored or view.ignores(path)) and not view.excepts(path):
                continue
            elif self._may_copy(path, status):
                chosen.files[path] = status
        # What a link leads to can change elsewhere.
        if not any(stat.S_ISLNK(status.st_mode) for status in entries.values()):
            self._last[folder] = entries, basis, chosen
        return chosen

    def _may_copy(self, path: str, status: os.stat_result) -> bool:
        if stat.S_ISLNK(status.st_mode):
            return not (self.withholds(f"{path}/_") or self.withholds_target(path))
        return stat.S_ISREG(status.st_mode) and not self.is_private_twin(status)

    def _is_reserved_now(self, path: str) -> bool:
        return is_reserved_name(name_in(path)) or self._privacy.is_guarded(f"{self.root}/{path}")

    def _find_private_inodes(self) -> Collection[tuple[int, int]]:
        private = self._privacy.look().private
        paths = [str(path) for path in private]
        for top in private:
            for _, entries in walk(partial(_listing, top)):
                paths += (f"{top}/{path}" for path in entries)
        # Only the top of these: a browser's profile would take too long to search.
        for place in filter(self._privacy.is_guarded, map(str, credentials(os.environ))):
            paths.append(place)
            paths += (f"{place}/{path}" for path in _listing(place, ""))
        inodes: set[tuple[int, int]] = set()
        for path in paths:
            with suppress(OSError):
                inodes.add(((status := os.stat(path)).st_dev, status.st_ino))  # noqa: PTH116
        return inodes


def _listing(top: Path | str, folder: str) -> dict[str, Kind]:
    with suppress(OSError):
        return listing(top, folder)
    return {}
