"""Finding the private files, protected names and links in a tree. No link is followed."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from msgspec import Struct

from ..tree import REMADE, VERSION_CONTROL, Kind, listing, name_in, parent_of, walk
from .monitor import Monitor
from .protected import PROTECTED_NAME

# By name alone. A command could leave a marker such as pyvenv.cfg beside a private file.
_PASSED_OVER: Final = VERSION_CONTROL | REMADE


class Survey(Struct, frozen=True):
    private: list[Path] = []
    """The private paths, with sockets, pipes and the folders that could not be listed."""
    protected: list[Path] = []
    """The paths whose last part is a protected name. A look adds those that git is set to run."""
    links: list[str] = []
    """The symlinks, by relative path."""


class Criteria(NamedTuple):
    """What a survey takes for private. Paths are relative, and a folder's ends in a slash."""

    is_private: Callable[[str], bool]
    may_hold_private: Callable[[str, Collection[str]], bool] = lambda _folder, _paths: True
    """A quick test of all that a folder holds, which says no only if none of it is private."""
    version: object = None
    """A token that stays equal for as long as the criteria give the same answers."""
    is_named: Callable[[str], bool] = lambda _path: False
    """The test of what is private inside a folder that a tool makes, such as `node_modules`."""
    may_name_inside: Callable[[str], bool] = lambda _folder: False
    """Whether a folder that a tool makes, or a folder in it, may hold a private path."""
    is_remade: bool = False
    """Whether the top of the survey is itself a folder that a tool makes."""


def _never(*_: object) -> bool:
    return False


NOTHING_PRIVATE: Final = Criteria(_never, may_hold_private=_never)


def survey(top: Path, is_private: Callable[[str], bool]) -> Survey:
    """Survey a tree once. Unlike a `Surveyor`, this watches and remembers nothing."""
    criteria, found = Criteria(is_private), dict[str, Survey]()

    def inner_folders(folder: str) -> dict[str, None]:
        found[folder], inner = _examine(top, folder, _listing(top, folder), criteria)
        return inner

    return _joined(found[folder] for folder, _ in walk(inner_folders))


def is_worth_entering(folder: str, may_name_inside: Callable[[str], bool]) -> bool:
    name = name_in(folder)
    return may_name_inside(folder) if name in REMADE else name not in VERSION_CONTROL


def files_in(top: Path) -> Iterator[Path]:
    """The files and links at any depth, outside version control's and tools' folders."""
    for _, entries in walk(lambda folder: _listing(top, folder) or {}):
        for path in [*entries]:
            if path[-1] != "/":
                yield top / path
            elif name_in(path) in _PASSED_OVER:
                del entries[path]


class Surveyor:
    """Surveys one tree again and again, and lists only the folders that have changed."""

    def __init__(self, top: Path) -> None:
        self._top, self._monitor = top, Monitor(top)
        self._listings: dict[str, dict[str, Kind]] = {}
        self._unlisted: set[str] = set()
        self._inner: dict[str, dict[str, None]] = {}
        """For each folder that was entered, those in it that were entered too."""
        self._found: dict[str, Survey] = {}
        """The findings by folder. Folders with none are left out, so that the sum is quick."""
        self._version: object = None
        self._is_whole = False

    def survey(self, criteria: Criteria) -> Survey:
        changed, replaced = self._monitor.changes()
        if not self._is_whole:
            replaced.add("")
        self._is_whole = False  # Should this survey break off, the changes are not told again.
        for folder in replaced:
            self._forget(folder)
        for folder in changed:
            self._listings.pop(folder, None)
        # A folder that could not be listed is tried each time, as the cause may lie outside it.
        due = {*changed, *replaced, *self._unlisted}
        if criteria.version != self._version:
            due.update(self._inner)
        for start in filter(self._is_reached, sorted(due)):
            for _ in walk(partial(self._update, criteria), start):
                pass
        self._version, self._is_whole = criteria.version, True
        return _joined(self._found[folder] for folder in sorted(self._found))

    def _is_reached(self, folder: str) -> bool:
        return not folder or folder in self._inner.get(parent_of(folder), ())

    def _update(self, criteria: Criteria, folder: str) -> dict[str, None]:
        """Examine one folder again. Returns the folders in it that are not known yet."""
        self._unlisted.discard(folder)
        if (entries := self._listings.get(folder)) is None:
            self._monitor.follow(folder)
            if (entries := _listing(self._top, folder)) is None:
                self._unlisted.add(folder)
            else:
                self._listings[folder] = entries
        found, inner = _examine(self._top, folder, entries, criteria)
        for lost in self._inner.get(folder, {}).keys() - inner.keys():
            self._forget(lost)
        self._inner[folder] = inner
        if found.private or found.protected or found.links:
            self._found[folder] = found
        else:
            self._found.pop(folder, None)
        return {path: None for path in inner if path not in self._inner}

    def _forget(self, start: str) -> None:
        for folder, _ in walk(lambda folder: self._inner.pop(folder, {}), start):
            self._monitor.forget(folder)
            self._listings.pop(folder, None)
            self._unlisted.discard(folder)
            self._found.pop(folder, None)


def _listing(top: Path, folder: str) -> dict[str, Kind] | None:
    try:
        return listing(top, folder)
    except OSError:
        return None


def _examine(
    top: Path, folder: str, entries: dict[str, Kind] | None, criteria: Criteria
) -> tuple[Survey, dict[str, None]]:
    """What is found in one folder, and the folders in it that are to be entered."""
    if entries is None:
        return Survey(private=[top / folder]), {}
    if criteria.is_remade or not REMADE.isdisjoint(folder.split("/")):
        return _examine_remade(top, folder, entries, criteria)
    found, inner, is_private = Survey(), dict[str, None](), criteria.is_private
    is_suspect = criteria.may_hold_private(folder, entries)
    for path, kind in entries.items():
        if PROTECTED_NAME.fullmatch(path[len(folder) :].removesuffix("/")):
            found.protected.append(top / path)
        if kind == "link":
            found.links.append(path)
        # A link to a folder is private if whatever lay behind it would be.
        is_way_in = kind == "link" and is_private(f"{path}/_")
        if kind == "other" or is_way_in or (is_suspect and is_private(path)):
            found.private.append(top / path)
        elif kind == "folder" and is_worth_entering(path, criteria.may_name_inside):
            inner[path] = None
    return found, inner


def _examine_remade(
    top: Path, folder: str, entries: dict[str, Kind], criteria: Criteria
) -> tuple[Survey, dict[str, None]]:
    """Examine a folder that a tool makes: only what a list names, as its links are many."""
    found, inner, is_named = Survey(), dict[str, None](), criteria.is_named
    is_suspect = criteria.may_hold_private(folder, entries)
    for path, kind in entries.items():
        if kind == "link" and (is_named(path) or is_named(f"{path}/")):
            found.links.append(path)
            found.private.append(top / path)
        elif is_suspect and is_named(path):
            found.private.append(top / path)
        elif kind == "folder" and criteria.may_name_inside(path):
            inner[path] = None
    return found, inner


def _joined(surveys: Iterable[Survey]) -> Survey:
    whole = Survey()
    for each in surveys:
        whole.private.extend(each.private)
        whole.protected.extend(each.protected)
        whole.links.extend(each.links)
    return whole
