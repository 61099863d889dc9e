"""The edits that a session has made, for undo, restore and the diff."""

from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from .. import events as ev


class Edit(Struct):
    """One attempt's changes."""

    turn: int
    agent: str
    workspace: str
    changes: list[ev.FileChange] = []
    is_applied: bool = True


class Edits(list[Edit]):
    """In the order in which they last reached the workspace."""

    _git_call = ""
    """What git changed, as by a switch of branch, is git's to change back."""

    def apply(self, record: ev.Record, workspace: str) -> None:
        match event := record.event:
            case ev.GitOpened(_, call):
                self._git_call = call
            case ev.FilesChanged(agent, call, changes) if changes and call != self._git_call:
                # An editor's save can come between two changes of one attempt.
                this_turn = takewhile(lambda each: each.turn == record.turn, reversed(self))
                edit = next((each for each in this_turn if each.agent == agent), None)
                if edit and edit.is_applied:
                    self._move_to_end(edit)
                else:
                    self.append(Edit(record.turn, agent, workspace))
                self[-1].changes += changes
            case ev.EditsHeld(agent, changes):
                self.append(Edit(record.turn, agent, workspace, list(changes), is_applied=False))
            case ev.MergedBack(agent) if edit := self._find(record.turn, agent, applied=False):
                edit.changes = [change for change in edit.changes if change.path in event.conflicts]
            case ev.RolledBack(agent) if edit := self._find(record.turn, agent, applied=True):
                edit.is_applied = False
            case ev.EditsKept(agent, restored) if restored and (
                edit := self._find(record.turn, agent, applied=False)
            ):
                self._leave_behind(edit, event.kept)
                edit.is_applied = True
            case ev.TryRolledBack(agent) if edit := self._find(record.turn, agent, applied=True):
                self._leave_behind(edit, event.kept)
                edit.is_applied = False
            case ev.Undone() if edit := self._find(event.of_turn, event.agent, applied=True):
                self._leave_behind(edit, event.kept)
                edit.is_applied = False
            case ev.Restored() if edit := self._find(event.of_turn, event.agent, applied=False):
                self._leave_behind(edit, event.kept)
                self._move_to_end(edit)
                edit.is_applied = True
            case ev.ContentErased(cause="forget"):
                self.clear()
            case _:
                pass

    @property
    def applied(self) -> list[Edit]:
        return [edit for edit in self if edit.is_applied and edit.changes]

    def to_restore(self, agent: str | None) -> Edit | None:
        """The latest edits that were taken back, by a decline or by an undo."""
        gone = (edit for edit in reversed(self) if edit.changes and not edit.is_applied)
        return next((edit for edit in gone if agent in (None, edit.agent)), None)

    def _find(self, turn: int, agent: str, *, applied: bool) -> Edit | None:
        wanted = turn, agent, applied
        return next((e for e in reversed(self) if (e.turn, e.agent, e.is_applied) == wanted), None)

    def _place(self, edit: Edit) -> int:
        return next(at for at, each in enumerate(self) if each is edit)

    def _move_to_end(self, edit: Edit) -> None:
        self.append(self.pop(self._place(edit)))

    def _leave_behind(self, edit: Edit, kept: tuple[str, ...]) -> None:
        """Files that could not be moved stay next in line, unless no later try could move them."""
        unsaved = {
            c.path for c in edit.changes for s in (c.before, c.after) if s and s.blob is None
        }
        stuck = set(kept) - unsaved
        if left := [change for change in edit.changes if change.path in stuck]:
            edit.changes = [change for change in edit.changes if change.path not in stuck]
            self.insert(self._place(edit), replace(edit, changes=left))
