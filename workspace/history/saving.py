"""Saving old content within a limit, the folders exempt from it, and recording by comparison.

A comparison shows what changed and not who changed it, unless a tool named the files beforehand.
"""

import errno
import os
import secrets
import stat
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Final, NamedTuple, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...core.text import size_text
from ...events import (
    Author,
    Event,
    FileChange,
    FilesChanged,
    FileState,
    NothingChanged,
    WriteIntended,
)
from ...events.values import JOB_CALL
from ...patterns import regex
from ...privacy.ignore import ignored_in
from ...tree import MARKERS, VERSION_CONTROL, Stamp, is_remade, listing, name_in, stamp_of, walk
from .changes import folders_of, is_inside, is_same, name_of, stamp_at, state_of, unified_diff
from .store import Store, TooLargeError
from .writes import Write

_INSTALLED: Final = regex(r"(^|/)(node_modules|site-packages|bin)/")
_BOOKKEEPING: Final = regex(r"/(__pycache__|[^/]+\.dist-info)/|node_modules/\.(?!bin/|pnpm/)")
_TICK_NS: Final = 10_000_000


class ExemptionFindings(Struct):
    """What one session's programs have shown about the folders that are exempt from saving."""

    falsely_marked: set[str] = set()
    """The folders that were given a marker, such as CACHEDIR.TAG, among files that no tool made."""
    altered: set[str] = set()
    """The installed files that commands have changed. They are not saved."""


class Exemptions:
    """The folders not saved for one program. One that was exempt stays so while it is deleted."""

    def __init__(self, root: Path, own: Collection[str], findings: ExemptionFindings) -> None:
        """`own` are sayso's folders in the workspace, which are always exempt."""
        self._root, self._findings, self._old_until_ns = root, findings, time.time_ns() - _TICK_NS
        self._known = dict.fromkeys(own, True)

    def __contains__(self, marker: str) -> bool:
        return os.path.lexists(f"{self._root}/{marker}")

    def is_exempt(self, folder: str) -> bool:
        if folder not in self._known:
            entries = () if folder in self._findings.falsely_marked else self
            self._known[folder] = is_remade(folder, entries)
        return self._known[folder]

    def covers(self, path: str) -> bool:
        """Whether one of the folders that lead to a path is exempt."""
        parts = path.rstrip("/").split("/")[:-1]
        return any(map(self.is_exempt, accumulate(f"{part}/" for part in parts)))

    def note_write(self, path: str) -> None:
        """Note a write in an exempt folder, if it alters a file that was installed earlier."""
        if _INSTALLED.search(path) and not _BOOKKEEPING.search(path):
            stamp = stamp_of(f"{self._root}/{path}")
            if stamp and stamp.ctime_ns < self._old_until_ns and not stat.S_ISDIR(stamp.mode):
                self._findings.altered.add(path)

    def forget(self, folder: str) -> None:
        self._known.pop(folder, None)

    def on_making(self, path: str, made: Collection[str]) -> str | None:
        """The folder that a new marker file makes exempt, if it holds only what was `made`."""
        marker = next((each for each in MARKERS if f"/{path}".endswith(f"/{each}")), None)
        if not (marker and (folder := path.removesuffix(marker))):
            return None
        if not all(each in made for each in listing(self._root, folder)):
            self._findings.falsely_marked.add(folder)
            return None
        self._known[folder] = True
        return folder

    def elsewhere(self, top: str) -> list[str]:
        """The paths in a folder that is being moved in from a place that is not recorded."""
        return Exemptions(Path(top), (), ExemptionFindings()).paths_in("", with_history=True)

    def paths_in(self, top: str, *, with_history: bool) -> list[str]:
        """Every path under `top`, without going into exempt folders."""
        found: list[str] = []
        for _, entries in walk(lambda folder: listing(self._root, folder), top):
            for path in [*entries]:
                is_history = not with_history and name_in(path) in VERSION_CONTROL
                if is_history or (path[-1] == "/" and self.is_exempt(path)):
                    del entries[path]
                found += [] if is_history else [path]
        return found


class Installs:
    """Watches a command that can change nothing in the workspace but its dependency folders."""

    has_unsaved_appends = False

    def __init__(self, root: Path, exemptions: Exemptions) -> None:
        self._start, self._exemptions = f"{root}/", exemptions

    def before(self, write: Write) -> None:
        for path in (write.path, write.to) if write.kind != "status" else ():
            name = path.removeprefix(self._start)
            if name != path and self._exemptions.covers(name):
                self._exemptions.note_write(name)

    def withdraw(self) -> None:
        pass


class RecordingSession(Protocol):
    """The session, as the threads of a recording use it. Each call blocks."""

    def commit(self, *events: Event) -> None: ...

    def may_go_unsaved(self, what: str, why: str) -> bool:
        """Ask the person whether files that could not be saved may be changed all the same."""
        ...

    def withdraw(self) -> None:
        """Answer an open question about unsaved files with No, without blocking."""


class Origin(NamedTuple):
    """The turn, the agent and the tool call whose writes are recorded."""

    turn: int
    agent: str
    call: str | None


class Recorder:
    """Saves old content and logs the intents and changes of one program or tool call."""

    def __init__(
        self, root: Path, store: Store, session: RecordingSession, limit: int, origin: Origin
    ) -> None:
        self.root, self.store, self.session = root, store, session
        self.refusal = ""
        self.reported: list[FileChange] = []
        self._id, self._origin = secrets.token_hex(6), origin
        self._limit = self._room = limit
        self._may_go_unsaved: bool | None = None
        self._has_intents = False

    def try_saving(self, path: str, stamp: Stamp) -> FileState:
        """Save a file. Its state has no blob if it is unreadable, or there is no room left."""
        try:
            blob, copied = self.store.save_path(f"{self.root}/{path}", stamp, self._room)
        except (TooLargeError, PermissionError):
            return state_of(stamp, None)
        self._room -= copied
        return state_of(stamp, blob)

    def require_permission(self, what: str, size: int) -> None:
        """Raise unless the person lets files change that could not be saved. Asks only once."""
        why = (
            f"It is {size_text(size)}, and unreadable or past what sayso saves for one command"
            f" (save_limit_mb is {self._limit // 1_000_000})."
        )
        if self._may_go_unsaved is None:
            self._may_go_unsaved = self.session.may_go_unsaved(
                what, f"{why} A change to it, or to more such files, could not be undone."
            )
        if not self._may_go_unsaved:
            raise PermissionError(errno.EPERM, why)

    def note_refusal(self, what: str, error: Exception) -> None:
        """Note why a write was refused, for the model: the program sees only an error number."""
        why = getattr(error, "strerror", None) or error
        self.refusal = self.refusal or f"{what} could not be saved, so it was not changed: {why}"

    def intend(
        self, intended: Sequence[FileChange], made: Sequence[FileChange] = (), snapshot: str = ""
    ) -> None:
        self.store.sync(change.before.blob for change in intended if change.before)
        self.session.commit(self._intent(intended, made, snapshot))

    def report(
        self,
        changes: Sequence[FileChange],
        is_ignored: Callable[[str], bool] | None,
        still_intended: Sequence[FileChange] = (),
        call: str | None = None,
    ) -> None:
        """Log finished changes, which settles every intent so far. Ignored files get no diff."""
        changes = _named([change for change in changes if not is_same(change.before, change.after)])
        if not (changes or self._has_intents):
            return
        self.store.keep(changes)
        shown = () if self._origin.call == JOB_CALL else changes
        diff = unified_diff([c for c in shown if c.author != "control"], self.store, is_ignored)
        turn, agent, call = *self._origin[:2], call or self._origin.call
        self.reported += changes
        self._has_intents = False
        changed = FilesChanged(agent, call, changes, diff, self._id, turn)
        self.session.commit(
            changed if changes else NothingChanged(self._id),
            *([self._intent(still_intended)] if still_intended else []),
        )

    def _intent(
        self, intended: Sequence[FileChange], made: Sequence[FileChange] = (), snapshot: str = ""
    ) -> WriteIntended:
        self._has_intents = True
        return WriteIntended(self._id, *self._origin, _named(intended), _named(made), snapshot)


class Snapshot:
    """Files saved before a program runs, and compared afterwards to find what it changed."""

    def __init__(self, recorder: Recorder, list_paths: Callable[[], Iterable[str]]) -> None:
        self._recorder, self._list_paths = recorder, list_paths
        self._author: Author = "unknown"
        self._before: Mapping[str, FileState] = {}

    @classmethod
    def of_files(cls, recorder: Recorder, files: Collection[str]) -> "Snapshot":
        """Save the files that a tool is about to write, which writes no others."""
        files = [path for path in files if is_inside(recorder.root, path)]
        paths = [*dict.fromkeys(each for path in files for each in (path, *folders_of(path)))]
        snapshot = cls(recorder, lambda: paths)
        snapshot._author, snapshot._before = "agent", snapshot._look(())
        snapshot._require_permission(set())
        to_write = (p for p in paths if p in files or p not in snapshot._before)
        recorder.intend([intent(path, snapshot._before.get(path), "agent") for path in to_write])
        return snapshot

    @classmethod
    def of_workspace(
        cls, recorder: Recorder, exemptions: Exemptions, given_up: set[str]
    ) -> "Snapshot":
        """Save the whole workspace, but for `given_up`, which the person has let go unsaved."""
        snapshot = cls(recorder, lambda: all_paths(exemptions))
        snapshot._before = snapshot._look(given_up)
        snapshot._require_permission(given_up)
        listed = {name_of(path): state for path, state in snapshot._before.items()}
        recorder.intend((), snapshot=recorder.store.save(msgspec.json.encode(listed)))
        return snapshot

    def close(self) -> None:
        before = self._before
        after = self._look([path for path, state in before.items() if state.blob is None])
        paths = sorted(before.keys() | after.keys())
        changes = [FileChange(p, before.get(p), after.get(p), self._author) for p in paths]
        is_ignored = None if self._author == "agent" else ignored_in(self._recorder.root)
        self._recorder.report(changes, is_ignored)

    def _look(self, unsaved: Collection[str]) -> dict[str, FileState]:
        root, unsaved = self._recorder.root, set(unsaved)
        stamps = [(path, stamp) for path in self._list_paths() if (stamp := stamp_at(root, path))]
        # Smallest first: if there is no room for all, source code matters more than data.
        stamps.sort(key=lambda each: each[1].size)
        states = ((path, self._state(path, stamp, path in unsaved)) for path, stamp in stamps)
        return {path: state for path, state in states if state}

    def _state(self, path: str, stamp: Stamp, is_unsaved: bool) -> FileState | None:
        if is_unsaved or path.endswith("/"):
            return state_of(stamp, None if is_unsaved else "")
        try:
            return self._recorder.try_saving(path, stamp)
        except FileNotFoundError:
            return None

    def _require_permission(self, given_up: set[str]) -> None:
        unsaved = {p: s.size for p, s in self._before.items() if s.blob is None}
        if new := sorted(unsaved.keys() - given_up, key=lambda path: -unsaved[path]):
            more = f" and {len(new) - 1:,} more" if new[1:] else ""
            self._recorder.require_permission(new[0] + more, sum(unsaved[path] for path in new))
            given_up.update(new)


def all_paths(exemptions: Exemptions) -> list[str]:
    paths = exemptions.paths_in("", with_history=False)
    return [path for path in paths if not (path.endswith("/") and exemptions.is_exempt(path))]


def intent(path: str, before: FileState | None, author: Author) -> FileChange:
    return FileChange(path, before, before, author)


def _named(changes: Sequence[FileChange]) -> tuple[FileChange, ...]:
    return tuple(replace(change, path=name_of(change.path)) for change in changes)
