import errno
import json

import pytest

from sayso import events as ev
from sayso.core.words.narration import narrate
from sayso.workspace.history import history
from support.model import call
from support.session import live, of, script, seated, send, turn

ORIGINAL = {"a.py": b"\xef\xbb\xbfx = 1\r\ny = 2\r\n", "gone.bin": b"\0\xff", "mine.txt": b"mine\n"}


@pytest.fixture(autouse=True)
def project(user, model):
    for name, data in ORIGINAL.items():
        (user.project / name).write_bytes(data)
    user.configure(agents={"local": model.agent()})


async def test_undo_without_git_takes_the_turns_edits_and_leaves_the_persons(user, model):
    model.script = [
        call("edit_file", path="a.py", old="x = 1\n", new="x = 5\n"),
        call("shell", command="rm gone.bin; echo new > made.txt"),
    ]
    async with live(user) as session:
        await turn(session, answer=True)
        diff = (await send(session, ev.Query("diff"))).message
    edited = user.files()
    assert "+\ufeffx = 5" in diff
    assert "made.txt" in diff

    (user.project / "mine.txt").write_bytes(b"changed by hand\n")
    by_hand = {"mine.txt": b"changed by hand\n"}
    assert user.run("undo").returncode == 0
    assert user.files() == ORIGINAL | by_hand
    assert user.run("restore").returncode == 0
    assert user.files() == edited | by_hand


async def test_each_undo_goes_one_turn_further_back_and_the_model_is_told(user, model):
    model.script = [
        call("read_file", path="a.py"),
        *(call("write_file", path="a.py", content="one"), "ok"),
        *(call("write_file", path="a.py", content="two"), "ok"),
    ]
    async with live(user) as session:
        await turn(session)
        await turn(session)
        await send(session, ev.Undo())
        assert user.files()["a.py"] == b"\xef\xbb\xbfone"
        await send(session, ev.Undo())
        assert user.files() == ORIGINAL
        assert (await send(session, ev.Undo())).message == "There are no edits to undo."
        await turn(session)
    assert "The user stepped in" in json.dumps(model.chats[-1])


async def test_undo_names_a_file_that_the_person_has_rewritten_and_keeps_it(user, model):
    model.script = [call("edit_file", path="mine.txt", old="mine", new="the model's")]
    async with live(user) as session:
        await turn(session)
    (user.project / "mine.txt").write_text("mine again\n")
    done = user.run("undo")
    assert (done.returncode, "mine.txt" in done.stdout) == (1, True)
    assert user.files()["mine.txt"] == b"mine again\n"


async def test_restore_brings_back_a_declined_attempts_edits(user):
    user.configure(agents={"local": script("echo half > a.py; exit 2")})
    async with live(user) as session:
        await turn(session)
        assert user.files() == ORIGINAL
        assert not (await send(session, ev.Restore("claude"))).ok
        assert (await send(session, ev.Restore("Local"))).ok
    assert user.files()["a.py"] == b"half\n"


def test_undo_in_a_folder_with_no_session_says_so(user):
    done = user.run("undo")
    assert (done.returncode, "has edits to undo" in done.stderr) == (1, True)


async def test_a_blocked_undo_can_be_tried_again(user, model):
    model.script = [call("shell", command="echo one > a.py; echo two > mine.txt")]
    async with live(user) as session:
        await turn(session, answer=True)
        (user.project / "mine.txt").write_text("in the way\n")
        for _ in range(2):
            await send(session, ev.Undo())
        (user.project / "mine.txt").write_text("two\n")
        await send(session, ev.Undo())
        assert user.files() == ORIGINAL
        await send(session, ev.Restore())
        await send(session, ev.Restore())
    assert (user.files()["a.py"], user.files()["mine.txt"]) == (b"one\n", b"two\n")


async def test_undo_brings_back_an_ignored_folder(user, model):
    (user.project / ".gitignore").write_text("data/\n")
    (user.project / "data").mkdir()
    (user.project / "data/results.csv").write_text("1,2\n")
    before = user.files()
    model.script = [call("shell", command="rm -r data")]
    async with live(user) as session:
        await turn(session, answer=True)
        await send(session, ev.Undo())
    assert user.files() == before


async def test_what_the_check_writes_is_taken_back_with_the_attempt(user):
    (user.project / "a.py").write_text("1\n2\n3\n")
    user.configure(agents={"local": script("printf 'x\\n2\\n3\\n' > a.py")}, rules=[{"task": "t"}])
    async with live(user) as session:
        await turn(
            session, task="t", check="grep -q x a.py && echo more >> a.py; touch made; false"
        )
    assert user.files() == ORIGINAL | {"a.py": b"1\n2\n3\n"}


@pytest.mark.real
@pytest.mark.parametrize("command", ["mv data data_old", "cp -r data data_old; rm -r data"])
async def test_a_large_ignored_folder_survives_a_decline(user, model, command):
    user.install("mv")
    user.install("cp")
    (user.project / ".gitignore").write_text("data/\n")
    (user.project / "data").mkdir()
    for number in range(1200):
        (user.project / f"data/{number}").write_text(str(number % 7))
    before = user.files()
    user.configure(agents={"local": model.agent()}, rules=[{"task": "t"}])
    model.script = [call("shell", command=command), call("escalate", reason="Too hard.")]
    async with live(user) as session:
        [event] = of((await turn(session, task="t", answer=True)).events, ev.RolledBack)
    assert (user.files(), len(event.restored)) == (before, 2400)
    assert "`sayso restore` brings them back" in narrate(event)


async def test_ignored_files_that_another_program_writes_are_left_alone(user):
    (user.project / ".gitignore").write_text("*.log\n")
    user.configure(agents={"local": script("echo half > a.py; echo during >> app.log; exit 2")})
    with (user.project / "app.log").open("a") as log:
        async with live(user) as session:
            await turn(session)
        log.write("after\n")
    assert user.files() == ORIGINAL | {".gitignore": b"*.log\n", "app.log": b"during\nafter\n"}


async def test_an_editors_save_between_two_edits_does_not_split_the_turn(user, model):
    model.script = [
        call("edit_file", path="a.py", old="x = 1", new="x = 5"),
        call("edit_file", path="mine.txt", old="mine", new="the model's"),
    ]
    async with live(user) as session, seated(session, reads_files=True) as (link, updates):
        await link.send(ev.Prompt("go"))
        async for update in updates:
            match update:
                case ev.FileWanted(id, path):
                    text = "mine\nunsaved\n" if path.endswith("mine.txt") else None
                    await link.send(ev.FileAnswer(id, text))
                case ev.Record(event=ev.TurnFinished()):
                    break
        assert user.files()["mine.txt"] == b"the model's\nunsaved\n"
        await link.send(ev.Undo())
    assert user.files() == ORIGINAL | {"mine.txt": b"mine\nunsaved\n"}


async def test_a_rollback_that_fails_ends_only_the_turn_and_leaves_it_to_undo(user, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    user.configure(agents={"local": script("rm a.py; exit 2")})
    async with live(user) as session:
        with monkeypatch.context() as full:
            full.setattr(history, "write_whole", no_room)
            seen = await turn(session)
        assert (seen.end.outcome, "No space left" in seen.end.message) == ("error", True)
        assert len(of(seen.events, ev.EditsKept)) == 1
        await send(session, ev.Undo())
    assert user.files() == ORIGINAL
