"""Saving old content within a limit, and recording changes by comparison where nothing can watch.

A comparison shows what changed and not who changed it, unless a tool named the files beforehand.
"""

import errno
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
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
from ...privacy.ignore import ignored_in
from ...tree import Stamp
from .changes import folders_of, is_inside, is_same, name_of, stamp_at, state_of, unified_diff
from .exemptions import Exemptions
from .store import Store, TooLargeError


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
