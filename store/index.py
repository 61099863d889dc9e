"""What has been worked out from each log, kept so that a log which has not changed is not read.

It is for speed alone. It can be deleted, is made anew if it is damaged, and `verify` never uses it.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Final, TypeVar

import msgspec

from .. import __version__

_T = TypeVar("_T")

_FILE: Final = f"{__version__}.sqlite"
_SETTLED_NS: Final = 2_000_000_000
"""Some file systems cannot tell apart two changes that are closer than this."""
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
    with _opened(index) as db:
        rows = (
            db.execute("SELECT log, stamp, value FROM facts WHERE kind = ?", (kind,)) if db else ()
        )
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
        now = _stamps(folder)  # What `forget` has erased meanwhile must not be kept here.
        with _opened(index) as db:
            if db:
                db.executemany(
                    "DELETE FROM facts WHERE (kind, log) = (?, ?)", ((kind, log) for log in kept)
                )
                fresh = (row for row in new if now.get(row[1]) == row[2])
                db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?, ?, ?)", fresh)
                db.commit()


def drop(index: Path, log: str) -> None:
    """Leave nothing of a log here, even if the whole index has to go for that."""
    for file in index.glob("*"):
        try:
            with closing(sqlite3.connect(file)) as db:
                db.executescript(_SET_UP)
                db.execute("DELETE FROM facts WHERE log = ?", (log,))
                db.commit()
        except sqlite3.Error:
            file.unlink(missing_ok=True)


@contextmanager
def _opened(index: Path) -> Generator[sqlite3.Connection | None]:
    """None where there can be no index, as on a read-only disk. A failure inside ends the block."""
    db = None
    try:
        with suppress(OSError, sqlite3.OperationalError):
            index.mkdir(0o700, exist_ok=True)
            os.close(os.open(index / _FILE, os.O_CREAT | os.O_RDWR, 0o600))
            db = sqlite3.connect(index / _FILE)
        try:
            if db:
                db.executescript(_SET_UP)
        except sqlite3.Error:
            _discard(index)
            yield None
        else:
            yield db
    except sqlite3.Error:
        _discard(index)
    finally:
        if db:
            db.close()


def _discard(index: Path) -> None:
    with suppress(OSError):
        (index / _FILE).unlink()


def _stamps(folder: Path) -> dict[str, str]:
    """For each log, what any change to it changes. Empty for one that is live, or was just now."""
    stamps, live, settled = dict[str, str](), list[str](), time.time_ns() - _SETTLED_NS
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            name, _, suffix = entry.name.rpartition(".")
            try:
                if suffix == "db-wal" and entry.stat().st_size:
                    live.append(name)
                elif suffix == "db":
                    stamps[name], found = "", entry.stat()
                    if found.st_ctime_ns < settled:  # Unlike mtime, ctime cannot be set back.
                        stamps[name] = f"{found.st_ino} {found.st_size} {found.st_ctime_ns}"
            except OSError:
                pass
    return stamps | {name: "" for name in live if name in stamps}
