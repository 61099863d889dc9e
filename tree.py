"""Walking a folder, telling whether a file has changed, and the folders that are not a project's.

Paths are relative to the top of the walk, and a folder's ends in a slash. No link is followed.
"""

import os
import stat
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Final, Literal, NamedTuple, TypeAlias, TypeVar

Kind: TypeAlias = Literal["file", "folder", "link", "other"]
_T = TypeVar("_T")

VERSION_CONTROL: Final = frozenset({".git", ".hg", ".jj", ".svn"})
REMADE: Final = frozenset(
    {
        *("node_modules", "site-packages", "__pycache__", ".tox", ".nox", ".gradle"),
        *(".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
    }
)
"""Folders that a tool makes again."""
HOISTED: Final = ("node_modules", ".venv")
"""Dependency folders that a repository can keep above the part of it that uses them."""
MARKERS: Final = ("pyvenv.cfg", "conda-meta/", "CACHEDIR.TAG")
"""Entries that mark a folder of any name as one that a tool makes again."""

_FINE_TICK_NS: Final = 50_000_000
_COARSE_TICK_NS: Final = 2_000_000_000


class Stamp(NamedTuple):
    """What of a file's status changes when the file does."""

    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    owner: tuple[int, int]

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        mode = stat.S_IFLNK if stat.S_ISLNK(status.st_mode) else status.st_mode
        times, owner = (status.st_mtime_ns, status.st_ctime_ns), (status.st_uid, status.st_gid)
        return cls(mode, status.st_size, *times, status.st_ino, owner)

    def is_settled(self, looked_at_ns: int) -> bool:
        """Whether the disk's clock has moved on, so that another write would change the stamp."""
        is_coarse = self.ctime_ns % 1_000_000 == 0
        return self.ctime_ns < looked_at_ns - (_COARSE_TICK_NS if is_coarse else _FINE_TICK_NS)


def stamp_of(path: Path | str) -> Stamp | None:
    """The stamp of the file, symlink or folder at a path. None if no such thing is there."""
    try:
        stamp = Stamp.of(os.lstat(path))
    except OSError:
        return None
    return stamp if stat.S_IFMT(stamp.mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR) else None


def listing(top: Path | str, folder: str) -> dict[str, Kind]:
    """The entries of one folder, each with its kind. Raises if the folder cannot be listed."""
    found: dict[str, Kind] = {}
    with os.scandir(f"{top}/{folder}") as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                found[folder + entry.name] = "file"
            elif entry.is_dir(follow_symlinks=False):
                found[f"{folder}{entry.name}/"] = "folder"
            else:
                found[folder + entry.name] = "link" if entry.is_symlink() else "other"
    return found


def walk(
    entries_of: Callable[[str], dict[str, _T]], start: str = "", *, strict: bool = False
) -> Iterator[tuple[str, dict[str, _T]]]:
    """Each folder with its entries, outermost first. Delete an entry to keep the walk out of it.

    A folder that has gone, or is closed to this user, is passed over, unless the walk is `strict`.
    """
    folders = [start]
    while folders:
        try:
            entries = entries_of(folder := folders.pop())
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            if strict:
                raise
            continue
        yield folder, entries
        folders += sorted((path for path in entries if path[-1] == "/"), reverse=True)


def name_in(path: str) -> str:
    """The last part of a path, with no slash."""
    return path.rstrip("/").rpartition("/")[2]


def parent_of(path: str) -> str:
    """The folder that a path is in, which is empty for the top."""
    return path[: path.rfind("/", 0, -1) + 1]


def is_remade(folder: str, entries: Container[str] = ()) -> bool:
    """Whether a tool makes a folder again. With no `entries`, only its name can tell."""
    has_marker = any(folder + marker in entries for marker in MARKERS)
    return bool(folder) and (name_in(folder) in REMADE or has_marker)
