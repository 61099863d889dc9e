"""What the person wrote survives, through the installed command and the real sandbox."""

import json
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from sayso import events as ev
from support.disk import Mounts
from support.meanwhile import WAIT, paused, until
from support.model import call
from support.session import live, of, script, send, stored, turn
from support.user import SAYSO

pytestmark = pytest.mark.real

GIVE_UP = call("escalate", reason="Too hard.")
BEFORE = {
    "a.py": b"a\n",
    "b.py": b"b\n",
    "draft.py": b"draft\n",
    ".gitignore": b"*.sqlite3\nout/\n",
}
RUN = "run", "Work.", "--task", "t", "--json"


def shell(command, **more):
    return call("shell", command=command, **more)


def python(code):
    return f'{sys.executable} -Sc "{code}"'


@pytest.fixture(autouse=True)
def configure(user, model):
    for name in ("bwrap", "sort", "gzip", "sed", "mkdir", "nohup", "mv"):
        user.install(name)
    for name, data in BEFORE.items():
        Path(name).write_bytes(data)

    def configure(**settings):
        user.configure(**{"agents": {"local": model.agent()}, "rules": [{"task": "t"}]} | settings)

    configure()
    return configure


@pytest.fixture(params=["watched", "unwatched"])
def mode(request, configure):
    configure(sandbox={"watch": request.param == "watched"})
    return request.param


def rows():
    with closing(sqlite3.connect("db.sqlite3")) as db:
        return [row for (row,) in db.execute("select * from t")]


def test_saves_during_a_command_outlast_its_rollback(user, model, mode):
    model.script = [shell(f"echo model > draft.py; {WAIT}"), GIVE_UP]
    mine = {"a.py": b"mine\n", "new.py": b"mine\n"}
    with paused(user, *RUN) as run:
        for name, data in mine.items():
            Path(name).write_bytes(data)
    if mode == "watched":
        assert user.files() == BEFORE | mine
        return
    assert user.files() == BEFORE | mine | {"draft.py": b"model\n"}
    assert "a.py, draft.py, new.py. `sayso undo`" in json.loads(run.result)["message"]
    assert (user.run("undo").returncode, user.files()) == (0, BEFORE)
    assert (user.run("restore").returncode, user.files()["new.py"]) == (0, b"mine\n")


def test_so_do_saves_while_an_engine_works_in_place_with_no_sandbox(user, configure):
    (user.bin / "bwrap").unlink()
    configure(agents={"local": script(f"echo model > draft.py; {WAIT}; exit 2")})
    with paused(user, *RUN):
        Path("a.py").write_bytes(b"mine\n")
    assert user.files() == BEFORE | {"a.py": b"mine\n"}


def test_an_undo_takes_the_tools_edits_before_those_of_unknown_author(user, model, configure):
    configure(sandbox={"watch": False})
    model.script = [call("edit_file", path="b.py", old="b", new="c"), shell(WAIT)]
    with paused(user, *RUN):
        Path("a.py").write_bytes(b"mine\n")
    assert "perhaps you changed it: a.py" in user.run("undo").stdout
    assert user.files() == BEFORE | {"a.py": b"mine\n"}


def test_a_second_sessions_fix_outlasts_the_firsts_rollback(user, model, mode):
    model.script = [shell(WAIT), call("edit_file", path="b.py", old="b", new="fixed"), "Done."]
    with paused(user, *RUN):
        assert user.json("run", "Fix it.", "--check", "grep fixed b.py")["verified"]
        model.script = [GIVE_UP]
    assert user.files() == BEFORE | {"b.py": b"fixed\n"}


def test_an_ignored_database_and_a_large_file_come_back(user, model, mode):
    with closing(sqlite3.connect("db.sqlite3")) as db:
        db.executescript("create table t(x); insert into t values(1)")
    Path("data.csv").write_bytes(b"1,2,3,4,5,6,7,8,9,10\n" * 1_000_000)
    Path("more.csv").write_bytes(b"10,9,8,7,6,5,4,3,2,1\n" * 1_000_000)
    before = user.files()
    empty = python("import sqlite3; sqlite3.connect('db.sqlite3').executescript('delete from t')")
    model.script = [shell(f"{empty}; sort -u data.csv > data.csv; gzip more.csv")]
    user.run(*RUN)
    assert (rows(), Path("data.csv").read_bytes(), Path("more.csv.gz").exists()) == ([], b"", True)
    assert (user.run("undo").returncode, user.files() == before) == (0, True)


def test_a_folder_that_a_wrong_edit_makes_the_check_delete_comes_back(user, model):
    Path("data").mkdir()
    Path("data/results").write_text("precious")
    Path("clean.py").write_text("import shutil\nshutil.rmtree('tmp', True)\nassert False\n")
    before = user.files()
    model.script = [call("edit_file", path="clean.py", old="tmp", new="data")]
    assert user.json(*RUN[:-1], "--check", f"{sys.executable} clean.py")["outcome"] == "declined"
    assert user.files() == before


def test_after_a_kill_undo_brings_the_draft_back_and_leaves_the_earlier_fix(user, model, mode):
    model.script = [call("edit_file", path="b.py", old="b", new="fixed"), "Done."]
    user.run(*RUN)
    model.script = [shell(f"echo x > draft.py; {WAIT}")]
    with paused(user, *RUN) as run:
        run.kill()
        run.wait()
    if mode == "unwatched":  # Days may have passed, so the first only names what has changed.
        assert "draft.py" in user.run("undo").stdout
    assert (user.run("undo").returncode, user.files()) == (0, BEFORE | {"b.py": b"fixed\n"})


@pytest.mark.parametrize("then", ["undo", "restore"])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_undo_that_is_cut_short_can_be_finished_or_reversed(user, model, how, then):
    Path("many").mkdir()
    for number in range(100, 500):
        Path(f"many/{number}").write_text(f"old {number}\n")
    before = user.files()
    model.script = [shell("sed -i s/old/new/ many/*")]
    user.run(*RUN)
    after = user.files()
    with subprocess.Popen([SAYSO, "undo"], env=user.env, stderr=subprocess.PIPE) as undo:
        until(lambda: Path("many/100").read_text().startswith("old"))
        undo.send_signal(how)
        assert b"Traceback" not in undo.stderr.read()
    assert [move.purpose for move in of(stored(), ev.MoveStarted)] == ["undo"]
    assert user.run(then).returncode == 0
    assert user.files() == (before if then == "undo" else after)


def test_an_undo_on_a_full_disk_leaves_whole_files_and_can_be_finished(user, model):
    with Mounts(user) as mounts:
        mounts.small(user.project)
        (big := mounts.inside(user.project / "big")).write_bytes(old := b"0123456789\n" * 40_000)
        model.script = [shell("echo small > big")]
        assert mounts.sayso(*RUN).returncode == 0
        ballast = mounts.fill(user.project)
        done = mounts.sayso("undo")
        assert (done.returncode, "No space left" in done.stderr) == (1, True)
        assert big.read_bytes() == b"small\n"
        ballast.unlink()
        assert (mounts.sayso("undo").returncode, big.read_bytes()) == (0, old)
        assert [*big.parent.iterdir()] == [big]


def test_a_merge_leaves_an_open_database_and_brings_an_ignored_report(user, configure):
    read = python(
        "import sqlite3; print(*sqlite3.connect('db.sqlite3').execute('select * from t'))"
    )
    work = f"{read}; mkdir out; echo done > out/report.md"
    configure(agents={"local": script(work, egress="cloud", hosts=[])})
    with closing(sqlite3.connect("db.sqlite3", isolation_level=None)) as server:
        server.executescript("pragma journal_mode=wal; create table t(x); insert into t values(1)")
        assert user.json("run", "Report.")["outcome"] == "done"
        server.execute("insert into t values(2)")
    assert (rows(), Path("out/report.md").read_text()) == ([1, 2], "done\n")


def test_a_try_that_the_check_reformats_is_rolled_back_and_the_tries_go_on(user, model, configure):
    configure(tries=2, check_retries=0)
    model.script = [call("edit_file", path="a.py", old="a", new="wrong"), "Done."]
    model.script += [call("edit_file", path="a.py", old="a", new="right"), "Done."]
    check = r"sed -i -E 's/wrong|right/\U&/' a.py && grep RIGHT a.py"
    assert user.json(*RUN[:-1], "--check", check)["verified"]
    assert user.files() == BEFORE | {"a.py": b"RIGHT\n"}


@pytest.mark.parametrize("during", ["check", "job"])
def test_a_repository_and_settings_that_the_person_makes_are_left_alone(user, model, mode, during):
    if during == "job":
        model.script = [shell("sleep 300", background=True), shell(WAIT)]
    with paused(user, *RUN, "--check", WAIT if during == "check" else "true"):
        subprocess.run(["git", "init", "-q"], check=True)
        Path(".mcp.json").write_text("{}")
    assert (Path(".git/HEAD").exists(), Path(".mcp.json").exists()) == (True, True)
    assert not [*Path().glob("blocked*")]
    if mode == "unwatched":
        assert any(".mcp.json was made" in each.text for each in of(stored(), ev.Warned))


def test_a_hang_up_under_nohup_ends_nothing(user, model):
    model.script = [shell(WAIT)]
    with paused(user, *RUN, before=["nohup"]) as run:
        run.send_signal(signal.SIGHUP)
    assert (run.returncode, json.loads(run.result)["outcome"]) == (0, "done")


async def test_what_a_job_writes_is_saved_and_taken_back_only_by_an_undo(user, model):
    Path("node_modules").mkdir()
    job = f"echo model > a.py; ({WAIT}; echo job > draft.py; rm node_modules/*; sleep 300) &"
    go = "touch node_modules/go; while [ -e node_modules/go ]; do sleep 0.02; done"
    model.script = [shell(job), shell(go), GIVE_UP]
    async with live(user) as session:
        [rollback] = of((await turn(session, task="t")).events, ev.RolledBack)
        assert (rollback.restored, rollback.unattributed) == (("a.py",), ("draft.py",))
        assert user.files() == BEFORE | {"draft.py": b"job\n"}
        await send(session, ev.Undo())
        assert user.files() == BEFORE


@pytest.mark.parametrize("answer", [True, False])
async def test_a_file_too_large_to_save_is_a_question(user, model, configure, answer):
    configure(save_limit_mb=1)
    Path("big").write_bytes(bytes(2_000_000))
    model.script = [shell("rm big")]
    async with live(user) as session:
        [question] = (await turn(session, answer=answer)).questions
    assert (question.request.subject, Path("big").exists()) == ("big", not answer)
    assert ("could not be saved" in str(model.chats[-1])) != answer


async def test_what_git_overwrote_with_a_yes_can_be_had_from_the_saved_versions(user, model):
    commit = "git init -q; git add .; git -c user.name=a -c user.email=a@a.example commit -qm a"
    subprocess.run(["sh", "-ec", commit], check=True)
    Path("draft.py").write_text("not committed\n")
    model.script = [shell("git checkout draft.py")]
    async with live(user) as session:
        await turn(session, answer=True)
    assert Path("draft.py").read_text() == "draft\n"
    assert user.run("saved", "draft.py").stdout.split()[0] == "1"
    assert user.run("saved", "draft.py", "1").stdout == "not committed\n"
    assert "1 to 1" in user.run("saved", "draft.py", "2").stderr


def test_doctor_says_whether_writes_are_watched(user, mode):
    [found] = [each for each in user.json("doctor")["findings"] if each["topic"] == "watcher"]
    assert found["status"] == ("ok" if mode == "watched" else "warning")


def test_where_another_program_has_the_listener_writes_are_not_watched(user):
    taken = (
        "import subprocess, sys; from sayso.sandbox.seccomp import *;"
        " listener = Listener(program_for({(abi, 9999): None for abi in (X86_64, AARCH64)}));"
        " subprocess.run(sys.argv[1:])"
    )
    argv = [sys.executable, "-c", taken, SAYSO, "doctor"]
    said = subprocess.run(argv, env=user.env, capture_output=True, text=True).stdout
    assert "one seccomp listener" in " ".join(said.split())


def git(line):
    line = line.replace("commit", "-c user.name=a -c user.email=a@a.example commit")
    subprocess.run(["sh", "-ec", line], check=True)


def test_a_rollback_leaves_what_the_person_has_committed_meanwhile(user, model):
    git("git init -q; git add .; git commit -qm a")
    model.script = [shell(f"echo kept > a.py; echo gone > b.py; {WAIT}"), GIVE_UP]
    with paused(user, *RUN):
        git("git commit -qm b a.py")
    assert (Path("a.py").read_text(), Path("b.py").read_text()) == ("kept\n", "b\n")


def test_a_call_that_failed_does_not_claim_a_later_save(user, model):
    model.script = [shell(f"""{python("import os; os.rmdir('a.py')")}; {WAIT}"""), GIVE_UP]
    with paused(user, *RUN):
        time.sleep(1.5)
        Path("saving").write_text("mine\n")
        Path("saving").replace("a.py")
    assert Path("a.py").read_text() == "mine\n"


def test_a_save_long_after_a_kill_is_not_the_agents(user, model):
    model.script = [shell(f"echo x > b.py; exec 3> a.py; {WAIT}")]
    with paused(user, *RUN) as running:
        running.kill()
    time.sleep(2)
    Path("a.py").write_text("mine\n")
    user.run("undo")
    assert (Path("a.py").read_text(), Path("b.py").read_text()) == ("mine\n", "b\n")


@pytest.mark.parametrize(
    "line",
    ["mv data .tox; rm -r .tox", "mkdir env; mv data/large env; : > env/pyvenv.cfg; rm -r env"],
)
def test_a_large_file_is_not_lost_by_way_of_a_tools_folder(user, model, line):
    Path("data").mkdir()
    Path("data/large").write_bytes(bytes(3_000_000))
    before, model.script = user.files(), [shell(line), GIVE_UP]
    user.run(*RUN)
    assert user.files() == before


async def test_what_a_command_does_beside_git_can_be_undone(user, model):
    git("git init -q; git add a.py; git commit -qm a")
    model.script = [shell("rm draft.py; git add -A")]
    async with live(user) as session:
        assert (await turn(session, answer=True)).questions
    user.run("undo")
    assert Path("draft.py").read_text() == "draft\n"
