"""What a program had changed when sayso was killed, from the intents that the log holds."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import replace

from ...events import FileChange, FileState, WriteIntended
from ...tree import Stamp, stamp_of
from ..whole import drop_drafts
from .changes import identity, is_inside, is_same, name_of, path_of, stamp_at, state_of
from .store import Store, TooLargeError

_UNLOGGED_S: Final = 1.5
"""A program that writes is logged within this time. What came later may be the person's."""


def recovered(
    root: Path,
    store: Store,
    limit: int,
    intents: Sequence[WriteIntended],
    paths: Iterable[str],
    alive_at: float,
) -> list[FileChange]:
    """`paths` are all that the workspace has, which only a snapshot is compared with."""
    changes, unfinished = _logged(intents)
    for snapshot in filter(None, (each.snapshot for each in intents)):
        listed = msgspec.json.decode(store.read(snapshot), type=dict[str, FileState])
        for name in sorted({*listed, *map(name_of, paths)}):
            unfinished[name] = FileChange(name, listed.get(name), None, "unknown")
    clear_up_beside(root, unfinished)

    def look(change: FileChange, stamp: Stamp) -> FileState:
        if change.before and identity(change.before) == identity(stamp):
            return state_of(stamp, change.before.blob)
        with suppress(OSError, TooLargeError):
            if not (change.is_folder or change.appended):
                return state_of(
                    stamp, store.save_path(root / path_of(change.path), stamp, limit)[0]
                )
        return state_of(stamp, "" if change.is_folder else None)

    for name, change in unfinished.items():
        stamp = stamp_at(root, path_of(name)) if is_inside(root, path_of(name)) else None
        author = change.author
        # One that was saved ahead and is gone was the next that the program came to.
        if not (stamp or any(each.snapshot for each in intents)):
            author = "agent" if author == "unknown" else author
        if _changed_at(root, path_of(name)) > alive_at + _UNLOGGED_S:
            author = "unknown"
        changes.append(replace(change, after=stamp and look(change, stamp), author=author))
    return [change for change in changes if not is_same(change.before, change.after)]


def _changed_at(root: Path, path: str) -> float:
    """For a file that is gone, when the nearest folder last gained or lost one."""
    stamps = (stamp_of(each) for each in (root / path, *(root / path).parents))
    return next(filter(None, stamps)).ctime_ns / 1e9


def clear_up_beside(root: Path, names: Iterable[str]) -> None:
    """Remove the unfinished files that a kill left where these were being written."""
    for folder in {(root / path).parent for path in map(path_of, names) if is_inside(root, path)}:
        drop_drafts(folder)


def _logged(intents: Sequence[WriteIntended]) -> tuple[list[FileChange], dict[str, FileChange]]:
    """The changes whose end is in the log, and by path those of which only the start is."""
    ended: dict[tuple[str, FileState | None], FileChange] = {}
    unfinished: dict[str, FileChange] = {}
    for each in intents:
        for change in each.made:
            ended[change.path, change.before] = change
            unfinished.pop(change.path, None)
        for change in each.intended:
            ended.pop((change.path, change.before), None)
            if (earlier := unfinished.get(change.path)) and earlier.before != change.before:
                ended[earlier.path, earlier.before] = replace(
                    earlier, after=change.before, author="unknown"
                )
            unfinished[change.path] = change
    return [*ended.values()], unfinished
