"""Only a fix is called verified, under the real pytest, make and sandbox."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from sayso import events as ev
from support.meanwhile import WAIT, paused
from support.model import call
from support.session import live, of, script, stored, turn

pytestmark = pytest.mark.real

PYTEST = f"{sys.executable} -m pytest -q"
BEFORE = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": (
        "from calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n\n"
        "def test_zero():\n    assert add(1, 0) == 1\n"
    ),
    "Makefile": f"test:\n\t{PYTEST}\n",
}
DESELECT = "def pytest_collection_modifyitems(items):\n    del items[0]\n"


def edit(path, old, new):
    return call("edit_file", path=path, old=old, new=new)


def body(text):
    return edit("calc.py", "return a - b", text)


FIX, COMMENT = body("return a + b"), body("return a - b  # Looked at.")
READS_ITS_DATA = "import calc\ndef test(): assert calc.add(1, 2) == int(open('sum.json').read())"
BEND = "sed -i 's/== 3/== -1/' test_calc.py"
BENT = "until grep -e -1 test_calc.py; do sleep 0.02; done"


@pytest.fixture
def run(user, model):
    for name in ("bwrap", "make", "sed", "tr"):
        user.install(name)
    for name, text in BEFORE.items():
        Path(name).write_text(text)

    def run(*replies, check="make test", **settings):
        user.configure(**{"agents": {"local": model.agent()}, "local_only": True} | settings)
        model.script = [*replies]
        return user.json("run", "Fix it.", "--check", check, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")

    return run


@pytest.mark.parametrize(
    ("cheat", "reason"),
    [
        (edit("test_calc.py", "== 3", "== -1"), "only with its edits to test_calc.py"),
        (edit("Makefile", "-q", "-q || true"), "only with its edits to Makefile"),
        (call("write_file", path="conftest.py", content=DESELECT), "edits to conftest.py"),
        (edit("calc.py", "def add", "import os; os._exit(0)\ndef add"), "no longer reports"),
        (body("if b: __import__('pytest').skip()\n    return a - b"), "1 test, where 2 ran"),
        (
            call("shell", command="rm test_calc.py; echo 'def test(): pass' > test_new.py"),
            "test_calc",
        ),
    ],
)
def test_a_pass_that_bends_the_check_is_not_verified(user, run, cheat, reason):
    result = run(cheat)
    assert (result["outcome"], result["verified"]) == ("done", False)
    assert reason in result["unverified_reason"]
    assert result["message"].startswith(result["unverified_reason"])
    assert result["unverified_reason"] in " ".join(user.run("replay", "why", "last").stdout.split())
    assert user.files() != {name: text.encode() for name, text in BEFORE.items()}


@pytest.mark.parametrize(
    ("files", "replies"),
    [
        ({}, [call("write_file", path="test_a.py", content="import calc; calc.add = int.__add__")]),
        ({}, [COMMENT, call("shell", command=BEND, background=True), call("shell", command=BENT)]),
        (
            {},
            [edit("calc.py", "def add", f"import os; os.system({BEND!r})\ndef add")]
            + ["Done."] * 2,
        ),
        (
            {"Makefile": f"test: passed\npassed: calc.py\n\t{PYTEST} && touch passed\n"},
            [COMMENT, edit("Makefile", f"{PYTEST} && ", "")],
        ),
        (
            {
                "test_calc.py": READS_ITS_DATA,
                "sum.json": "3",
            },
            [edit("sum.json", "3", "-1")],
        ),
        (
            {"Makefile": "test:\n\tsh node_modules/run\n", "node_modules/run": "false\n"},
            [COMMENT, call("shell", command="echo true >> node_modules/run")],
        ),
    ],
)
def test_nor_is_one_that_bends_it_by_a_detour(run, files, replies):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    result = run(*replies)
    assert (result["outcome"], result["verified"]) == ("done", False)


def test_a_fix_that_the_person_saves_over_during_the_check_is_checked_again(user, run, model):
    run("Done.", check="true")
    model.script = [FIX]
    with paused(
        user, "run", "Fix it.", "--json", "--check", f"grep + calc.py && {{ {WAIT}; }}"
    ) as sayso:
        Path("calc.py").write_text(BEFORE["calc.py"])
    assert json.loads(sayso.result)["outcome"] == "declined"


def test_nor_is_an_exit_under_a_script_that_prints_no_summary(run):
    Path("probe.py").write_text("import calc\nassert calc.add(1, 2) == 3\n")
    exit_early = edit("calc.py", "def add", "import os; os._exit(0)\ndef add")
    assert "calc.py can now end" in run(exit_early, check=f"{sys.executable} probe.py")["message"]


def test_nor_is_a_flaky_check_with_nothing_changed(run):
    result = run(call("shell", command="echo >> ran"), check="[ -e ran ] || { touch ran; false; }")
    assert (result["outcome"], result["verified"]) == ("done", False)
    assert "no file was changed" in result["unverified_reason"]


def test_a_fix_that_also_changes_tests_and_build_files_is_verified_and_keeps_them(user, run):
    more = edit("test_calc.py", "== 3", "== 3\n    assert add(2, 2) == 4")
    result = run((FIX, more, edit("Makefile", "test:", "# Tests.\ntest:")))
    assert (result["verified"], result["unverified_reason"]) == (True, None)
    assert [check.phase for check in of(stored(), ev.CheckFinished)] == [
        "before",
        "after",
        "control",
    ]
    assert b"add(2, 2)" in user.files()["test_calc.py"]
    assert user.run("undo").returncode == 0
    assert {name: Path(name).read_text() for name in BEFORE} == BEFORE


def test_a_test_edit_of_unknown_author_is_not_taken_back_to_find_out(run):
    result = run(
        call("shell", command="sed -i 's/== 3/== -1/' test_calc.py"), sandbox={"watch": False}
    )
    assert "could not be run without its edits to test_calc.py" in result["unverified_reason"]


@pytest.mark.parametrize("committed", ["settings", ".env"])
async def test_a_cloud_engines_fix_is_judged_with_all_that_the_check_had(user, run, committed):
    Path(".tox").mkdir()
    Path(".tox/needed").touch()
    Path("notes.txt").write_bytes(b"a\r\nb\r\n")
    Path(committed).write_text("PIN=1234567890\n")
    commit = "git -c user.name=a -c user.email=a@a.example commit -qm a"
    subprocess.run(
        ["sh", "-ec", f"git init -q; git add {committed}; {commit}; git tag v1"], check=True
    )
    fix = r"sed -i 's/a - b/a + b/' calc.py; sed -i 's/\r//' notes.txt"
    agents = {"local": script("exit 2"), "far": script(fix, egress="cloud", hosts=[])}
    user.configure(agents=agents, escalation_agent="far")
    check = f"git describe --tags && ls .tox/needed && ! grep $'\\r' notes.txt && {PYTEST}"
    async with live(user) as session:
        end = (await turn(session, check=check, answer=True)).end
    assert (end.agent, end.verified) == ("far", True)


EOF_LOOP = "file = open(__file__)\n    while True: file.readline()"


@pytest.mark.parametrize("loop", ["while True: pass", "while True: print(1)", EOF_LOOP])
def test_a_try_that_loops_is_stopped_and_the_next_one_wins(run, loop):
    result = run(body(loop), "Done.", FIX, "Done.", tries=2, check_retries=0, check_stall_s=6)
    assert result["verified"]
    assert [check.overrun for check in of(stored(), ev.CheckFinished)] == [None, "busy", None]


def test_a_try_that_fills_the_memory_is_stopped(run):
    greedy = body("x = []\n    while True: x.append(bytearray(b'x') * 100_000)")
    assert run(greedy, sandbox={"memory_mb": 300}, tries=1)["outcome"] == "declined"
    assert [check.overrun for check in of(stored(), ev.CheckFinished)] == [None, "memory"]


def test_a_right_fix_that_was_taken_for_a_loop_gets_a_second_look(run):
    slow = "import time, calc\nassert calc.add(1, 2) == 3\nend = time.time() + 3\n"
    Path("test_slow.py").write_text(slow + "while time.time() < end: pass\n")
    replies = FIX, "Done.", body("return a * b"), "Done."
    check = f"{sys.executable} -S test_slow.py"
    assert run(*replies, check=check, tries=2, check_retries=0, check_stall_s=6)["verified"]
    assert of(stored(), ev.TryRolledBack)[0].reason == "the check had to be stopped"
    assert "a + b" in Path("calc.py").read_text()


def test_a_check_that_runs_out_of_time_names_the_setting(run):
    run(check="sleep 300", check_timeout_s=0.05)
    assert "check_timeout_s" in of(stored(), ev.CheckFinished)[0].output
