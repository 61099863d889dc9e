import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from sayso import events as ev
from sayso.workspace.history.changes import net
from support.history import Moved, Rig, tree
from support.session import of

pytestmark = pytest.mark.real

LARGE = b"0123456789\n" * 200_000


def python(code):
    return f'{sys.executable} -Sc "{code}"'


def saved_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


async def beside(rig, first, person, then=":"):
    """The changes of a command in the middle of which the person does something."""
    async with rig.started(f"{first}; echo; read go; {then}") as process:
        await process.stdout.receive()
        if "exec" not in first:
            await landed(rig)
        subprocess.run(["/bin/sh", "-ec", person], check=True, env={"PATH": os.defpath})
        await process.stdin.send(b"\n")
        await process.wait()
    return rig.changes


async def landed(rig):
    """Until a write to an existing file has landed. `sed -i` first lands a draft of its own."""
    with anyio.fail_after(10):
        while not any(c.before for each in of(rig.events, ev.WriteIntended) for c in each.made):
            await anyio.sleep(0.005)


async def test_what_the_person_saves_meanwhile_is_not_the_commands(rig):
    changes = await beside(rig, "echo c > b.txt", "echo mine > new; rm link; echo mine > src/a.txt")
    assert [change.path for change in changes] == ["b.txt"]


@pytest.mark.parametrize("save", ["echo mine >> src/a.txt", "sed -i '$a mine' src/a.txt"])
@pytest.mark.parametrize("then", [":", "sed -i s/2/two/ src/a.txt"])
async def test_nor_is_a_save_of_a_file_that_the_command_wrote(rig, save, then):
    text = Path("src/a.txt").read_text()
    await rig.take_back(await beside(rig, "sed -i s/1/one/ src/a.txt", save, then))
    assert Path("src/a.txt").read_text() == f"{text}mine\n"


@pytest.mark.parametrize("save", ["echo mine >> b.txt", "sed -i '$a mine' b.txt", "rm b.txt"])
async def test_a_file_that_both_have_written_at_once_is_of_unknown_author(rig, save):
    changes = await beside(rig, "exec 3>> b.txt; echo c >&3", f"{save}; sleep 0.1")
    assert [change.author for change in changes] == ["unknown"]


async def test_so_is_a_file_that_another_program_has_open(rig):
    with Path("b.txt").open("a"):
        changes = await rig.run("echo c >> b.txt")
    assert [change.author for change in changes] == ["unknown"]


async def test_old_content_is_in_the_log_before_the_write(rig):
    seen, commit = [], rig.commit

    def look(*events):
        seen.append((events[0], Path("b.txt").read_text()))
        commit(*events)

    rig.commit = look
    await rig.run("echo c > b.txt")
    intent, text = seen[0]
    assert (rig.history.store.read(intent.intended[0].before.blob), text) == (b"b\n", "b\n")


async def test_if_the_log_cannot_be_written_neither_can_the_file(rig):
    def fail(event, *_):
        if isinstance(event, ev.WriteIntended):
            raise ev.SaysoError("The disk is full.")

    rig.commit = fail
    await rig.run("echo c > b.txt; rm src/a.txt")
    assert (Path("b.txt").read_text(), Path("src/a.txt").exists()) == ("b\n", True)


async def test_emptying_a_folder_does_not_wait_for_the_log_at_each_file(rig):
    for number in range(300):
        Path(f"src/{number}").write_text(str(number))
    before = tree()
    await anyio.sleep(0.06)  # A file that is newer than the disk's clock is not saved ahead.
    changes = await rig.run("rm -r src")
    assert len(rig.events) < 50
    await rig.take_back(changes)
    assert tree() == before


@pytest.mark.parametrize("mode", ["delete", "wal"])
async def test_a_database_comes_back(rig, mode):
    with closing(sqlite3.connect("db")) as db:
        db.executescript(f"pragma journal_mode={mode}; create table t(x); insert into t values(1)")
    before = tree()
    code = "import sqlite3; sqlite3.connect('db').executescript('delete from t')"
    assert await rig.take_back(await rig.run(python(code))) == Moved(("db",), ())
    assert tree() == before


@pytest.mark.parametrize(
    "script", ["echo more >> big", "mv big src/", "chmod 700 big", "mv big src/; mv src other"]
)
async def test_a_write_that_loses_no_byte_of_a_large_file_copies_none(rig, folder, script):
    Path(".gitignore").write_text("big\n")
    Path("big").write_bytes(LARGE)
    before = tree()
    changes = await rig.run(script)
    after = tree()
    assert saved_bytes(folder) < 1_000
    assert ((await rig.take_back(changes)).kept, tree()) == ((), before)
    assert ((await rig.take_back(rig.steps)).kept, tree()) == ((), after)


@pytest.mark.parametrize(
    "script",
    [
        "sort -u big > big",
        "gzip big",
        "echo more >> big; echo over > big",
        "mv big other; rm other",
        python("open('big', 'a').truncate(5)"),
        python("import os; os.truncate('big', 5)"),
        python("import mmap; f = open('big', 'r+b'); mmap.mmap(f.fileno(), 0)[:2] = b'xx'"),
    ],
)
async def test_a_large_file_comes_back(rig, script):
    Path("big").write_bytes(LARGE)
    before = tree()
    changes = await rig.run(script)
    assert (rig.output, tree() != before) == ("", True)
    assert ((await rig.take_back(changes)).kept, tree()) == ((), before)


@pytest.mark.parametrize("answer", [True, False])
async def test_a_file_past_the_limit_is_a_question(user, folder, answer):
    Path("big").write_bytes(LARGE)
    rig = Rig(user.project, folder, limit=1_500_000)
    rig.answer = answer
    changes = await rig.run("cp big copy; rm big; rm -f big")
    assert (rig.asked, Path("big").exists()) == (["big"], not answer)
    assert bool(rig.recorder.refusal) != answer
    assert "copy" in (await rig.take_back(changes)).kept


async def test_so_it_is_once_a_session_where_nothing_watches(user, folder):
    Path("big").write_bytes(LARGE)
    rig = Rig(user.project, folder, limit=1_500_000)
    with pytest.raises(ev.SaysoError, match="save_limit_mb"):
        await rig.compare(tuple)
    rig.answer = True
    assert (await rig.compare(tuple), await rig.compare(tuple)) == ((), ())
    assert rig.asked == ["big", "big"]


@pytest.mark.parametrize(
    "script",
    [
        "mkdir -p node_modules/x src/__pycache__; touch node_modules/x/y src/__pycache__/z",
        "mkdir -p env/bin; touch env/bin/python env/pyvenv.cfg env/more",
        "mkdir new; touch new/README new/CACHEDIR.TAG; mv new target; touch target/x",
        "rm -r cache",
    ],
)
async def test_folders_that_a_tool_makes_again_are_not_recorded(rig, script):
    Path("cache").mkdir()
    for name in ("a", "CACHEDIR.TAG", "z"):
        Path("cache", name).touch()
    assert await rig.run(script) == ()


async def test_a_marker_that_a_command_puts_among_the_persons_files_exempts_nothing(rig):
    before = tree()
    changes = await rig.run("touch src/CACHEDIR.TAG") + await rig.run("rm -r src")
    await rig.take_back(changes)
    assert tree() == before


@pytest.mark.parametrize("script", ["mv src old", "mv src/node_modules old", "rm -r src/.git"])
async def test_a_repository_and_its_dependencies_go_back_too(rig, script):
    for name in ("src/.git", "src/node_modules"):
        Path(name).mkdir()
        Path(name, "file").write_text(name)
    before = tree()
    assert ((await rig.take_back(await rig.run(script))).kept, tree()) == ((), before)


async def test_what_git_keeps_for_itself_is_not_recorded(rig):
    subprocess.run(["git", "init", "-q"], check=True)
    changes = await rig.run("git add b.txt; git mv b.txt c.txt")
    assert [change.path for change in net(changes)] == ["b.txt", "c.txt"]


async def test_no_write_goes_round_the_watcher_by_io_uring(rig):
    code = "import ctypes as c; print(c.CDLL(None, use_errno=1).syscall(425, 1, 0), c.get_errno())"
    await rig.run(python(code))
    assert rig.output == "-1 38\n"
