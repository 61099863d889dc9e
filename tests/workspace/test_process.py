import os
import shlex
import signal
import subprocess
import sys

import anyio
import pytest

from sayso.core.text import MAX_OUTPUT_BYTES
from sayso.privacy import Privacy
from sayso.sandbox.planner import SandboxRules
from sayso.sandbox.shell import Ran, Shell
from sayso.workspace.process import spawn
from support.lifeline import Lifeline

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="other groups are found in /proc")


def python(code):
    return shlex.join([sys.executable, "-S", "-c", code])


@pytest.fixture
def shell(user):
    return Shell(user.project, user.env, SandboxRules(Privacy(str(user.project))))


@pytest.fixture
def line(tmp_path):
    return Lifeline(tmp_path)


async def test_shell_interleaves_its_streams_and_has_no_input(user, shell):
    ran = await shell.run("echo a; echo b >&2; cat; pwd -P; exit 3", 30)
    assert ran == Ran(3, f"a\nb\n{user.project.resolve()}\n")


async def test_child_leads_its_own_session(user):
    async with spawn(["sleep", "300"], cwd=user.project, env=user.env) as process:
        assert os.getsid(process.pid) == process.pid
    assert process.returncode == -signal.SIGTERM


async def test_timeout_keeps_the_output_so_far(shell):
    assert await shell.run("echo begun; sleep 300", 1) == Ran(None, "begun\n")


async def test_long_output_keeps_head_and_tail(shell):
    command = python("print('head' + 'x' * 5_000_000 + 'tail', end='')")
    output = (await shell.run(command, 30)).output
    assert (output[:4], output[-4:]) == ("head", "tail")
    assert f"[... {5_000_008 - MAX_OUTPUT_BYTES:,} bytes cut ...]" in output


async def test_background_job_neither_hangs_nor_outlives_a_command(user, line):
    script = f"{line.hold}; sleep 300 & echo done"
    async with spawn(["sh", "-c", script], cwd=user.project, env=user.env) as process:
        assert [chunk async for chunk in process.stdout] == [b"done\n"]
    await line.ended()


async def test_daemon_that_holds_the_pipes_does_not_hang_a_command(shell, monkeypatch):
    monkeypatch.setattr("sayso.workspace.process._DRAIN_S", 0.3)
    code = "import subprocess as s; print(s.Popen(['sleep', '300'], start_new_session=True).pid)"
    ran = await shell.run(python(code), 200)
    os.kill(int(ran.output), signal.SIGKILL)
    assert ran.exit_code == 0


@pytest.mark.parametrize(
    "leave",
    [
        "trap '' TERM",
        pytest.param("os.setpgid(0, 0)", marks=linux_only),
        pytest.param("os.setsid()", marks=linux_only),
    ],
)
async def test_cancellation_ends_every_descendant(shell, line, leave):
    wait = f"{line.hold}; sleep 300"
    if leave.startswith("os."):
        command = python(f"import os; {leave}; os.system({wait!r})") + " & wait"
    else:
        command = f"{leave}; {wait}"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(shell.run, command, 300)
        await line.started()
        tasks.cancel_scope.cancel()
    await line.ended()


@linux_only
async def test_cancellation_ends_a_session_whose_leader_was_never_waited_for(shell, line):
    code = f"""
import os, subprocess, time
child = subprocess.Popen(["sh", "-c", "exec 9>{line.path}; sleep 45 &"], start_new_session=True)
os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
os.system({line.hold!r})
time.sleep(300)
"""
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(shell.run, python(code), 300)
        await line.started()
        tasks.cancel_scope.cancel()
    await line.ended()


async def test_children_end_when_sayso_is_killed(user, line):
    code = (
        "import anyio, pathlib, sys; from sayso.workspace.process import spawn\n"
        "async def main():\n"
        "    async with spawn(['/bin/sh', '-c', sys.argv[1]], cwd=pathlib.Path(), env={}) as p:\n"
        "        await p.stdin.send(b'go\\n'); await p.wait()\n"
        "anyio.run(main)"
    )
    script = f"read go; {line.hold}; sleep 300 & wait"
    with subprocess.Popen([sys.executable, "-c", code, script]) as owner:
        await line.started()
        owner.kill()
    await line.ended()


async def test_an_error_in_the_block_comes_out_unwrapped(user):
    with pytest.raises(KeyError):
        async with spawn(["cat"], cwd=user.project, env=user.env):
            raise KeyError


@pytest.mark.parametrize("command", ["echo \0", "x" * 3_000_000], ids=["nul", "long"])
async def test_command_that_cannot_start_says_so(shell, command):
    ran = await shell.run(command, 30)
    assert ran.exit_code == 126
    assert "could not be started" in ran.output


async def test_check_sees_an_edit_of_the_same_size_and_time(user, shell):
    module, check = user.project / "m.py", python("import m; assert m.x == 2")
    verdicts = []
    for value in (1, 2):
        module.write_text(f"x = {value}\n")
        os.utime(module, (1000, 1000))
        verdicts.append((await shell.run(check, 30)).exit_code == 0)
    assert verdicts == [False, True]
