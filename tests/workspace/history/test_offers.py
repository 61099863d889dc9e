"""An undo takes a change of unknown author only if the person has been shown its file."""

import pytest

from sayso import events as ev
from sayso.core.state.edits import Edits
from sayso.events.values import CHECK_CALL


@pytest.mark.parametrize(
    ("call", "outcome", "is_taken"),
    [
        ("shell", "done", True),
        ("shell", "error", False),
        ("shell", None, False),
        (CHECK_CALL, "done", False),
    ],
)
def test_the_first_undo_takes_only_what_the_result_listed(call, outcome, is_taken):
    change = ev.FileChange("a", None, ev.FileState("blob", 0o100644), "unknown")
    changed = ev.FilesChanged("local", call, (change,), "")
    edits = Edits()
    for seq, event in enumerate([changed, *([ev.TurnFinished(outcome)] if outcome else [])]):
        edits.apply(ev.Record(seq=seq, at="", turn=1, event=event), "project")
    assert edits.to_undo().to_move("undo") == ([change] if is_taken else [])
