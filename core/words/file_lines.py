"""The lines that tell of changes to files: made, held, merged or taken back."""

from collections.abc import Sequence
from typing import TypeAlias

from ... import events as ev
from ...events.values import CHECK_CALL
from ..text import one_line

CONFLICTS = "Your version stays, as you changed the same lines or a program has it open"

_Move: TypeAlias = ev.RolledBack | ev.TryRolledBack | ev.Undone | ev.Restored


def left_alone(event: _Move) -> str:
    """The sentences, each after a full stop, that name the files which an undo or the like left."""
    text = ""
    if event.kept:
        text += f". Left alone, so as to lose nothing: {one_line(', '.join(event.kept), 600)}"
    if not isinstance(event, ev.Restored) and event.unattributed:
        text += (
            ". Left alone, as a job or perhaps you changed it:"
            f" {one_line(', '.join(event.unattributed), 600)}. `sayso undo` takes that back too"
        )
    return text


def moved_text(what: str, event: _Move, then: str = "") -> str:
    files = one_line(", ".join(event.restored), 300) or "no file"
    return f"{what} to {files}{then}{left_alone(event)}"


def files_text(changes: Sequence[ev.FileChange]) -> str:
    files = ", ".join(change.path for change in changes if not change.is_folder)
    return one_line(files, 600) or min((change.path for change in changes), default="no file")


def changed_text(event: ev.FilesChanged) -> str:
    authors, files = {change.author for change in event.changes}, files_text(event.changes)
    if "unknown" in authors:
        unknown = files_text([change for change in event.changes if change.author == "unknown"])
        return f"Changed meanwhile, and sayso could not see by whom: {unknown}"
    who = "The check" if event.call == CHECK_CALL else "A job" if "job" in authors else event.agent
    return f"{who} changed {files}"


def held_text(event: ev.EditsHeld) -> str:
    files = one_line(", ".join(c.path for c in event.changes if not c.is_folder), 300)
    if event.merging:
        return f"Bringing in {event.agent}'s edits to {files or 'files'}"
    text = f"{event.agent} changed {files or 'files'} in its copy"
    return f"{text}. Your files are as they were, and `sayso restore` brings its edits in"


def merged_text(event: ev.MergedBack) -> str:
    parts = {
        f"Merged {event.agent}'s edits": event.merged,
        CONFLICTS: event.conflicts,
        "Not merged, as private, protected, ignored or too large, or moved there": event.left,
    }
    said = (f"{what}: {one_line(', '.join(files), 300)}" for what, files in parts.items() if files)
    saved = [f"`sayso saved FILE` has {event.agent}'s version"] if event.conflicts else []
    return ". ".join([*said, *saved]) or f"Merged {event.agent}'s edits"
