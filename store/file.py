"""A log as a SQLite file, whatever events it holds."""

import sqlite3
from contextlib import closing
from pathlib import Path

from .schema import LogError


def open_read_only(path: Path) -> sqlite3.Connection:
    """Even a reader makes a WAL's side files, which a read-only or full disk does not allow.

    A live writer would have made them already. So there is none, and no need for locks.
    """
    uri = f"{path.absolute().as_uri()}?mode=ro"
    db = sqlite3.connect(uri, uri=True)
    try:
        db.execute("PRAGMA user_version")
    except sqlite3.Error as error:
        db.close()
        if not error.sqlite_errorname.startswith(
            ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_IOERR_SHM")
        ):
            raise
    else:
        return db
    wal = Path(f"{path.resolve()}-wal")
    if not (wal.exists() and wal.stat().st_size):
        return sqlite3.connect(f"{uri}&immutable=1", uri=True)
    # `immutable` would ignore the events in the WAL. This way its index is built in memory.
    db = sqlite3.connect(f"{uri}&vfs=unix-none", uri=True)
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    return db


def check_pages(path: Path) -> None:
    """A garbled page can hide the last events, or content, and leave a chain that verifies."""
    try:
        with closing(open_read_only(path)) as db:
            [(found,)] = db.execute("PRAGMA quick_check(1)")
    except (sqlite3.Error, UnicodeDecodeError) as error:
        found = str(error)
    if found != "ok":
        problem = found.rpartition("\n")[2]
        raise LogError(f"The log {path} is damaged, and was left as it is. SQLite says: {problem}.")
