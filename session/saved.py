"""The old versions of a file that a folder's sessions have saved."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..config import Home
from ..events import FilesChanged, FileState, MoveStarted, WriteIntended
from ..store.catalog import find_log
from ..store.chain import record_of
from ..store.reader import read_rows
from ..workspace.history.changes import name_of
from ..workspace.history.store import Store
from . import directory


class Version(NamedTuple):
    at: str
    """When it was about to be changed."""
    session: str
    size: int
    blob: str
    store: Store


def versions(home: Home, root: Path, path: str) -> list[Version]:
    """Oldest first, each content once. `path` is relative to the workspace."""
    found: list[Version] = []
    for entry in directory.entries(home):
        if entry.workspace == str(root):
            log = find_log(home.sessions, entry.session)
            store = Store(log.with_suffix(".files"))
            for at, state in _states(log, store, name_of(path)):
                if state.blob and store.holds(state):
                    found.append(Version(at, entry.session, state.size, state.blob, store))
    first: dict[str, Version] = {}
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
