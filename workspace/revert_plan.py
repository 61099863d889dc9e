"""What each file is to become when changes are taken back, and which files have to stay.

A file's changes are undone one by one, in memory, since a person may have edited it between two of
them. Where one file cannot be put back, the files that may hold its content stay too.
"""

import stat
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ..events import FileChange, FileState
from .blobs import Blobs, digest, is_copy
from .changes import folders_of, has_same_bytes, identity, is_same
from .diff import is_binary, merge
from .snapshots import content_of, scan, stamp_in, stamp_of
from .stranded import Stranded


class Step(NamedTuple):
    found: FileState | None
    wanted: FileState | None


class ConflictError(Exception):
    """The file cannot be taken back without risk to what it holds now."""


class Plan:
    def __init__(self, root: Path, blobs: Blobs, files: Mapping[str, Sequence[FileChange]]) -> None:
        self._root, self._blobs, self.files = root, blobs, files
        self._spellings: dict[str, list[str]] = {}
        for path in files:
            self._spellings.setdefault(path.casefold(), []).append(path)
        befores = (change.before for history in files.values() for change in history)
        self._copies = {identity(s): s.blob for s in befores if s and s.inode and is_copy(s)}
        self._texts: dict[str | None, bytes] = {}
        """What files hold now, and what merges made of that."""
        self.steps: dict[str, Step] = {}
        self.done: set[str] = set()
        self.kept: set[str] = set()
        self._stranded: list[Stranded] = []
        self._keeps_new_files = False

    def make(self, *, keeps_new_files: bool) -> None:
        self._keeps_new_files = keeps_new_files
        for path in self.files:
            try:
                self._plan(path)
            except ConflictError:
                self.leave(path)

    def displaced(self) -> list[Stranded]:
        """What the run could not put back, but for files that a person has since rewritten."""
        return [each for each in self._stranded if not self._is_rewritten(each.path)]

    def _is_rewritten(self, path: str) -> bool:
        last, found = self.files[path][-1].after, self.look(path)
        if not (last and found):
            return last is not None
        left, now = self.text(last), self.text(found)
        return found.inode != last.inode if left is None or now is None else left not in now

    def _plan(self, path: str) -> None:
        history = self.files[path]
        if path.startswith("/") or ".." in path.split("/"):
            raise ConflictError
        found = wanted = self.look(path)
        if is_same(found, history[0].before):
            self._stranded += _from_others(path, history)
            return
        for change in reversed(history):
            wanted = self._undo(change, wanted)
        if wanted and not is_copy(wanted):
            wanted = replace(wanted, blob=self._copies.get(identity(wanted), wanted.blob))
        if is_same(found, wanted):
            return
        if found and wanted is None and self._is_respelled(path, found):
            raise ConflictError
        is_at_hand = (
            wanted is None or has_same_bytes(found, wanted) or self.text(wanted) is not None
        )
        if wanted and not is_at_hand and not self.original(wanted):
            raise ConflictError
        self.steps[path] = Step(found, wanted)

    def _is_respelled(self, path: str, found: FileState) -> bool:
        """Where case does not matter, to remove the old spelling would remove the new one too."""
        others = (
            stamp_in(self._root, each) for each in self._spellings[path.casefold()] if each != path
        )
        return any(stamp and stamp.inode == found.inode for stamp in others)

    def look(self, path: str) -> FileState | None:
        if (stamp := stamp_in(self._root, path)) is None:
            return None
        last = self.files[path][-1].after
        is_held = last and not is_copy(last) and stamp.is_of(last)
        if is_held or (data := content_of(self._root / path, stamp)) is None:
            return stamp.state(None)
        self._texts[blob := digest(data)] = data
        return stamp.state(blob)

    def text(self, state: FileState) -> bytes | None:
        return self._texts[state.blob] if state.blob in self._texts else self._blobs.load(state)

    def _undo(self, change: FileChange, now: FileState | None) -> FileState | None:
        before, after = change.before, change.after
        if is_same(now, before):
            return now
        if before and after and before.blob is None and not has_same_bytes(before, after):
            raise ConflictError
        if after and after.blob is None and now and is_copy(now) and not self._is_wanted(after):
            raise ConflictError
        if is_same(now, after):
            return before
        if not (before and after and now):
            raise ConflictError
        base, ours, theirs = (
            None if stat.S_ISLNK(s.mode) else self.text(s) for s in (after, now, before)
        )
        if base is None or ours is None or theirs is None:
            raise ConflictError
        if (data := merge(base, ours, theirs)) is None:
            raise ConflictError
        self._texts[blob := digest(data)] = data
        return FileState(blob, before.mode if now.mode == after.mode else now.mode, now.owner)

    def _is_wanted(self, state: FileState) -> bool:
        """Whether this very file has a place to go back to."""
        firsts = (history[0].before for history in self.files.values())
        return any(first and identity(first) == identity(state) for first in firsts)

    def leave(self, path: str) -> None:
        history = self.files[path]
        self.steps.pop(path, None)
        if not is_same(history[0].before, history[-1].after):
            self.kept.add(path)
        unsaved = (change.before for change in history if change.before and not change.before.blob)
        lost = [Stranded(path, state) for state in (history[0].before, *unsaved) if state]
        lost += _from_others(path, history)
        self._stranded += lost
        # What was deleted may live on in any new file, as in an archive.
        if any(change.after is None for change in history):
            self._keeps_new_files |= not all(self._is_text_from_a_copy(e.state) for e in lost)

    def _is_text_from_a_copy(self, state: FileState) -> bool:
        """Then its lines tell which files it was made from."""
        return not state.inode and (text := self.text(state)) is not None and not is_binary(text)

    def spare_only_copies(self) -> None:
        while True:
            lost = [(each.state, self.text(each.state)) for each in self._stranded]
            staying = {identity(step.wanted) for step in self.steps.values() if step.wanted}
            risky = [
                path
                for path, (found, wanted) in self.steps.items()
                if path not in self.done
                and (
                    self.in_the_way(path) is None
                    if found is None
                    else identity(found) not in staying and self._may_lose(found, wanted, lost)
                )
            ]
            if not risky:
                return
            for path in risky:
                self.leave(path)

    def _may_lose(
        self,
        found: FileState,
        wanted: FileState | None,
        lost: Sequence[tuple[FileState, bytes | None]],
    ) -> bool:
        if wanted is None and self._keeps_new_files:
            return True
        now, then = self.text(found), (lost and wanted and self.text(wanted)) or b""
        return any(
            found.size >= state.size
            if text is None or now is None
            else (text in now and text not in then)
            or (wanted is None and not state.inode and _is_mostly_in(now, text))
            for state, text in lost
        )

    def in_the_way(self, path: str) -> list[str] | None:
        """Where a file and a folder swapped places, the files to remove. None if some must stay."""
        blocking = [folder[:-1] for folder in folders_of(path) if stamp_in(self._root, folder[:-1])]
        if stamp_in(self._root, f"{path}/"):
            blocking += (
                name
                for name, is_known in scan(self._root, f"{path}/")
                if not (is_known and name.endswith("/"))
            )
        is_clear = all(name in self.steps and not self.steps[name].wanted for name in blocking)
        return blocking if is_clear else None

    @cached_property
    def _by_identity(self) -> dict[object, Path]:
        paths = (self._root / path for path, _ in scan(self._root))
        return {identity(stamp.state(None)): path for path in paths if (stamp := stamp_of(path))}

    def original(self, wanted: FileState) -> Path | None:
        """The very file, if it was only moved, has another name, or is held in the store."""
        if (held := self._blobs.held(wanted)) or not wanted.inode:
            return held
        path = self._by_identity.get(identity(wanted))
        if not (path and (stamp := stamp_of(path)) and stamp.is_of(wanted)):
            return None
        return path if not is_copy(wanted) or content_of(path, stamp) == self.text(wanted) else None


def _from_others(path: str, history: Sequence[FileChange]) -> list[Stranded]:
    """What someone else wrote between two changes, or may have written during the first."""
    return [
        Stranded(path, b.before, a.after)
        for a, b in pairwise(history)
        if b.before and not (a.after and a.after.blob and has_same_bytes(a.after, b.before))
    ]


def _is_mostly_in(part: bytes, whole: bytes) -> bool:
    lines, others = ({*map(bytes.strip, text.splitlines())} - {b""} for text in (part, whole))
    return part == whole or 2 * len(lines & others) >= len(lines) > 0
