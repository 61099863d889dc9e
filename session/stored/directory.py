"""Looking through the stored sessions: a list for a picker, and a file's saved versions."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...config import Home
from ...core.text import one_line
from ...events import (
    FilesChanged,
    FileState,
    MoveStarted,
    SaysoError,
    SessionStarted,
    TurnStarted,
    Value,
    WriteIntended,
)
from ...store.catalog import all_logs, find_log
from ...store.reader import read_landmarks, read_rows, record_of
from ...store.schema import LogError
from ...workspace.history.changes import name_of
from ...workspace.history.store import Store
from ..attach.socket import is_live


class SessionEntry(Value, frozen=True):
    session: str
    workspace: str
    title: str
    updated: str
    live: bool


def entries(home: Home) -> Iterator[SessionEntry]:
    """The stored sessions, newest first, less damaged logs. Each is read when it is reached."""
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


def _entry(home: Home, path: Path) -> SessionEntry:
    records = list(map(record_of, read_landmarks(path)))
    if not records:
        raise LogError(f"{path} is empty.")
    events = [record.event for record in records]
    return SessionEntry(
        session=path.stem,
        workspace=next((e.workspace for e in events if isinstance(e, SessionStarted)), ""),
        title=next((one_line(e.prompt, 80) for e in events if isinstance(e, TurnStarted)), ""),
        updated=records[-1].at,
        live=is_live(home, path.stem),
    )


class SavedVersion(NamedTuple):
    at: str
    """The time at which the file was about to be changed."""
    session: str
    size: int
    blob: str
    store: Store


def versions(home: Home, root: Path, path: str) -> list[SavedVersion]:
    """A file's saved versions, oldest first, each content once. `path` is within the workspace."""
    found: list[SavedVersion] = []
    for entry in entries(home):
        if entry.workspace == str(root):
            log = find_log(home.sessions, entry.session)
            store = Store(log.with_suffix(".files"))
            for at, state in _states(log, store, name_of(path)):
                if state.blob and store.holds(state):
                    found.append(SavedVersion(at, entry.session, state.size, state.blob, store))
    first: dict[str, SavedVersion] = {}
    for version in sorted(found, key=lambda version: version.at):
        first.setdefault(version.blob, version)
    return [*first.values()]


def _states(log: Path, store: Store, name: str) -> Iterator[tuple[str, FileState]]:
    for record in map(record_of, read_rows(log)):
        match record.event:
            case WriteIntended(snapshot=snapshot) if snapshot:
                # It is dropped once the changes are logged, which a kill or a full disk prevents.
                with suppress(FileNotFoundError):
                    listed = msgspec.json.decode(store.read(snapshot), type=dict[str, FileState])
                    yield from [(record.at, listed[name])] if name in listed else []
            case (
                FilesChanged(changes=changes)
                | MoveStarted(steps=changes)
                | WriteIntended(intended=changes)
            ):
                yield from ((record.at, c.before) for c in changes if c.path == name and c.before)
            case _:
                pass
