"""What has been worked out from each log, kept so that a log which has not changed is not read.

It is for speed alone. It can be deleted, is made anew if it is damaged, and `verify` never uses it.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Final, TypeVar

import msgspec

from ..version import __version__

_T = TypeVar("_T")

_FILE: Final = f"{__version__}.sqlite"
_PACKAGE: Final = Path(__file__).parents[1]
_SETTLED_NS: Final = 2_000_000_000
"""Some file systems cannot tell apart two changes to a file that are closer than this."""
_SET_UP: Final = """
PRAGMA synchronous = OFF; PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS facts (
    kind TEXT, log TEXT, stamp TEXT, value BLOB, PRIMARY KEY (kind, log)
) WITHOUT ROWID;
"""


def indexed(
    index: Path, kind: str, folder: Path, shape: type[_T], work_out: Callable[[Path], _T | None]
) -> Iterator[tuple[str, _T | None]]:
    """The name of each log in a folder, with what `work_out` gives for it. None is not kept."""
    kept: dict[str, tuple[str, bytes]] = {}
    with _if_possible(index), closing(_connect(index / _FILE)) as db:
        rows = db.execute("SELECT log, stamp, value FROM facts WHERE kind = ?", (kind,))
        kept = {log: (stamp, value) for log, stamp, value in rows}
    decode, new = msgspec.msgpack.Decoder(shape).decode, list[tuple[str, str, str, bytes]]()
    for name, stamp in _stamps(folder).items():
        if stamp and kept.get(name, ("",))[0] == stamp:
            try:
                value = decode(kept[name][1])
            except (msgspec.DecodeError, TypeError, ValueError):
                pass
            else:
                del kept[name]
                yield name, value
                continue
        yield name, (value := work_out(folder / f"{name}.db"))
        if stamp and value is not None:
            new.append((kind, name, stamp, msgspec.msgpack.encode(value)))
    if kept or new:
        with _if_possible(index), closing(_connect(index / _FILE)) as db, db:
            # Under the lock, a `forget` has either changed its log, or has yet to `drop` it.
            db.execute("BEGIN IMMEDIATE")
            now, stale = _stamps(folder), ((kind, log) for log in kept)
            db.executemany("DELETE FROM facts WHERE (kind, log) = (?, ?)", stale)
            fresh = (row for row in new if now.get(row[1]) == row[2])
            db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?, ?, ?)", fresh)


def drop(index: Path, log: str) -> None:
    """Leave nothing of a log in the index, even if the whole index has to go for that."""
    for file in index.glob("*"):
        try:
            with closing(_connect(file)) as db, db:
                db.execute("DELETE FROM facts WHERE log = ?", (log,))
        except (OSError, sqlite3.Error):
            file.unlink(missing_ok=True)


@contextmanager
def _if_possible(index: Path) -> Generator[None]:
    """Let a failure of the index, as on a read-only disk or by damage, end only the block."""
    try:
        yield
    except (OSError, sqlite3.Error):
        with suppress(OSError):
            (index / _FILE).unlink()


def _connect(file: Path) -> sqlite3.Connection:
    file.parent.mkdir(0o700, exist_ok=True)
    with suppress(FileExistsError):  # To open and close one would drop this process's locks on it.
        file.touch(0o600, exist_ok=False)
    db = sqlite3.connect(file)
    try:
        db.executescript(_SET_UP)
    except sqlite3.Error:
        db.close()
        raise
    return db


def _stamps(folder: Path) -> dict[str, str]:
    """For each log, a text that changes with it or with sayso. Empty if it is live, or just was."""
    stamps, live, settled = dict[str, str](), list[str](), time.time_ns() - _SETTLED_NS
    code = _code_stamp(_PACKAGE)
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            name, _, suffix = entry.name.rpartition(".")
            try:
                if suffix == "db-wal" and entry.stat().st_size:
                    live.append(name)
                elif suffix == "db":
                    stamps[name], found = "", entry.stat()
                    if found.st_ctime_ns < settled:  # Unlike mtime, ctime cannot be set back.
                        stamps[name] = f"{found.st_ino} {found.st_size} {found.st_ctime_ns} {code}"
            except OSError:
                pass
    return stamps | {name: "" for name in live if name in stamps}


@cache
def _code_stamp(package: Path) -> str:
    """A text that changes with any of sayso's modules, as its version does not."""
    files = (file for top in package.glob("*/__init__.py") for file in top.parent.rglob("*.py"))
    times = sorted(file.stat().st_ctime_ns for file in files)
    return sha256(str(times).encode()).hexdigest()[:16]
