"""What each release stored, which every later version must open. Never regenerate a sample."""

import os
import shutil
from pathlib import Path

import pytest

from sayso import events as ev
from sayso.core.state.session import fold
from sayso.session.stored.undo import Mover, move_edits
from sayso.store.reader import read_rows, record_of, verified
from sayso.store.schema import FORMAT_VERSION
from sayso.workspace.history.history import History
from support.session import live, stored, turn

SAMPLES = Path(__file__).with_name("samples")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
async def test_a_stored_session_verifies_and_resumes(user, model, version):
    (user.data / "sessions").mkdir()
    shutil.copy(SAMPLES / f"format-{version}.db", user.data / "sessions")
    assert not any(isinstance(event, ev.Unknown) for event in stored())
    [row] = user.json("replay", "ledger")
    assert (row["authority"], row["measured"], row["requests"]) == ("approval", False, None)

    user.configure(agents={"local": model.agent()})
    async with live(user, resume="last") as session:
        assert (await turn(session)).end.outcome == "done"
    assert model.chats[0]["messages"][1]["content"] == "Fix the bug"


async def test_files_that_the_first_store_saved_come_back(user, saved):
    """It held a large file by a hard link, and logged no move before making it."""
    state, history = saved

    async def commit(event):
        state.apply(ev.Record(0, "", 0, event))

    async def move(order):
        root, mover = Path(state.workspace), Mover(history, state, commit)
        await commit(moved := await move_edits(order, state, root, mover))
        assert moved.kept == ()
        return user.files()

    assert (await move(ev.Restore()))["a.py"] == b"declined\n"
    assert (await move(ev.Undo()))["a.py"] == b"a = 2\n"
    assert await move(ev.Undo()) == {
        ".gitignore": b"data/\n",
        "a.py": b"a = 1\r\n",
        "link": b"a = 1\r\n",
        "gone.sh": b"gone\n",
        "data/large": b"large\n" * 400_000,
    }
    assert (Path("link").is_symlink(), os.access("gone.sh", os.X_OK)) == (True, True)
    assert set(await move(ev.Restore())) == {".gitignore", "a.py", "new/file"}


@pytest.fixture
def saved(user):
    shutil.unpack_archive(SAMPLES / "saved-1.tar.gz", user.project.parent, filter="tar")
    [log] = (user.data / "sessions").glob("*.db")
    state = fold(map(record_of, verified(read_rows(log))))
    # An archive keeps no nanoseconds, by which a linked file is known to be unchanged.
    for before in (change.before for change in state.edits.changes if change.before):
        if (before.blob or "").startswith("inode-"):
            os.utime(log.with_suffix(".files") / before.blob, ns=(0, before.mtime_ns))
    return state, History(user.project, log.with_suffix(".files"), 10**9)
