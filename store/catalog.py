"""Finding logs in the sessions folder."""

import secrets
from contextlib import suppress
from pathlib import Path

from ..events import SaysoError


def new_log_path(folder: Path) -> Path:
    return folder / f"{secrets.token_hex(6)}.db"


def all_logs(folder: Path) -> list[Path]:
    """Every log, the most recently written first."""
    return sorted(folder.glob("*.db"), key=last_written, reverse=True)


def find_log(folder: Path, name: str) -> Path:
    """The log that an id, a unique prefix of one, `last` or a path names."""
    wanted = name.strip().lower()
    if wanted == "last":
        if logs := all_logs(folder):
            return logs[0]
        raise SaysoError(f"There is no session in {folder} yet.")
    found = [path for path in folder.glob("*.db") if wanted and path.stem.startswith(wanted)]
    if len(found) == 1:
        return found[0]
    if found:
        some = ", ".join(sorted(path.stem for path in found)[:5])
        raise SaysoError(f"{name!r} starts {len(found)} session ids ({some}). Give more of it.")
    if Path(name).is_file():
        return Path(name)
    raise SaysoError(f"There is no session {name!r}. `sayso replay list` shows them all.")


def last_written(path: Path) -> int:
    # A live log's newest events are in its WAL. An empty WAL only shows that someone read it.
    with suppress(OSError):
        if (wal := Path(f"{path}-wal").stat()).st_size:
            return wal.st_mtime_ns
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return 0
