"""What each file is to become when changes are taken back, and which files have to stay.

A file's changes are undone one by one, newest first, since someone else may have edited it between
two of them. Nothing in the workspace is touched here, and all that a step replaces is saved.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Final, NamedTuple, TypeAlias

from msgspec.structs import replace

from ...events import FileChange, FileState
from ...textfile import has_lines
from ..diff import merge
from .changes import (
    by_path,
    folders_of,
    has_same_bytes,
    identity,
    is_inside,
    is_same,
    name_of,
    path_of,
    stamp_at,
    state_of,
    text_of,
)
from .store import Store, TooLargeError
from .writes import with_writers

_Histories: TypeAlias = Mapping[str, Sequence[FileChange]]

_ASIDE: Final = ".orig"
"""What git's merge tools use. A file with it is private if it would be without."""
_COMPANIONS: Final = ("", "-wal", "-shm", "-journal")
"""An SQLite database is all of these files together."""


class MovePlan(NamedTuple):
    steps: tuple[FileChange, ...]
    """From each file as it is to how it is to be."""
    kept: tuple[str, ...]
    """The files that cannot be taken back in full."""


class _ConflictError(Exception):
    """A change cannot be undone without touching what someone else wrote."""


class MovePlanner:
    """Works out the steps of an undo or a merge, without touching the workspace."""

    def __init__(self, root: Path, store: Store, limit: int, known: Iterable[FileChange]) -> None:
        """`known` changes may have saved a file that the undone ones know only by its inode."""
        self._root, self._store, self._limit = root, store, limit
        self._blobs: dict[tuple[int, int, int], str] = {}
        self._learn(state for change in known for state in (change.before, change.after))

    def taking_back(self, changes: Sequence[FileChange], *, sets_aside: bool = False) -> MovePlan:
        """Plan an undo. `sets_aside` brings a deleted file back as .orig if its name is taken."""
        histories = by_path(changes)
        present = self._present(histories)
        steps, kept = self._steps(histories, present)
        staying = (name for name in histories if name in kept and sets_aside)
        aside = [s for name in staying for s in self._set_aside(histories[name], present[name])]

        def leave(names: Iterable[str]) -> None:
            for name in {*names}:
                kept.add(name)
                del steps[name]

        leave(self._in_use(steps, kept))
        leave(self._respelled(steps, histories))
        while unsaved := self._unsaved(steps):
            leave(unsaved)
        beside = {step.path.rpartition(_ASIDE)[0] for step in aside}
        leave(self._only_copies(steps, [histories[name] for name in kept - beside]))
        files = (name for name in kept if not name.endswith("/") or _is_lost(histories[name]))
        return MovePlan((*steps.values(), *aside), tuple(sorted(files)))

    def _steps(
        self, histories: _Histories, present: Mapping[str, FileState | None]
    ) -> tuple[dict[str, FileChange], set[str]]:
        """Each file's step if it stood alone, and the files that cannot be taken back in full."""
        self._learn(present.values())
        for name, history in histories.items():
            if any(change.appended for change in history):  # Its start may be wanted elsewhere.
                self._undone(history, present[name])
        steps, kept = dict[str, FileChange](), set[str]()
        for name, history in histories.items():
            found = present[name]
            is_done = self._is_done(history, found)
            wanted, is_whole = (found, True) if is_done else self._undone(history, found)
            if wanted and not found and self._is_blocked(name, histories):
                wanted, is_whole = None, False
            if not is_whole:
                kept.add(name)
            if not is_same(found, wanted):
                steps[name] = FileChange(name, found, wanted)
        return steps, kept

    def _present(self, histories: _Histories) -> dict[str, FileState | None]:
        """Each file as it is, saved, unless it was only moved and can simply be moved back."""
        firsts = {name: self._filled(history[0].before) for name, history in histories.items()}
        unsaved = {name: identity(s) for name, s in firsts.items() if s and s.blob is None}
        appends = (c for history in histories.values() for c in history if c.appended)
        moved = {*unsaved.values()} - {identity(c.after) for c in appends if c.after}
        # Where two have swapped places, one has to be copied.
        return {
            name: self._look(path_of(name), moved & {unsaved[name]} if name in unsaved else moved)
            for name in histories
        }

    def _look(self, path: str, moved: set[tuple[int, int, int]]) -> FileState | None:
        if not (is_inside(self._root, path) and (stamp := stamp_at(self._root, path))):
            return None
        if identity(stamp) in moved:
            return state_of(stamp, None)
        if path.endswith("/"):
            return state_of(stamp, "")
        try:
            return state_of(stamp, self._store.save_path(self._root / path, stamp, self._limit)[0])
        except (TooLargeError, PermissionError, FileNotFoundError):
            return state_of(stamp, None)

    def _learn(self, states: Iterable[FileState | None]) -> None:
        self._blobs |= {identity(s): s.blob for s in states if s and s.inode and s.blob}

    def _filled(self, state: FileState | None) -> FileState | None:
        state = state and self._store.migrated(state)
        if state and state.blob is None and (blob := self._blobs.get(identity(state))):
            return self._store.migrated(replace(state, blob=blob))
        return state

    def _is_done(self, history: Sequence[FileChange], now: FileState | None) -> bool:
        """Whether a file is as it first was, and not by a change that removed someone's version."""
        has_gap = not all(is_same(a.after, b.before) for a, b in pairwise(history))
        is_as_left = has_gap and is_same(now, self._filled(history[-1].after))
        return is_same(now, self._filled(history[0].before)) and not is_as_left

    def _undone(
        self, history: Sequence[FileChange], now: FileState | None
    ) -> tuple[FileState | None, bool]:
        """The file with as many of its changes undone as can be, and whether those are all."""
        path = path_of(history[0].path)
        if path.startswith("/") or ".." in path.split("/"):
            return now, False
        for change in reversed(history):
            try:
                now = self._undo(change, now)
            except _ConflictError:
                return now, False
        return now, True

    def _undo(self, change: FileChange, now: FileState | None) -> FileState | None:
        before, after = self._filled(change.before), self._filled(change.after)
        if is_same(now, before):
            return now
        if change.appended and before and before.blob is None:
            if not (now and now.blob and has_same_bytes(now, after)):
                raise _ConflictError
            with self._store.open(now.blob) as file:
                before = replace(before, blob=self._store.save_file(file, now.size, before.size)[0])
            self._learn([before])
            return before
        if is_same(now, after):
            return before
        if not (before and after and now):
            raise _ConflictError
        mode = before.mode if now.mode == after.mode else now.mode
        if has_same_bytes(now, after) and stat.S_IFMT(mode) == stat.S_IFMT(before.mode):
            return replace(before, mode=mode, owner=now.owner)
        base, ours, theirs = (
            text_of(s, self._store) if stat.S_ISREG(s.mode) else None for s in (after, now, before)
        )
        if base is None or ours is None or theirs is None:
            raise _ConflictError
        if (data := merge(base, ours, theirs)) is None:
            raise _ConflictError
        return FileState(self._store.save(data), mode, now.owner, size=len(data))

    def _is_blocked(self, name: str, histories: _Histories) -> bool:
        """Whether someone else has put a folder in a file's place, or a file on the way to it."""
        others = (f"{name}/", *(up[:-1] for up in folders_of(name)))
        return any(stamp_at(self._root, path_of(each)) for each in others if each not in histories)

    def _set_aside(
        self, history: Sequence[FileChange], found: FileState | None
    ) -> list[FileChange]:
        old, path = self._filled(history[0].before), path_of(history[0].path) + _ASIDE
        if history[-1].after or not (old and stat.S_ISREG(old.mode) and self._store.holds(old)):
            return []
        while os.path.lexists(self._root / path):
            if has_same_bytes(self._look(path, set()), old):
                return []
            path += _ASIDE
        has_place = is_inside(self._root, path) and (self._root / path).parent.is_dir()
        is_wanted = has_place and not has_same_bytes(found, old)
        return [FileChange(name_of(path), None, old)] if is_wanted else []

    def _in_use(self, steps: Mapping[str, FileChange], kept: set[str]) -> list[str]:
        """The files that a program has open, and the companions of any file that stays."""
        families = {name: _family(name) for name, step in steps.items() if not step.is_folder}
        wholes = {f"{self._root}/{path_of(n)}": n for each in families.values() for n in each}
        regular = (path for path in wholes if os.path.isfile(path) and not os.path.islink(path))  # noqa: PTH113, PTH114
        staying = kept | {wholes[path] for path in with_writers(regular)}
        return [
            name
            for name, family in families.items()
            if any(each in staying and (each != name or name not in kept) for each in family)
        ]

    def _respelled(self, steps: Mapping[str, FileChange], names: Iterable[str]) -> Iterator[str]:
        """Removals that would delete another spelling of a name too, where case does not matter."""
        removed = {
            n.casefold(): step for n, step in steps.items() if step.before and not step.after
        }
        for name in names:
            if (step := removed.get(name.casefold())) and step.before and step.path != name:
                stamp = stamp_at(self._root, path_of(name))
                if stamp and stamp.inode == step.before.inode:
                    yield step.path

    def _only_copies(
        self, steps: Mapping[str, FileChange], staying: Iterable[Sequence[FileChange]]
    ) -> Iterator[str]:
        """The files that may hold what cannot be put back in its own place, as after a move."""
        missing: set[bytes] = set()
        for history in staying:
            old = self._filled(history[0].before)
            if (lines := self._lines(old)) is not None:
                missing |= lines - (self._lines(history[-1].after) or set())
            elif old and old.blob != "" and not history[-1].after:  # It may be in any archive.
                yield from (name for name, step in steps.items() if not step.after)
        for name, step in steps.items() if missing else ():
            dropped = (self._lines(step.before) or set()) - (self._lines(step.after) or set())
            if dropped and 2 * len(dropped & missing) >= min(len(dropped), len(missing)):
                yield name

    def _lines(self, state: FileState | None) -> set[bytes] | None:
        text = text_of(state, self._store)
        return None if text is None or not has_lines(text) else {*text.splitlines()} - {b""}

    def _unsaved(self, steps: Mapping[str, FileChange]) -> list[str]:
        """The files whose step needs bytes that are not saved, or would lose such bytes."""
        sources = renames(steps.values(), self._store)

        def is_fit(name: str, step: FileChange) -> bool:
            found, wanted = step.before, step.after
            if step.is_folder:
                return not wanted or wanted.blob is not None or bool(found) or name in sources
            is_at_hand = not wanted or self._store.holds(wanted) or name in sources
            is_safe = not found or self._store.holds(found) or name in leaving
            return has_same_bytes(found, wanted) or (is_at_hand and is_safe)

        leaving = set(sources.values())
        return [name for name, step in steps.items() if not is_fit(name, step)]


def renames(steps: Iterable[FileChange], store: Store) -> dict[str, str]:
    """For each file that was never copied and is to go back, the name that it has now."""
    steps = [step for step in steps if not has_same_bytes(step.before, step.after)]
    names = {identity(step.before): step.path for step in steps if step.before}
    return {
        step.path: names[identity(wanted)]
        for step in steps
        if (wanted := step.after) and wanted.inode and identity(wanted) in names
        if wanted.blob != "" and not store.holds(wanted)
    }


def _is_lost(history: Sequence[FileChange]) -> bool:
    """Whether a folder was there whose content was never saved."""
    return history[0].before is not None and history[0].before.blob is None


def _family(name: str) -> list[str]:
    database = re.sub(f"({'|'.join(_COMPANIONS[1:])})$", "", name)
    return [database + ending for ending in _COMPANIONS]
