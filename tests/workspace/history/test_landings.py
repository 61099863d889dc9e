"""A save that comes hard on a program's write is not taken for the program's."""

from contextlib import closing
from pathlib import Path

import pytest

from sayso.workspace.history.landings import Landed, Landings
from sayso.workspace.history.saving import Origin
from sayso.workspace.history.writes import Write


def save_in_place(name):
    Path(name).write_text("mine\n")


def save_by_rename(name):
    save_in_place("draft")
    Path("draft").replace(name)


@pytest.fixture
def landings(user):
    with closing(Landings(str(user.project))) as landings:
        yield landings


def test_two_closings_in_a_row_count_as_two(landings):
    landings.expect("a", "open")
    Path("a").write_text("agent\n")
    save_in_place("a")
    assert [*landings.rest()] == [Landed("a", is_shared=True)]


@pytest.mark.parametrize("save", [save_in_place, save_by_rename])
def test_a_save_just_before_the_file_is_looked_at_is_noticed(landings, save):
    landings.expect("a", "open")
    Path("a").write_text("agent\n")
    landed = landings.poll()
    assert next(landed) == Landed("a", is_shared=False)
    save("a")
    assert [*landed] == [Landed("a", is_shared=True)]


def test_a_rename_that_was_tried_twice_accounts_for_one_event(landings):
    Path("b").touch()
    for _ in range(2):
        landings.expect("a", "rename")
        assert not [*landings.poll()]
    Path("b").replace("a")
    save_by_rename("a")
    assert [*landings.rest()] == [Landed("a", is_shared=True)]


@pytest.mark.parametrize(("kind", "to"), [("remove", ""), ("rename", "b.txt")])
def test_a_call_on_a_missing_file_does_not_claim_a_later_save(rig, user, kind, to):
    recorder = rig.history.recorder(rig, Origin(1, "agent", None))
    with closing(rig.history.watching(recorder, "agent")) as recording:
        recording.before(Write(kind, f"{user.project}/new", to and f"{user.project}/{to}"))
        save_by_rename("new")
    assert recorder.reported == []


def test_a_save_between_two_writes_of_a_program_is_saved_before_the_second(rig, user):
    recorder = rig.history.recorder(rig, Origin(1, "agent", None))
    with closing(rig.history.watching(recorder, "agent")) as recording:
        recording.before(Write("open", f"{user.project}/b.txt"))
        with Path("b.txt").open("w"):  # Held open, so that it cannot land before the save.
            save_in_place("b.txt")
            Path("b.txt").read_text()  # Or the kernel may report the two closings as one.
        recording.before(Write("open", f"{user.project}/b.txt"))
        Path("b.txt").write_text("agent\n")
    assert rig.history.store.read(recorder.reported[-1].before.blob) == b"mine\n"
