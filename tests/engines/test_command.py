import os
import signal
from pathlib import Path

import anyio
import pytest

from sayso.config.agents import CommandAgent
from sayso.core.routing.endings import Declined, Done, Failed
from sayso.engines.command import CommandEngine
from sayso.events import Replied
from support.host import RecordingHost, run_engine
from support.lifeline import Lifeline


@pytest.fixture
def host(user):
    return RecordingHost(user.project)


def engine(*command, **env):
    return CommandEngine("fixer", CommandAgent(command=command, env=env))


def shell(script, **env):
    return engine("sh", "-c", script, **env)


def shown(host):
    return "".join(delta.text for delta in host.shown)


async def test_runs_in_the_workspace_with_the_handoff_and_its_own_variables(host):
    script = "cat; echo $X $PYTHONDONTWRITEBYTECODE; pwd -P"
    assert await run_engine(shell(script, X="x"), "fix é ", host) == Done()
    assert host.events == [Replied("fixer", f"fix é x 1\n{host.root}")]
    assert host.edited == [(None, None)]


@pytest.mark.parametrize("script", ["cat", "cat >&2", "true", "exec <&-; echo closed"])
async def test_the_largest_handoff_does_not_deadlock(host, script):
    assert await run_engine(shell(script), "x" * 8_000_000, host) == Done()
    assert all(len(event.text) < 1_000_100 for event in host.events)


@pytest.mark.parametrize(
    ("last", "ending"),
    [
        ('{"cause": "stuck", "reason": "why"}', Declined("stuck", "why")),
        ('{"cause": "CONTEXT"}\r\n', Declined("context", "oops")),
        ('{"cause": "bored", "reason": "why"}', Declined("gave_up", "why")),
    ],
)
async def test_the_last_line_gives_the_cause_and_is_not_part_of_the_reply(host, last, ending):
    script = 'echo tried; echo "$LAST"; echo oops >&2; exit 2'
    assert await run_engine(shell(script, LAST=last), "go", host) == ending
    assert (host.events, shown(host)) == ([Replied("fixer", "tried")], "tried\n")


@pytest.mark.parametrize(
    ("last", "code", "ending"),
    [
        ("{not json", 2, Declined("gave_up", "oops")),
        ('{"other": 1}', 2, Declined("gave_up", "oops")),
        ('{"cause": "stuck"}', 0, Done()),
        ('{"cause": "stuck"}', 3, Failed("sh exited with code 3.\noops")),
    ],
)
async def test_any_other_last_line_is_reply(host, last, code, ending):
    script = f'echo "$LAST"; echo oops >&2; exit {code}'
    assert await run_engine(shell(script, LAST=last), "go", host) == ending
    assert (host.events, shown(host)) == ([Replied("fixer", last)], f"{last}\n")


async def test_death_by_a_signal_is_a_crash(host):
    ending = await run_engine(shell("echo oops >&2; kill -9 $$"), "go", host)
    assert ending.cause == "crashed"
    assert "signal 9" in ending.reason
    assert ending.reason.endswith("oops")


@pytest.mark.real
async def test_so_is_the_death_of_its_sandbox(user):
    def kill_the_sandbox(_):
        lists = Path("/proc/self/task").glob("*/children")
        for pid in (pid for each in lists for pid in each.read_text().split()):
            if Path(f"/proc/{pid}/comm").read_text() == "bwrap\n":
                os.kill(int(pid), signal.SIGKILL)

    user.install("bwrap")
    host = RecordingHost(user.project)
    host.off_machine, host.show = True, kill_the_sandbox
    ending = await run_engine(shell("echo up; sleep 30"), "go", host)
    assert (ending.cause, "signal 9" in ending.reason) == ("crashed", True)


async def test_output_streams_even_when_a_character_is_split(host):
    show = host.show
    host.show = lambda delta: (show(delta), (host.root / "seen").touch())
    script = r"printf 'caf\303'; until [ -e seen ]; do sleep 0.01; done; printf '\251'"
    await run_engine(shell(script), "go", host)
    assert [delta.text for delta in host.shown] == ["caf", "é"]


async def test_cancellation_leaves_no_process(host, tmp_path):
    line = Lifeline(tmp_path)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run_engine, shell(f"{line.hold}; sleep 300 & wait"), "go", host)
        await line.started()
        tasks.cancel_scope.cancel()
    await line.ended()


async def test_the_program_is_found_on_the_agents_own_path(user):
    user.program("my-fixer", "").rename(user.home / "my-fixer")
    missing = await engine("my-fixer").inspect()
    assert missing.unavailable == "not_installed"
    assert "[agents.fixer]" in missing.detail
    for agent in (engine("my-fixer", PATH=str(user.home)), engine("~/my-fixer")):
        found = await agent.inspect()
        assert (found.unavailable, found.destination) == (
            None,
            f"the program my-fixer ({found.agent})",
        )


async def test_a_workspace_supplies_the_program_only_when_the_config_says_so(user, host):
    user.program("fixer", "print('ran')").rename(user.project / "fixer")
    assert (await engine("fixer", PATH=".:").inspect()).unavailable == "not_installed"
    assert "not on the PATH" in (await run_engine(engine("fixer", PATH=".:"), "go", host)).message
    assert host.events == []
    assert await run_engine(engine("./fixer"), "go", host) == Done()


async def test_a_program_that_cannot_start_is_an_error(user, host):
    user.program("broken", "").write_text("#!/no/such/interpreter\n")
    ending = await run_engine(engine("broken"), "go", host)
    assert "broken could not be started" in ending.message
