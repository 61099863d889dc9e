"""The edits that a session has made, for rollback, undo, restore and the diff."""

from collections.abc import Iterable, Sequence
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from ... import events as ev
from ...events.values import CHECK_CALL, JOB_CALL

_TAKEN_BACK: Final[dict[ev.Purpose, tuple[ev.Author, ...]]] = {
    "try": ("agent", "check"),
    "rollback": ("agent", "check", "first_check"),
    "undo": ("agent", "check", "first_check", "job"),
}
_PATIENCE: Final = 2


class Edit(Struct):
    """One attempt's changes to files, or the part of them that an undo or rollback has left."""

    turn: int
    agent: str
    workspace: str
    changes: list[ev.FileChange] = []
    is_applied: bool = True
    is_torn: bool = False
    """A move of the edit was cut short, so the edit can be both undone and restored."""
    is_offered: bool = False
    """The person has been told of the edit's changes of unknown author, and may undo those."""
    is_listed: bool = True
    """The turn's result lists all the edit's files, as none of them changed during a check."""
    refusals: int = 0
    """How many undos have moved none of the edit's files."""

    def is_moved(self, change: ev.FileChange, purpose: ev.Purpose) -> bool:
        if purpose not in _TAKEN_BACK or (purpose == "undo" and self.is_offered):
            return True
        # A repository's limits that the check brings in hold, even if they cannot be read.
        is_limit = change.author != "agent" and f"/{change.path}".endswith("/.sayso.toml")
        return change.author in _TAKEN_BACK[purpose] and (purpose == "undo" or not is_limit)

    def to_move(self, purpose: ev.Purpose) -> Sequence[ev.FileChange]:
        """The changes to take back. To put edits in is to take back their opposite."""
        changes = [change for change in self.changes if self.is_moved(change, purpose)]
        return changes if purpose in _TAKEN_BACK else swapped(changes)

    def unattributed(self, purpose: ev.Purpose) -> tuple[str, ...]:
        left = (c for c in self.changes if not (c.is_folder or self.is_moved(c, purpose)))
        return tuple(sorted({c.path for c in left if c.author in ("unknown", "job")}))


class Edits(list[Edit]):
    """A session's edits, in the order in which they last reached the workspace or left it."""

    def __init__(self) -> None:
        super().__init__()
        self._git_call = ""
        """The latest call that could write to git. What git changed is git's to change back."""
        self._undone_turns: set[int] = set()
        self._merging: Edit | None = None
        """The edit that is being merged. An earlier merge's conflicts are not part of it."""

    def apply(self, record: ev.Record, workspace: str) -> None:
        turn = record.turn
        match event := record.event:
            case ev.GitOpened(_, call):
                self._git_call = call
            case ev.FilesChanged(agent, call, changes) if call != JOB_CALL:
                own = [change for change in changes if change.author != "control"]
                if call == self._git_call:
                    own = [c for c in own if not c.by_git and c.author != "unknown"]
                is_listed = call != CHECK_CALL
                self._add(Edit(event.of_turn or turn, agent, workspace, own, is_listed=is_listed))
            # A turn that a kill or an error cut short may never have said what had changed.
            case ev.TurnFinished(outcome) if outcome != "error":
                for edit in (edit for edit in self if edit.turn == turn and edit.is_listed):
                    edit.is_offered |= _are_all_unknown(edit.changes)
            case ev.EditsHeld(agent, changes):
                self.append(Edit(turn, agent, workspace, list(changes), is_applied=False))
                self._merging = self[-1]
            case ev.MoveStarted(purpose, of_turn, agent):
                applied = purpose in _TAKEN_BACK or purpose == "control"
                if edit := self.find(of_turn, agent, applied=applied):
                    self._start_move(edit, event)
            case ev.ControlEnded(agent) if edit := self.find(turn, agent, applied=True):
                edit.is_torn = bool(event.kept)
            case ev.MergedBack() if edit := self._merging:
                edit.changes = [change for change in edit.changes if change.path in event.conflicts]
                edit.is_torn, self._merging = False, None
            case ev.RolledBack(agent):
                self._end_move(turn, agent, "rollback", event)
            case ev.TryRolledBack(agent):
                self._end_move(turn, agent, "try", event)
            case ev.Undone(of_turn, agent):
                self._undone_turns.add(of_turn)
                self._end_move(of_turn, agent, "undo", event)
            case ev.Restored(of_turn, agent):
                self._end_move(of_turn, agent, "restore", event)
            case ev.EditsKept(agent, restored) if restored:
                self._end_move(turn, agent, "restore", event)
            case ev.Rewound(turns):
                self._prepare_rewind(turns[0])
            case ev.ContentErased(cause="forget"):
                self.clear()
            case _:
                pass

    @property
    def applied(self) -> list[Edit]:
        return [edit for edit in self if edit.changes and (edit.is_applied or edit.is_torn)]

    @property
    def changes(self) -> Iterable[ev.FileChange]:
        return (change for edit in self for change in edit.changes)

    def since(self, turn: int) -> list[Edit]:
        """The applied edits of a turn and of all later ones, the latest first."""
        return [edit for edit in reversed(self.applied) if edit.turn >= turn]

    def to_undo(self) -> Edit | None:
        """The edit that an undo takes next: the latest, unless undos have kept failing on it."""
        latest = self.applied[::-1]
        return next((e for e in latest if e.refusals < _PATIENCE), latest[0] if latest else None)

    def to_restore(self, agent: str | None) -> Edit | None:
        """The latest edits that were taken back, by a decline or by an undo."""
        gone = (e for e in reversed(self) if e.changes and (e.is_torn or not e.is_applied))
        return next((edit for edit in gone if agent in (None, edit.agent)), None)

    def find(self, turn: int, agent: str, *, applied: bool) -> Edit | None:
        own = (e for e in reversed(self) if e.changes and (e.turn, e.agent) == (turn, agent))
        return next((edit for edit in own if edit.is_torn or edit.is_applied == applied), None)

    def _add(self, new: Edit) -> None:
        if not new.changes:
            return
        edit = self.find(new.turn, new.agent, applied=True)
        if edit is None:
            # A job that reacts to an undo must not stand in the way of the next one.
            later = (at for at, each in enumerate(self) if each.turn > new.turn)
            self.insert(0 if new.turn in self._undone_turns else next(later, len(self)), new)
            return
        edit.changes += new.changes
        edit.is_offered = False
        edit.is_listed &= new.is_listed
        # An editor's save can come between two changes of one attempt.
        if all(each.turn <= edit.turn for each in self.applied):
            self._move_to_end(edit)

    def _prepare_rewind(self, first: int) -> None:
        """Make each attempt's edits one, whose undo leaves what the person may have written."""
        for edit in self.since(first):
            edit.is_offered = False
            if (whole := self.find(edit.turn, edit.agent, applied=True)) and whole is not edit:
                whole.changes, edit.changes = [*edit.changes, *whole.changes], []
                whole.is_torn |= edit.is_torn

    def _start_move(self, edit: Edit, move: ev.MoveStarted) -> None:
        """Replace an edit's changes by a move's steps, which have all their content saved."""
        if move.purpose != "control":
            self._leave_behind(edit, move.purpose, move.kept)
            steps = swapped(move.steps) if move.purpose in _TAKEN_BACK else move.steps
            paths = {step.path for step in steps}
            edit.changes = [*(c for c in edit.changes if c.path not in paths), *steps]
        edit.is_torn = True
        self._move_to_end(edit)

    def _end_move(
        self,
        turn: int,
        agent: str,
        purpose: ev.Purpose,
        end: ev.RolledBack | ev.TryRolledBack | ev.Undone | ev.Restored | ev.EditsKept,
    ) -> None:
        if not (edit := self.find(turn, agent, applied=purpose in _TAKEN_BACK)):
            return
        self._leave_behind(edit, purpose, end.kept)
        edit.is_applied, edit.is_torn = purpose not in _TAKEN_BACK, False
        self._move_to_end(edit)
        if purpose in ("rollback", "undo") and (rest := self.find(turn, agent, applied=True)):
            rest.refusals += purpose == "undo" and not end.restored and bool(end.kept)
            rest.is_offered = True

    def _leave_behind(self, edit: Edit, purpose: ev.Purpose, kept: Sequence[str]) -> None:
        """Split off what a move does not take, as next in line, if a later move could take it."""
        lost = {c.path for c in edit.changes if _is_unsaved(c)} if purpose in _TAKEN_BACK else ()
        stuck = set(kept).difference(lost)
        if left := [c for c in edit.changes if c.path in stuck or not edit.is_moved(c, purpose)]:
            rest = replace(edit, changes=left, is_applied=purpose in _TAKEN_BACK, is_torn=False)
            self.insert(self._place(edit), rest)
            moved = (change for change in edit.changes if edit.is_moved(change, purpose))
            edit.changes = [change for change in moved if change.path not in stuck]

    def _move_to_end(self, edit: Edit) -> None:
        self.append(self.pop(self._place(edit)))

    def _place(self, edit: Edit) -> int:
        return next(at for at in reversed(range(len(self))) if self[at] is edit)


def swapped(changes: Sequence[ev.FileChange]) -> tuple[ev.FileChange, ...]:
    """The opposite of some changes, in the order that takes them back."""
    return tuple(ev.FileChange(c.path, c.after, c.before) for c in reversed(changes))


def _are_all_unknown(changes: Sequence[ev.FileChange]) -> bool:
    """Whether no change has a known author, so that an undo can only mean these changes."""
    return all(change.author == "unknown" for change in changes)


def _is_unsaved(change: ev.FileChange) -> bool:
    return change.before is not None and change.before.blob is None and not change.appended
