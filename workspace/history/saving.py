"""What every recording of changes does: save old content within a limit, and log what changed."""

import errno
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from ...core.edits import JOB_CALL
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
from ...privacy.ignore import ignored_in
from ...tree import Stamp
from .changes import is_same, name_of, state_of, unified_diff
from .store import Store, TooLargeError


class Session(Protocol):
    """The session, as the threads of a recording use it. Each call blocks."""

    def commit(self, *events: Event) -> None: ...

    def may_go_unsaved(self, what: str, why: str) -> bool:
        """Ask the person."""
        ...

    def withdraw(self) -> None:
        """End such a question with a No. This one does not block."""


class Origin(NamedTuple):
    """Whose work a recording is of."""

    turn: int
    agent: str
    call: str | None


class Recorder:
    def __init__(
        self, root: Path, store: Store, session: Session, limit: int, origin: Origin
    ) -> None:
        self.root, self.store, self.session = root, store, session
        self.refusal = ""
        self.reported: list[FileChange] = []
        self._id, self._origin = secrets.token_hex(6), origin
        self._limit = self._room = limit
        self._may_go_unsaved: bool | None = None
        self._has_intents = False

    def try_saving(self, path: str, stamp: Stamp) -> FileState:
        """The state has no blob if the file is unreadable, or there is no room left for it."""
        try:
            blob, copied = self.store.save_path(f"{self.root}/{path}", stamp, self._room)
        except (TooLargeError, PermissionError):
            return state_of(stamp, None)
        self._room -= copied
        return state_of(stamp, blob)

    def require_leave(self, what: str, size: int) -> None:
        """Raise unless the person lets files be changed that could not be saved. They say once."""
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
        """The program sees only an error number, so the model and the person are told why."""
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
        still_intended: Sequence[FileChange] = (),
        call: str | None = None,
        *,
        shows_ignored: bool = False,
    ) -> None:
        """Log these changes, which settles every intent so far."""
        changes = _named([change for change in changes if not is_same(change.before, change.after)])
        if not (changes or self._has_intents):
            return
        self.store.keep(state for change in changes for state in (change.before, change.after))
        is_ignored = None if shows_ignored else ignored_in(self.root)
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


def _named(changes: Sequence[FileChange]) -> tuple[FileChange, ...]:
    return tuple(replace(change, path=name_of(change.path)) for change in changes)


def intent(path: str, before: FileState | None, author: Author) -> FileChange:
    return FileChange(path, before, before, author)
