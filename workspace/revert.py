"""Taking changes back without losing anyone else's, or the only copy of anything.

A file is written once, and only if all its changes come off cleanly. Files are put back before any
is removed.

Edits that were made in a copy of the workspace are merged by reverting their opposite. Their states
have no inode, as no file here ever was in them.
"""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..events import FileChange, FileState, Value
from .blobs import Blobs, drafting, dress, is_copy, write_atomically
from .changes import by_path, folders_of, has_same_bytes, identity, path_of
from .revert_folders import Folders
from .revert_plan import ConflictError, Plan
from .snapshots import scan, stamp_in
from .stranded import Stranded


class Reverted(Value, frozen=True):
    restored: tuple[str, ...]
    kept: tuple[str, ...]
    """Left as they are: changed by someone else since, not saved, or perhaps an only copy."""


class Revert:
    def __init__(self, root: Path, blobs: Blobs, changes: Sequence[FileChange]) -> None:
        self._root, self._blobs = root, blobs
        self._histories = histories = {path_of(name): h for name, h in by_path(changes).items()}
        self._folders = Folders(root, {p: h for p, h in histories.items() if p.endswith("/")})
        self._plan = Plan(root, blobs, {p: h for p, h in histories.items() if not p.endswith("/")})

    def run(self) -> Reverted:
        plan, gone = self._plan, self._folders.open()
        plan.make(keeps_new_files=bool(gone))
        # Each phase is whether a file is there, and whether one is wanted: make, replace, remove.
        for phase in ((False, True), (True, True), (True, False)):
            plan.spare_only_copies()
            for path, step in list(plan.steps.items()):
                if (bool(step.found), bool(step.wanted)) == phase:
                    try:
                        self._carry_out(path)
                    except (ConflictError, PermissionError, FileExistsError):
                        plan.leave(path)
        changed, kept = self._folders.close(), {*plan.kept, *gone}
        for path in plan.done:
            self._blobs.release(plan.steps[path].wanted)
        restored = plan.done or ([] if kept else changed)
        return Reverted(
            *(tuple(sorted(self._histories[p][0].path for p in ps)) for ps in (restored, kept))
        )

    def displaced(self) -> list[Stranded]:
        return self._plan.displaced()

    def _carry_out(self, path: str) -> None:
        if path in self._plan.done:
            return
        (found, wanted), full = self._plan.steps[path], self._root / path
        stamp = stamp_in(self._root, path)
        if (stamp and identity(stamp.state(None))) != (found and identity(found)):
            written = (self._plan.steps[name].found for name in self._plan.done)
            if not (stamp and any(twin and twin.inode == stamp.inode for twin in written)):
                raise ConflictError
            found = self._plan.look(path)  # It has just been written under another name.
        if wanted and has_same_bytes(found, wanted):
            dress(full, wanted)
        else:
            if found:
                self._retire(path, found)
            if wanted:
                self._put_back(path, found, wanted)
            else:
                full.unlink()
                self._remove_noted(path)
        self._plan.done.add(path)

    def _retire(self, path: str, found: FileState) -> None:
        """Refuse to remove or replace a file, unless its bytes will still be somewhere."""
        last = self._plan.files[path][-1].after
        is_saved = bool(last and last.blob)
        is_link = last and is_saved and not is_copy(last)
        if is_link and (link := self._blobs.hold(self._root / path, found.inode)):
            self._blobs.keep(link)
        elif is_saved and (text := self._plan.text(found)) is not None:
            self._blobs.save(text)
        elif not any(
            (placed := self._plan.steps[name].wanted) and identity(placed) == identity(found)
            for name in self._plan.done
        ):
            raise ConflictError

    def _put_back(self, path: str, found: FileState | None, wanted: FileState) -> None:
        full, text = self._root / path, self._plan.text(wanted)
        if (
            found
            and text is not None
            and (self._stayed(path, found) or _is_anothers(found, wanted))
        ):
            # It is still the same file, which may have other names, or be open in a program.
            with suppress(PermissionError):
                with full.open("r+b") as file:
                    file.write(text)
                    file.truncate()
                    os.fsync(file.fileno())
                return dress(full, wanted)
        if not found:
            self._make_way(path)
        with suppress(OSError):
            if original := self._plan.original(wanted):
                with drafting(full) as draft:
                    os.link(original, draft, follow_symlinks=False)
                return dress(full, wanted)
        if text is None:
            raise ConflictError
        write_atomically(full, text, wanted.mode)
        return dress(full, wanted)

    def _stayed(self, path: str, found: FileState) -> bool:
        """Whether each change wrote this very file in place."""
        states = (s for change in self._plan.files[path] for s in (change.before, change.after))
        return all(s and s.inode == found.inode and stat.S_ISREG(s.mode) for s in states)

    def _make_way(self, path: str) -> None:
        if (blocking := self._plan.in_the_way(path)) is None:
            raise ConflictError
        for name in blocking:
            self._carry_out(name)
        if stamp_in(self._root, f"{path}/"):
            for folder, _ in reversed(list(scan(self._root, f"{path}/"))):
                (self._root / folder).rmdir()
        for folder in reversed(folders_of(path)):
            (self._root / folder).mkdir(
                0o700 if folder in self._histories else 0o777, exist_ok=True
            )
        if os.path.lexists(self._root / path):
            raise ConflictError

    def _remove_noted(self, path: str) -> None:
        for folder in filter(self._blobs.is_noted, folders_of(path)):
            with suppress(OSError):
                (self._root / folder).rmdir()


def _is_anothers(found: FileState, wanted: FileState) -> bool:
    """Whether a new file in its place could not be given back to its owner."""
    are_files = stat.S_ISREG(found.mode) and stat.S_ISREG(wanted.mode)
    return are_files and found.owner == wanted.owner and os.geteuid() not in (0, found.owner[0])
