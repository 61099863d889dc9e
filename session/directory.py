"""The stored sessions, read lightly enough for a picker."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..config import Home
from ..core.text import one_line
from ..events import SaysoError, SessionStarted, TurnStarted, Value
from ..store.catalog import all_logs, find_log
from ..store.chain import record_of
from ..store.reader import read_landmarks
from ..store.schema import LogError
from .attach.address import is_live


class Entry(Value, frozen=True):
    session: str
    workspace: str
    title: str
    updated: str
    live: bool


def entries(home: Home) -> Iterator[Entry]:
    """Newest first, without damaged logs. Each is read only when it is reached."""
    for path in all_logs(home.sessions):
        with suppress(LogError):
            yield _entry(home, path)


def resolve(home: Home, name: str) -> str:
    """The id of the session that an id, a prefix, `last` or a path names."""
    return find_log(home.sessions, name).stem


def newest_in(home: Home, workspace: Path) -> str:
    for entry in entries(home):
        if entry.workspace == str(workspace.resolve()):
            return entry.session
    raise SaysoError(f"There is no session in {workspace} to continue. Leave out --continue.")


def newest_live(home: Home) -> str:
    for path in all_logs(home.sessions):
        if is_live(home, path.stem):
            return path.stem
    raise SaysoError("No session is live. Start one with `sayso`, or from your editor.")


def _entry(home: Home, path: Path) -> Entry:
    records = list(map(record_of, read_landmarks(path)))
    if not records:
        raise LogError(f"{path} is empty.")
    events = [record.event for record in records]
    return Entry(
        session=path.stem,
        workspace=next((e.workspace for e in events if isinstance(e, SessionStarted)), ""),
        title=next((one_line(e.prompt, 80) for e in events if isinstance(e, TurnStarted)), ""),
        updated=records[-1].at,
        live=is_live(home, path.stem),
    )
