import json
import shlex
import signal
import subprocess
import sys
import threading

import pexpect
import pytest

from support.claude import install_claude
from support.model import call, dead_url
from support.session import script
from support.user import SAYSO

pytestmark = pytest.mark.real

FIX = ("run", "fix add", "--task", "code-implement")


def exit_code(terminal):
    terminal.expect(pexpect.EOF)
    return terminal.wait()


@pytest.fixture
def broken(user, model, cloud):
    """A real bug, a local model that gets it wrong, and a cloud model that gets it right."""
    (user.project / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    (user.project / "test_calc.py").write_text("from calc import add\nassert add(2, 3) == 5\n")
    model.script += [call("edit_file", path="calc.py", old="-", new="*"), "Fixed."]
    cloud.script += [call("edit_file", path="calc.py", old="-", new="+"), "It subtracted."]
    user.configure(
        escalation_agent="big",
        agents={
            "local": model.agent(),
            "banned": script("touch banned-ran"),
            "missing": {"kind": "command", "command": ["no-such-program"]},
            "big": cloud.agent(egress="cloud"),
        },
        rules=[
            {
                "task": "code-implement",
                "escalation_chain": ["banned", "missing", "big"],
                "check": shlex.join([sys.executable, "test_calc.py"]),
            }
        ],
        privacy={"deny_agents": ["banned"]},
    )
    return user.files()


def test_unattended_it_declines_skips_and_refuses(user, cloud, broken):
    done = user.run(*FIX, "--json")
    result = json.loads(done.stdout)

    assert (done.returncode, result["outcome"], result["verified"]) == (1, "refused", False)
    assert result["attempts"] == [
        {"agent": "local", "outcome": "declined", "cause": "check_failed"}
    ]
    assert (cloud.requests, user.json("replay", "ledger"), user.files()) == ([], [], broken)
    events = user.events()
    skips = [(e["agent"], e["reason"]) for e in events if e["type"] == "candidate_skipped"]
    assert skips == [("banned", "deny_agents"), ("missing", "not_installed")]
    assert [e["surface"] for e in events if e["type"] == "permission_denied"] == [None]


@pytest.mark.parametrize("keys", ["", "yes try y"])
def test_on_a_terminal_anything_but_a_typed_yes_sends_nothing(user, cloud, broken, keys):
    terminal = user.terminal(*FIX)
    terminal.sendline("y")  # Typed ahead of the question.
    terminal.expect_exact("[y/N]")
    terminal.sendline(keys)
    assert (exit_code(terminal), cloud.requests, user.files()) == (2, [], broken)


def test_on_a_terminal_a_paste_answers_nothing(user, cloud, broken):
    terminal = user.terminal(*FIX)
    terminal.expect_exact("[y/N]")
    terminal.send("\x1b[200~y\n\x1b[201~")
    terminal.expect_exact("A paste answers nothing")
    terminal.expect_exact("[y/N]")
    terminal.sendline("")
    assert (exit_code(terminal), cloud.requests, user.files()) == (2, [], broken)


def test_on_a_terminal_yes_sends_and_the_fix_is_verified(user, cloud, broken):
    terminal = user.terminal(*FIX)
    terminal.expect_exact("[y/N]")
    assert "calc.py" in terminal.before.partition("Send this off the machine")[2]
    terminal.sendline("v")
    terminal.expect_exact("[y/N]")
    assert ("+    return a * b" in terminal.before, cloud.requests) == (True, [])
    terminal.sendline("y")
    terminal.expect_exact("Done and verified")

    assert exit_code(terminal) == 0
    assert b"a + b" in user.files()["calc.py"]
    [row] = user.json("replay", "ledger")
    assert (row["agent"], row["authority"], row["surface"]) == ("big", "approval", "terminal")
    assert row["bytes"] == sum(len(request.body) for request in cloud.requests)


def test_a_yes_is_history_in_the_next_run(user, model):
    claude = install_claude(user)
    user.configure(agents={"local": model.agent()})
    for options, keys, code in [((), "y", 0), (("--session", "last"), "", 2)]:
        terminal = user.terminal("run", "hi", "--escalate", *options)
        terminal.expect_exact("[y/N]")
        terminal.sendline(keys)
        assert exit_code(terminal) == code

    assert len(claude.prompts) == 1
    assert (
        "Approved on terminal (history: not in force)" in user.run("replay", "show", "last").stdout
    )


def test_json_never_asks_even_on_a_terminal(user, cloud, broken):
    assert (exit_code(user.terminal(*FIX, "--json")), cloud.requests) == (1, [])


def test_stdout_is_the_reply_alone_and_as_text(user, model):
    user.configure(agents={"local": model.agent()})
    model.script += [call("read_file", path="."), "[/b] \x1b[2J done"]
    done = user.run("run", "-", input="\ufeffhéllo")
    assert (done.returncode, done.stdout) == (0, "[/b] \\x1b[2J done\n")
    assert model.chats[0]["messages"][-1]["content"] == "héllo"


@pytest.mark.parametrize(
    ("settings", "args", "expected"),
    [
        ({"primry": "x"}, ["hi"], "did you mean `primary`"),
        ({}, ["hi", "--session", "nosuch"], "no session 'nosuch'"),
        ({}, ["hi"], "127.0.0.1"),
        ({}, ["hi", "--nosuch"], "--nosuch"),
        ({}, [" "], "prompt is empty"),
    ],
)
def test_a_failure_is_one_message_and_exit_1(user, model, settings, args, expected):
    user.configure(
        **settings, escalation_agent="claude", agents={"local": model.agent(url=dead_url())}
    )
    plain, as_json = user.run("run", *args), user.run("run", *args, "--json")

    assert (plain.returncode, plain.stdout, as_json.returncode) == (1, "", 1)
    [message] = plain.stderr.splitlines()
    result = json.loads(as_json.stdout)
    assert result["outcome"] == "error"
    assert expected in message
    assert expected in result["message"]


def test_a_prompt_past_the_limit_is_refused(user):
    done = user.run("run", "-", input="x" * 8_000_001)
    assert (done.returncode, "limit of 8 MB" in done.stderr) == (1, True)


def test_an_interrupt_closes_the_turn_and_exits_130(user, model):
    user.configure(agents={"local": model.agent()})
    asked, released = threading.Event(), threading.Event()
    model.script.append(lambda _: asked.set() or (released.wait(30) and "late"))
    with subprocess.Popen([SAYSO, "run", "hi", "--json"], stdout=subprocess.PIPE) as process:
        asked.wait(30)
        process.send_signal(signal.SIGINT)
        assert json.loads(process.stdout.read())["interrupted"]
    released.set()
    assert (process.returncode, user.events()[-1]["outcome"]) == (130, "cancelled")


def test_many_processes_start_on_a_new_folder_while_replay_reads(user):
    user.configure(escalation_agent="claude", agents={"local": script("echo hi")})
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    runs = [subprocess.Popen([SAYSO, "run", "hi"], **quiet) for _ in range(8)]
    while any(run.poll() is None for run in runs):
        reading = user.run("replay", "verify")
        assert reading.returncode == 0, reading.stdout + reading.stderr
    assert [run.returncode for run in runs] == [0] * 8
    assert len(user.json("replay", "list")) == 8
