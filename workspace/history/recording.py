"""The changes that one watched program makes, each saved and logged before it goes through.

A change runs from the program's first write to a file until its last has landed. If someone else
writes the file in between two of them, that is where one change ends and the next begins.
"""

import errno
import os
import select
import stat
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from threading import RLock, Thread
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from ...events import Author, FileChange, FileState, SaysoError
from ...privacy.ignore import ignored_in
from ...tree import Stamp, listing, parent_of, stamp_of
from .changes import MAX_TEXT_BYTES, identity, stamp_at, state_of
from .landings import QUIET_S, Landed, Landings
from .saving import Exemptions, Recorder, intent
from .store import digest, open_content
from .writes import Write, WriteKind

_SMALL_BYTES: Final = 1_000_000
"""A file over this size is not copied for an append, a move or a new mode: none loses a byte."""
_KEEPS_BYTES: Final = ("append", "rename", "exchange", "status")
_NEEDS_A_FILE: Final = ("remove", "rename", "exchange", "resize", "status")
_HELD_BYTES: Final = 64_000_000
"""Of what the program wrote, so much is remembered, to tell its lines from later ones."""
_SAVE_AHEAD_AFTER: Final = 4
_SAVE_AHEAD_BYTES: Final = 64_000
_SAVE_AHEAD_FILES: Final = 1_000
_LONGEST_DELAY_S: Final = 1
_LONGEST_JOB_DELAY_S: Final = 30


class _OpenChange(Struct):
    before: FileState | None
    stamp: Stamp | None
    """The file as the last write left it."""
    data: bytes | None = None
    is_append: bool = False
    is_shared: bool = False
    is_by_git: bool = False
    is_moved_unsaved: bool = False
    """Whether the file was moved here from elsewhere in the workspace, and has no copy."""


class Recording:
    def __init__(self, recorder: Recorder, exemptions: Exemptions, author: Author) -> None:
        self.author: Author = author
        self.has_unsaved_appends = False
        self._recorder, self._exemptions, self._root = recorder, exemptions, recorder.root
        self._lock = RLock()
        self._landings: Landings | None = None
        self._open: dict[str, _OpenChange] = {}
        self._ended: list[tuple[str, _OpenChange]] = []
        self._made: set[str] = set()
        self._ahead: dict[str, tuple[Stamp, FileState]] = {}
        self._saved_in: Counter[str] = Counter()
        self._unlogged: dict[str, None] = {}
        self._must_log = self._has_logged = self._is_over = False
        self._room = _HELD_BYTES

    def before(self, write: Write) -> None:
        if not any(path.startswith(f"{self._root}/") for path in (write.path, write.to)):
            return
        # The call will fail, and the event awaited for it would pass off someone else's as its own.
        if write.kind in _NEEDS_A_FILE and not os.path.lexists(write.path):
            return
        with self._lock:
            try:
                self._land(self._landings.poll() if self._landings else ())
                if write.to:
                    self._before_move(write)
                else:
                    self._before_write(write)
                if self._must_log or (self._unlogged and not self._has_logged):
                    self._log()
            except FileNotFoundError:
                pass  # It has just gone, so the call will fail or make it anew.
            except (OSError, SaysoError) as error:
                self._recorder.note_refusal(write.path.removeprefix(f"{self._root}/"), error)
                raise OSError(getattr(error, "errno", errno.EIO), str(error)) from error

    def withdraw(self) -> None:
        self._recorder.session.withdraw()

    def report(self, call: str | None = None) -> None:
        """Log the changes that have landed. Files that are still open wait for a later report."""
        with self._lock:
            if not (landings := self._landings):
                return
            self._land(landings.rest() if self._is_over else landings.poll())
            for path in [path for path in self._open if path.rstrip("/") not in landings]:
                self._end(path)
            is_ignored = ignored_in(self._root)
            changes = [
                self._with_result_saved(path, each, is_ignored(path)) for path, each in self._ended
            ]
            self._ended, self._room = [], _HELD_BYTES
            self._ahead.clear()
            self._unlogged.clear()
            self._recorder.report(changes, is_ignored, [*map(self._intent, self._open)], call)

    def close(self) -> None:
        """Log the remaining changes, once the program has ended."""
        with self._lock:
            self._is_over = True
            self.report()

    def _before_write(self, write: Write) -> None:
        is_folder = write.kind == "make_folder" or _is_folder(write.path)
        name = self._name(write, write.path)
        if name is None or (is_folder and write.kind in ("open", "append")):
            return
        if is_folder and self._exemptions.is_exempt(f"{name}/"):
            return
        path = f"{name}/" if is_folder else name
        if not os.path.lexists(write.path) and (
            remade := self._exemptions.on_making(path, self._made)
        ):
            self._open = {p: each for p, each in self._open.items() if not p.startswith(remade)}
            return
        self._touch(path, write.kind, write)
        self._watch().expect(name, write.kind)

    def _before_move(self, write: Write) -> None:
        ends = [(write.path, write.to)]
        ends += [(write.to, write.path)] if write.kind == "exchange" else []
        expected: dict[str, list[str]] = {}
        carried: list[tuple[str, str]] = []
        for whence, whither in ends:
            source, target = self._name(write, whence), self._name(write, whither)
            if not (source or target) or (inner := self._contents(whence, source)) is None:
                continue
            # What leaves for a place that is not recorded is as good as deleted.
            is_kept = target and not (inner[0] and self._exemptions.is_exempt(f"{target}/"))
            kind = write.kind if is_kept else "remove"
            for tail in inner:
                if source:
                    self._touch(source + tail, kind, write)
                if target:
                    self._touch(target + tail, "remove", write)
                if source and target:
                    if source + tail not in self._made:
                        self._made.discard(target + tail)
                    old = self._open[source + tail]
                    is_unsaved = old.before is not None and old.before.blob is None
                    self._open[target + tail].is_moved_unsaved = is_unsaved or old.is_moved_unsaved
                    carried.append(((source + tail).rstrip("/"), (target + tail).rstrip("/")))
            for name in filter(None, (source, target)):
                expected.setdefault(name, []).extend((name + t).rstrip("/") for t in inner[1:])
                self._exemptions.forget(f"{name}/")
        for name, contents in expected.items():
            self._watch().expect(name, write.kind, contents)
        for source, target in carried if write.kind == "rename" else ():
            self._watch().carry(source, target)

    def _contents(self, whole: str, name: str | None) -> list[str] | None:
        """The endings of the paths that move with one. None for a new folder that is exempt."""
        if not _is_folder(whole):
            return [""]
        if name is None:
            return ["/", *(f"/{p}" for p in self._exemptions.elsewhere(whole))]
        if self._exemptions.is_exempt(folder := f"{name}/"):
            return None if folder in self._made else ["/"]
        inner = self._exemptions.paths_in(folder, with_history=True)
        return ["/", *(path.removeprefix(name) for path in inner)]

    def _name(self, write: Write, whole: str) -> str | None:
        """A path's name in the workspace, if the write is one to record there."""
        name = whole.removeprefix(f"{self._root}/")
        if name == whole:
            return None
        if self._exemptions.covers(name):
            if self.author in ("agent", "job") and write.kind != "status":
                self._exemptions.note_write(name)
            return None
        top, git, _ = f"/{name}".partition("/.git/")
        is_gits_own = git and f"{top}{git}"[1:] not in self._made and write.is_by_git
        return name if not is_gits_own and write.reaches(whole) else None

    def _touch(self, path: str, kind: WriteKind, write: Write) -> None:
        stamp, change = stamp_at(self._root, path), self._open.get(path)
        is_large = bool(stamp and stat.S_ISREG(stamp.mode) and stamp.size > _SMALL_BYTES)
        needs_copy = not (is_large and kind in _KEEPS_BYTES)
        if change and not self._goes_on(path, change, stamp, kind):
            if path in self._watch():
                self._look(path, change)
            self._end(path)
            change = None
        if change is None:
            before = self._save(path, stamp, write, needs_copy=needs_copy) if stamp else None
            is_append = kind == "append" and not needs_copy
            self._open[path] = _OpenChange(before, stamp, is_append=is_append)
            self.has_unsaved_appends |= is_append
            self._made.update(() if stamp else [path])
        self._open[path].is_by_git |= write.is_by_git
        self._unlogged[path] = None

    def _goes_on(
        self, path: str, change: _OpenChange, stamp: Stamp | None, kind: WriteKind
    ) -> bool:
        """Whether a write is more of the same change, and not the start of another."""
        if path.endswith("/"):
            return True
        # What was last seen of a shared file may be someone else's version, which is not saved yet.
        is_as_left = not change.is_shared and _is_unchanged(change.stamp, stamp)
        if not (is_as_left or path in self._watch()):
            return False
        if change.is_append:
            return kind in ("append", "status")
        before = change.before
        is_unsaved = before and before.blob is None and stamp and stamp.inode == before.inode
        return kind in ("status", "rename") or not (is_unsaved or change.is_moved_unsaved)

    def _save(self, path: str, stamp: Stamp, write: Write, *, needs_copy: bool) -> FileState:
        if path.endswith("/"):
            return self._folder_state(path, stamp)
        if (ahead := self._ahead.pop(path, None)) and ahead[0] == stamp:
            return ahead[1]
        self._must_log = True
        if not needs_copy:
            return state_of(stamp, None)
        if (state := self._recorder.try_saving(path, stamp)).blob is None:
            self._recorder.require_permission(path, stamp.size)
        self._saved_in[folder := parent_of(path)] += 1
        if self._saved_in[folder] % _SAVE_AHEAD_AFTER == 0:
            self._save_ahead(folder, path, write._replace(kind="open"))
        return state

    def _save_ahead(self, folder: str, but: str, write: Write) -> None:
        """Save a folder's small files at once, or a program would wait for the disk at each."""
        settled_at = time.time_ns()
        with suppress(OSError):
            paths = (p for p, kind in listing(self._root, folder).items() if kind == "file")
            unseen = [p for p in paths if p != but and p not in self._open and p not in self._ahead]
            unseen = [path for path in unseen if write.reaches(f"{self._root}/{path}")]
            for path in unseen[:_SAVE_AHEAD_FILES]:
                stamp = stamp_at(self._root, path)
                if stamp and stamp.size <= _SAVE_AHEAD_BYTES and stamp.is_settled(settled_at):
                    state = self._recorder.try_saving(path, stamp)
                    if state.blob:
                        self._ahead[path], self._unlogged[path] = (stamp, state), None

    def _folder_state(self, path: str, stamp: Stamp) -> FileState:
        return state_of(stamp, None if self._exemptions.is_exempt(path) else "")

    def _land(self, landed: Iterable[Landed]) -> None:
        for name, is_shared in landed:
            for path in (name, f"{name}/"):
                if change := self._open.get(path):
                    change.is_shared |= is_shared and path == name
                    self._look(path, change)
                    self._unlogged[path] = None

    def _look(self, path: str, change: _OpenChange) -> None:
        self._room += len(change.data or b"")
        stamp, change.data = stamp_at(self._root, path), None
        change.stamp = stamp
        if stamp and path[-1] != "/" and stamp.size <= min(_SMALL_BYTES, self._room):
            with suppress(OSError), open_content(f"{self._root}/{path}") as file:
                change.data = file.read(_SMALL_BYTES)
                self._room -= len(change.data)

    def _end(self, path: str) -> None:
        self._ended.append((path, self._open.pop(path)))

    def _as_event(self, path: str, change: _OpenChange) -> FileChange:
        stamp, after = change.stamp, None
        if stamp and path.endswith("/"):
            after = self._folder_state(path, stamp)
        elif stamp:
            after = state_of(stamp, None if change.data is None else digest(change.data))
        author = "unknown" if change.is_shared else self.author
        return FileChange(path, change.before, after, author, change.is_append, change.is_by_git)

    def _with_result_saved(self, path: str, change: _OpenChange, is_ignored: bool) -> FileChange:
        """A change as it is logged, with its new content saved if that may be shown or merged."""
        made, store = self._as_event(path, change), self._recorder.store
        if is_ignored or not (made.after and change.stamp) or made.is_folder:
            return made
        if change.data is not None:
            store.save(change.data)
        elif change.stamp.size <= min(MAX_TEXT_BYTES, self._room) and _is_unchanged(
            change.stamp, stamp_at(self._root, path)
        ):
            self._room -= change.stamp.size
            return replace(made, after=self._recorder.try_saving(path, change.stamp))
        return made

    def _intent(self, path: str) -> FileChange:
        if change := self._open.get(path):
            return replace(intent(path, change.before, self.author), appended=change.is_append)
        return intent(path, self._ahead[path][1], "unknown")

    def _log(self) -> None:
        landings = self._watch()
        paths = [path for path in self._unlogged if path in self._open or path in self._ahead]
        landed = {p for p in paths if p in self._open and p.rstrip("/") not in landings}
        made = [self._as_event(path, self._open[path]) for path in paths if path in landed]
        self._recorder.intend([self._intent(path) for path in paths if path not in landed], made)
        self._unlogged.clear()
        self._must_log, self._has_logged = False, True

    def _watch(self) -> Landings:
        if self._landings is None:
            self._landings = Landings(str(self._root))
            Thread(target=self._follow, args=[self._landings], name="landings", daemon=True).start()
        return self._landings

    def _follow(self, landings: Landings) -> None:
        """Look at each file as soon as it is closed, and log what need not be waited for."""
        poll, delay, logged_at = select.poll(), QUIET_S / 4, 0.0
        poll.register(landings.fileno(), select.POLLIN)
        while True:
            if landings.is_busy:  # Asking whether a file has a writer is an event itself.
                time.sleep(QUIET_S / 10)
            else:
                poll.poll(1000 * QUIET_S)
            with self._lock, suppress(OSError, SaysoError):
                if self._is_over:
                    break
                self._land(landings.poll())
                if self._unlogged and time.monotonic() > logged_at + delay:
                    longest = _LONGEST_JOB_DELAY_S if self.author == "job" else _LONGEST_DELAY_S
                    delay, logged_at = min(2 * delay, longest), time.monotonic()
                    self._log()
        landings.close()


def _is_folder(path: str) -> bool:
    return bool((stamp := stamp_of(path)) and stat.S_ISDIR(stamp.mode))


def _is_unchanged(then: Stamp | None, now: Stamp | None) -> bool:
    """Whether two stamps show the same file. Not by ctime, which a new hard link changes too."""
    if not (then and now):
        return then is now
    return (identity(then), then.mode) == (identity(now), now.mode)
