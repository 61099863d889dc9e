"""Taking changes back without losing anyone else's, or the only copy of anything.

Each file's changes are undone one by one, in memory, since a person may have edited it between two
of them. Only if all come off cleanly is the file written, once. Files are put back before any is
removed, and where one cannot be, the files that may hold its content stay too.

Edits that were made in a copy of the workspace are merged by reverting their opposite. Their states
have no inode, as no file here ever was in them.
"""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ..events import FileChange, FileState, Value
from .blobs import Blobs, digest, drafting, is_copy, write_atomically
from .changes import by_path, folders_of, has_same_bytes, identity, is_same, path_of
from .diff import is_binary, merge
from .snapshots import Stamp, content_of, is_inside, scan, stamp_of
from .stranded import Stranded


class Reverted(Value, frozen=True):
    restored: tuple[str, ...]
    kept: tuple[str, ...]
    """Left as they are: changed by someone else since, not saved, or perhaps an only copy."""


class _Step(NamedTuple):
    found: FileState | None
    wanted: FileState | None


class _ConflictError(Exception):
    """The file cannot be taken back without risk to what it holds now."""


class Revert:
    def __init__(self, root: Path, blobs: Blobs, changes: Sequence[FileChange]) -> None:
        self._root, self._blobs = root, blobs
        histories = {path_of(name): history for name, history in by_path(changes).items()}
        self._files = {path: h for path, h in histories.items() if not path.endswith("/")}
        self._folders = {path: h for path, h in histories.items() if path.endswith("/")}
        self._spellings: dict[str, list[str]] = {}
        for path in self._files:
            self._spellings.setdefault(path.casefold(), []).append(path)
        befores = (change.before for change in changes)
        self._copies = {identity(s): s.blob for s in befores if s and s.inode and is_copy(s)}
        self._texts: dict[str | None, bytes] = {}
        """What files hold now, and what merges made of that."""
        self._steps: dict[str, _Step] = {}
        self._done: set[str] = set()
        self._kept: set[str] = set()
        self._stranded: list[Stranded] = []
        self._keeps_new_files = False

    def run(self) -> Reverted:
        folders = {path: self._open_folder(path) for path in self._folders}
        for path in self._folders:
            if not self._move_back(path):
                folders[path] = None
                self._kept.add(path)
                self._keeps_new_files = True
        for path in self._files:
            try:
                self._plan(path)
            except _ConflictError:
                self._leave(path)
        for phase in ((False, True), (True, True), (True, False)):
            self._spare_only_copies()
            for path, step in list(self._steps.items()):
                if (bool(step.found), bool(step.wanted)) == phase:
                    try:
                        self._carry_out(path)
                    except (_ConflictError, PermissionError, FileExistsError):
                        self._leave(path)
        changed = [path for path in reversed(folders) if self._close_folder(path, folders[path])]
        for path in self._done:
            self._blobs.release(self._steps[path].wanted)
        histories = self._files | self._folders
        restored = self._done or ([] if self._kept else changed)
        return Reverted(
            *(tuple(sorted(histories[p][0].path for p in ps)) for ps in (restored, self._kept))
        )

    def displaced(self) -> list[Stranded]:
        """What the run could not put back, but for files that a person has since rewritten."""
        return [each for each in self._stranded if not self._is_rewritten(each.path)]

    def _is_rewritten(self, path: str) -> bool:
        last, found = self._files[path][-1].after, self._look(path)
        if not (last and found):
            return last is not None
        left, now = self._text(last), self._text(found)
        return found.inode != last.inode if left is None or now is None else left not in now

    def _plan(self, path: str) -> None:
        history = self._files[path]
        if path.startswith("/") or ".." in path.split("/"):
            raise _ConflictError
        found = wanted = self._look(path)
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
            raise _ConflictError
        is_at_hand = (
            wanted is None or has_same_bytes(found, wanted) or self._text(wanted) is not None
        )
        if wanted and not is_at_hand and not self._original(wanted):
            raise _ConflictError
        self._steps[path] = _Step(found, wanted)

    def _is_respelled(self, path: str, found: FileState) -> bool:
        """Where case does not matter, to remove the old spelling would remove the new one too."""
        others = (self._stamp(each) for each in self._spellings[path.casefold()] if each != path)
        return any(stamp and stamp.inode == found.inode for stamp in others)

    def _stamp(self, path: str) -> Stamp | None:
        stamp = stamp_of(self._root / path) if is_inside(self._root, path) else None
        return stamp if stamp and stat.S_ISDIR(stamp.mode) == path.endswith("/") else None

    def _look(self, path: str) -> FileState | None:
        if (stamp := self._stamp(path)) is None:
            return None
        last = self._files[path][-1].after
        is_held = last and not is_copy(last) and identity(last) == identity(stamp.state(None))
        if is_held or (data := content_of(self._root / path, stamp)) is None:
            return stamp.state(None)
        self._texts[blob := digest(data)] = data
        return stamp.state(blob)

    def _text(self, state: FileState) -> bytes | None:
        return self._texts[state.blob] if state.blob in self._texts else self._blobs.load(state)

    def _undo(self, change: FileChange, now: FileState | None) -> FileState | None:
        before, after = change.before, change.after
        if is_same(now, before):
            return now
        if before and after and before.blob is None and not has_same_bytes(before, after):
            raise _ConflictError
        if after and after.blob is None and now and is_copy(now) and not self._is_wanted(after):
            raise _ConflictError
        if is_same(now, after):
            return before
        if not (before and after and now):
            raise _ConflictError
        base, ours, theirs = (
            None if stat.S_ISLNK(s.mode) else self._text(s) for s in (after, now, before)
        )
        if (
            base is None
            or ours is None
            or theirs is None
            or (data := merge(base, ours, theirs)) is None
        ):
            raise _ConflictError
        self._texts[blob := digest(data)] = data
        return FileState(blob, before.mode if now.mode == after.mode else now.mode, now.owner)

    def _is_wanted(self, state: FileState) -> bool:
        """Whether this very file has a place to go back to."""
        firsts = (history[0].before for history in self._files.values())
        return any(first and identity(first) == identity(state) for first in firsts)

    def _leave(self, path: str) -> None:
        history = self._files[path]
        self._steps.pop(path, None)
        if not is_same(history[0].before, history[-1].after):
            self._kept.add(path)
        unsaved = (change.before for change in history if change.before and not change.before.blob)
        lost = [Stranded(path, state) for state in (history[0].before, *unsaved) if state]
        lost += _from_others(path, history)
        self._stranded += lost
        # What was deleted may live on in any new file, as in an archive.
        if any(change.after is None for change in history):
            self._keeps_new_files |= not all(self._is_text_from_a_copy(e.state) for e in lost)

    def _is_text_from_a_copy(self, state: FileState) -> bool:
        """Then its lines tell which files it was made from."""
        return not state.inode and (text := self._text(state)) is not None and not is_binary(text)

    def _spare_only_copies(self) -> None:
        while True:
            lost = [(each.state, self._text(each.state)) for each in self._stranded]
            staying = {identity(step.wanted) for step in self._steps.values() if step.wanted}
            risky = [
                path
                for path, (found, wanted) in self._steps.items()
                if path not in self._done
                and (
                    self._in_the_way(path) is None
                    if found is None
                    else identity(found) not in staying and self._may_lose(found, wanted, lost)
                )
            ]
            if not risky:
                return
            for path in risky:
                self._leave(path)

    def _may_lose(
        self,
        found: FileState,
        wanted: FileState | None,
        lost: Sequence[tuple[FileState, bytes | None]],
    ) -> bool:
        if wanted is None and self._keeps_new_files:
            return True
        now, then = self._text(found), (lost and wanted and self._text(wanted)) or b""
        return any(
            found.size >= state.size
            if text is None or now is None
            else (text in now and text not in then)
            or (wanted is None and not state.inode and _is_mostly_in(now, text))
            for state, text in lost
        )

    def _in_the_way(self, path: str) -> list[str] | None:
        """Where a file and a folder swapped places, the files to remove. None if some must stay."""
        blocking = [folder[:-1] for folder in folders_of(path) if self._stamp(folder[:-1])]
        if self._stamp(f"{path}/"):
            blocking += (
                name
                for name, is_known in scan(self._root, f"{path}/")
                if not (is_known and name.endswith("/"))
            )
        is_clear = all(name in self._steps and not self._steps[name].wanted for name in blocking)
        return blocking if is_clear else None

    @cached_property
    def _by_identity(self) -> dict[object, Path]:
        paths = (self._root / path for path, _ in scan(self._root))
        return {identity(stamp.state(None)): path for path in paths if (stamp := stamp_of(path))}

    def _original(self, wanted: FileState) -> Path | None:
        """The very file, if it was only moved, has another name, or is held in the store."""
        if (held := self._blobs.held(wanted)) or not wanted.inode:
            return held
        path = self._by_identity.get(identity(wanted))
        if not (
            path and (stamp := stamp_of(path)) and identity(stamp.state(None)) == identity(wanted)
        ):
            return None
        return (
            path if not is_copy(wanted) or content_of(path, stamp) == self._text(wanted) else None
        )

    def _carry_out(self, path: str) -> None:
        if path in self._done:
            return
        (found, wanted), full = self._steps[path], self._root / path
        stamp = self._stamp(path)
        if (stamp and identity(stamp.state(None))) != (found and identity(found)):
            written = (self._steps[name].found for name in self._done)
            if not (stamp and any(twin and twin.inode == stamp.inode for twin in written)):
                raise _ConflictError
            found = self._look(path)  # It has just been written under another name.
        if wanted and has_same_bytes(found, wanted):
            _dress(full, wanted)
        else:
            if found:
                self._retire(path, found)
            if wanted:
                self._put_back(path, found, wanted)
            else:
                full.unlink()
                self._remove_noted(path)
        self._done.add(path)

    def _retire(self, path: str, found: FileState) -> None:
        """Refuse to remove or replace a file, unless its bytes will still be somewhere."""
        last = self._files[path][-1].after
        is_held = (
            last
            and last.blob
            and not is_copy(last)
            and self._blobs.hold(self._root / path, found.inode)
        )
        if last and last.blob and is_held:
            self._blobs.keep(is_held)
        elif last and last.blob and (text := self._text(found)) is not None:
            self._blobs.save(text)
        elif not any(
            (placed := self._steps[name].wanted) and identity(placed) == identity(found)
            for name in self._done
        ):
            raise _ConflictError

    def _put_back(self, path: str, found: FileState | None, wanted: FileState) -> None:
        full, text = self._root / path, self._text(wanted)
        states = (state for change in self._files[path] for state in (change.before, change.after))
        if (
            found
            and text is not None
            and (
                all(s and (s.inode, stat.S_ISREG(s.mode)) == (found.inode, True) for s in states)
                or _is_anothers(found, wanted)
            )
        ):
            # It is still the same file, which may have other names, or be open in a program.
            with suppress(PermissionError):
                with full.open("r+b") as file:
                    file.write(text)
                    file.truncate()
                    os.fsync(file.fileno())
                return _dress(full, wanted)
        if not found:
            self._make_way(path)
        with suppress(OSError):
            if original := self._original(wanted):
                with drafting(full) as draft:
                    os.link(original, draft, follow_symlinks=False)
                return _dress(full, wanted)
        if text is None:
            raise _ConflictError
        write_atomically(full, text, wanted.mode)
        return _dress(full, wanted)

    def _make_way(self, path: str) -> None:
        if (blocking := self._in_the_way(path)) is None:
            raise _ConflictError
        for name in blocking:
            self._carry_out(name)
        if self._stamp(f"{path}/"):
            for folder, _ in reversed(list(scan(self._root, f"{path}/"))):
                (self._root / folder).rmdir()
        for folder in reversed(folders_of(path)):
            (self._root / folder).mkdir(0o700 if folder in self._folders else 0o777, exist_ok=True)
        if os.path.lexists(self._root / path):
            raise _ConflictError

    def _remove_noted(self, path: str) -> None:
        for folder in filter(self._blobs.is_noted, folders_of(path)):
            with suppress(OSError):
                (self._root / folder).rmdir()

    def _open_folder(self, path: str) -> FileState | None:
        """Let files be put in a folder, and return how it is to end up."""
        before, after = self._folders[path][0].before, self._folders[path][-1].after
        if stamp := self._stamp(path):
            _dress(self._root / path, FileState("", stamp.mode | stat.S_IRWXU))
            is_untouched = after and (stamp.mode, stamp.owner) == (after.mode, after.owner)
            return before if is_untouched else stamp.state("")
        return None if after else before

    def _move_back(self, path: str) -> bool:
        """A folder that no snapshot entered can only come back whole. False if it is gone."""
        before = self._folders[path][0].before
        if not before or before.blob is not None or self._stamp(path):
            return True
        for other in self._folders:
            if (stamp := self._stamp(other)) and identity(stamp.state(None)) == identity(before):
                with suppress(OSError):
                    if is_inside(self._root, path):
                        (self._root / path).parent.mkdir(parents=True, exist_ok=True)
                        (self._root / other).rename(self._root / path)
        return self._stamp(path) is not None

    def _close_folder(self, path: str, wanted: FileState | None) -> bool:
        full, after = self._root / path, self._folders[path][-1].after
        with suppress(OSError):
            if wanted and is_inside(self._root, path) and not full.is_symlink():
                full.mkdir(parents=True, exist_ok=True)
                _dress(full, wanted)
                return True
            if self._stamp(path):
                if last := after or self._folders[path][0].before:
                    _dress(full, last)
                full.rmdir()
                return True
        return False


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


def _is_anothers(found: FileState, wanted: FileState) -> bool:
    """Whether a new file in its place could not be given back to its owner."""
    are_files = stat.S_ISREG(found.mode) and stat.S_ISREG(wanted.mode)
    return are_files and found.owner == wanted.owner and os.geteuid() not in (0, found.owner[0])


def _dress(path: Path, state: FileState) -> None:
    with suppress(OSError):  # Only root can give a file away.
        if state.owner:
            os.chown(path, state.owner[0], state.owner[1], follow_symlinks=False)
    with suppress(PermissionError):
        if not stat.S_ISLNK(state.mode):
            path.chmod(stat.S_IMODE(state.mode))
