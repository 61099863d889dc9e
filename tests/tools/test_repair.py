import json
import shlex
import subprocess
import sys

import pytest

from sayso.tools.demo import repair
from support.lifeline import Lifeline

TEST = shlex.join([sys.executable, "-S", "test_it.py"])


def project(user, source, claim):
    (user.project / "it.py").write_bytes(source.encode())
    (user.project / "test_it.py").write_text(f"from it import f\nassert {claim}\n")
    return user.files()


def argv(search, test=TEST):
    return [sys.executable, "-S", repair.__file__, "--search", search, "--test", test]


def run(search, *options):
    return subprocess.run([*argv(search), *options], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("search", "source", "claim", "fix"),
    [
        ("narrow", "def f(xs): return xs[1]\n", "f('abc') == 'a'", ("1", "0")),
        ("wide", "def f(n): return n > 18\n", "f(18) and f(19) and not f(17.5)", (">", ">=")),
        ("wide", "\ufeff# é\r\ndef f(é, b): return é - b\r\n", "f(2, 3) == 6", ("-", "*")),
    ],
)
def test_repairs_one_token_and_touches_nothing_else(user, search, source, claim, fix):
    before = project(user, source, claim)
    result = run(search)
    assert result.returncode == 0
    assert result.stdout.endswith(f"{fix[0]} -> {fix[1]}  passes\n")
    assert user.files() == before | {"it.py": source.replace(*fix).encode()}


def test_declines_and_puts_everything_back(user):
    (user.project / "broken.py").write_text("x = (\n")
    before = project(user, "def f(n): return n - 5\n", "f(1) == 6")
    result = run("narrow")
    last = json.loads(result.stdout.splitlines()[-1])
    assert (result.returncode, last["cause"]) == (2, "gave_up")
    assert "2 tried" in last["reason"]
    assert user.files() == before


def test_leaves_a_passing_project_alone(user):
    before = project(user, "def f(): return 1\n", "f()")
    assert run("wide").returncode == 0
    assert user.files() == before


def test_moves_on_from_a_mutant_that_never_ends(user):
    source = "import time\ndef f():\n    while 0: time.sleep(True)\n    return 7\n"
    project(user, source, "f() == 8")
    assert run("narrow", "--timeout", "1").returncode == 0
    assert (user.project / "it.py").read_text() == source.replace("7", "8")


async def test_puts_the_file_back_when_terminated(user, tmp_path):
    before, line = project(user, "f = 1\n", "False"), Lifeline(tmp_path)
    test = f"grep -q 2 it.py || exit 1; {line.hold}; sleep 300"
    with subprocess.Popen([*argv("narrow", test), "--timeout", "300"]) as process:
        await line.started()
        assert user.files() != before
        process.terminate()
    await line.ended()
    assert user.files() == before


def test_bad_usage_is_not_taken_for_a_decline():
    assert run("sideways").returncode == 1
