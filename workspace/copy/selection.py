"""What of a workspace is copied, what is only lent, and what is withheld."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Final, Literal

from anyio import from_thread
from msgspec import Struct

from ...privacy import Privacy
from ...privacy.credentials import credentials
from ...privacy.protected import is_settings_name
from ...tree import VERSION_CONTROL, Kind, is_remade, listing, name_in, walk
from ..history.changes import folders_of
from ..ignore import IgnoreRules
from ..paths import real
from .tree import Entries, Tree

EACH_IGNORED: Final = (2_000, 20_000_000)
"""The most files and bytes that one ignored file or folder may have, and be copied."""
ALL_IGNORED: Final = (5_000, 200_000_000)

_HISTORY: Final = VERSION_CONTROL | {
    *(".gitmodules", ".hgsub", ".hgsubstate", ".bzr", ".sl", ".pijul", ".repo"),
    *(".fslckout", "_darcs", "_fossil_"),
}
"""In lower case: where version control keeps a history, or the address of one."""


class Plan(Struct):
    files: Entries = {}
    folders: Entries = {}
    size: int = 0
    dependencies: list[str] = []
    hollow: list[str] = []
    """The ignored folders that are too large to copy."""
    ignored: dict[str, "Plan"] = {}
    """What each outermost ignored file or folder brings."""

    def fits(self, count: int, size: int) -> bool:
        return len(self.files) + len(self.folders) <= count and self.size <= size


def role_of(folder: str, entries: Entries) -> Literal["dependencies", "cache", "history"] | None:
    """None for a folder of the project's own."""

    def holds(name: str) -> bool:
        return folder + name in entries

    if name_in(folder) == "node_modules" or holds("pyvenv.cfg") or holds("conda-meta/"):
        return "dependencies"
    if holds("HEAD") and holds("objects/") and holds("refs/"):
        return "history"
    return "cache" if is_remade(folder, entries) else None


class Selection:
    def __init__(self, root: Path, home: Path, privacy: Privacy) -> None:
        self.root, self._home, self._privacy = real(root), real(home), privacy
        self.tree, self._rules = Tree(self.root), IgnoreRules(self.root)
        self._patterns = privacy.patterns
        self._is_reserved = cache(self._is_reserved_now)
        self._barred: set[str] = set()
        self._private: list[Path] = []
        self._private_inodes = cache(self._find_private_inodes)

    def plan(self) -> Plan:
        self._private, self._rules = self._privacy.look().private, self._rules.reread()
        self._private_inodes.cache_clear()
        if self._patterns is not self._privacy.patterns:  # The settings have been read again.
            self._patterns = self._privacy.patterns
            self._is_reserved.cache_clear()
        entries = self.tree.entries("")
        behind = (real(self.root / name) for name in entries if is_settings_name(name))
        names = (os.path.relpath(path, self.root) for path in (self._home, *behind))
        self._barred = {name + end for name in names for end in ("", "/")}
        plan = self._gather()

        count, size = ALL_IGNORED
        for path, part in sorted(plan.ignored.items(), key=lambda item: (item[1].size, item[0])):
            if part.fits(*EACH_IGNORED) and part.fits(count, size):
                count, size = count - len(part.files) - len(part.folders), size - part.size
                plan.files |= part.files
                plan.folders |= part.folders
                plan.dependencies += part.dependencies
            elif path.endswith("/"):
                plan.hollow.append(path)
        return plan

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

    def _gather(self) -> Plan:
        """All that may be copied. What is ignored is set apart, and no rules apply inside it."""
        whole, statuses = Plan(), Entries()
        around: dict[str, tuple[Plan, IgnoreRules | None]] = {"": (whole, self._rules)}

        def entries_of(folder: str) -> Entries:
            from_thread.check_cancelled()
            plan, rules = around[folder]
            is_full = rules is None and not plan.fits(*EACH_IGNORED)
            return {} if is_full or is_remade(folder) else self.tree.entries(folder)

        for folder, entries in walk(entries_of):
            plan, rules = around.pop(folder)
            if folder:
                if role := role_of(folder, entries):
                    if role == "dependencies":
                        plan.dependencies.append(folder)
                    entries.clear()
                    continue
                if rules and rules.ignores(folder):
                    plan, rules = plan.ignored.setdefault(folder, Plan()), None
                plan.folders[folder] = statuses.pop(folder)
            rules = rules and self._rules_in(folder, entries, rules)
            for path, status in [*entries.items()]:
                if (rules is None and not plan.fits(*EACH_IGNORED)) or self.withholds(path):
                    del entries[path]
                elif path.endswith("/"):
                    around[path], statuses[path] = (plan, rules), status
                elif self._may_copy(path, status):
                    is_ignored = rules and rules.ignores(path)
                    part = plan.ignored.setdefault(path, Plan()) if is_ignored else plan
                    part.files[path] = status
                    part.size += status.st_size
        return whole

    def _rules_in(self, folder: str, entries: Entries, outer: IgnoreRules) -> IgnoreRules:
        status = entries.get(path := f"{folder}.gitignore")
        text = status and stat.S_ISREG(status.st_mode) and self.tree.read(path, status)
        return outer.adding(folder, text) if text else outer

    def _may_copy(self, path: str, status: os.stat_result) -> bool:
        if stat.S_ISLNK(status.st_mode):
            return not (self.withholds(f"{path}/_") or self.withholds_target(path))
        return stat.S_ISREG(status.st_mode) and not self.is_private_twin(status)

    def _is_reserved_now(self, path: str) -> bool:
        name = name_in(path)
        is_named = is_settings_name(name) or name.casefold() in _HISTORY
        return is_named or self._privacy.is_guarded(f"{self.root}/{path}")

    def _find_private_inodes(self) -> Collection[tuple[int, int]]:
        paths = [str(path) for path in self._private]
        for top in self._private:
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
