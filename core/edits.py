"""The edits that a session has made, for undo, restore and the diff."""

from dataclasses import dataclass, field
from typing import Literal

from .. import events as ev


@dataclass(slots=True)
class Edit:
    """One attempt's changes."""

    turn: int
    agent: str
    workspace: str
    changes: list[ev.FileChange] = field(default_factory=list[ev.FileChange])
    status: Literal["applied", "rolled_back", "undone"] = "applied"


class Edits(list[Edit]):
    """In the order in which they last reached the workspace."""

    def apply(self, record: ev.Record, workspace: str) -> None:
        match event := record.event:
            case ev.FilesChanged(agent, _, changes) if changes:
                if not self or (self[-1].turn, self[-1].agent) != (record.turn, agent):
                    self.append(Edit(record.turn, agent, workspace))
                self[-1].changes += changes
            case ev.RolledBack(agent) if edit := self._find(record.turn, agent):
                edit.status = "rolled_back"
            case ev.Undone() if edit := self._find(event.of_turn, event.agent):
                edit.status = "undone"
            case ev.Restored() if edit := self._find(event.of_turn, event.agent):
                edit.status = "applied"
                self.remove(edit)
                self.append(edit)
            case ev.ContentErased(cause="forget"):
                self.clear()
            case _:
                pass

    @property
    def applied(self) -> list[Edit]:
        return [edit for edit in self if edit.status == "applied"]

    def to_restore(self, agent: str | None) -> Edit | None:
        """The latest edits that were taken back, by a decline or by an undo."""
        gone = (edit for edit in reversed(self) if edit.status != "applied")
        return next((edit for edit in gone if agent in (None, edit.agent)), None)

    def _find(self, turn: int, agent: str) -> Edit | None:
        return next((e for e in reversed(self) if (e.turn, e.agent) == (turn, agent)), None)
