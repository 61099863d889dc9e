"""The embedded engine with a real, tiny model, and no server running."""

import os
import select
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from sayso import events as ev
from sayso.config import EmbeddedAgent
from sayso.engines import engine_for
from sayso.engines.embedded.engine import child_for, stop_all
from support.host import RecordingHost, run_engine
from support.hub import FakeHub
from support.session import live, script, send, turn
from support.user import SAYSO

pytestmark = pytest.mark.real

QUESTION = "What is the capital of France?"


@pytest.fixture
def tiny(program):
    model = str(program("tiny.gguf"))
    yield {"kind": "embedded", "model": model, "temperature": 0, "reply_tokens": 120}
    stop_all()


def children(user):
    """The processes that serve a model for this user."""
    found = set()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_child = b"embedded/child.py" in (folder / "cmdline").read_bytes()
            if is_child and f"HOME={user.home}\0".encode() in (folder / "environ").read_bytes():
                found.add(int(folder.name))
    return found


def ends(handle):
    try:
        return bool(select.select([handle], [], [], 30)[0])
    finally:
        os.close(handle)


def test_it_answers_through_sayso_run_with_no_egress(user, tiny):
    user.configure(agents={"local": tiny})
    run = user.run("run", QUESTION)
    assert run.returncode == 0, run.stderr
    assert "Paris" in run.stdout
    assert user.json("replay", "ledger") == []
    assert children(user) == set()


def test_given_a_bug_it_declines_and_the_chain_moves_on(user, tiny):
    (user.project / "add.sh").write_text("echo $(($1 - $2))\n")
    user.configure(
        agents={"local": tiny, "fixer": script("echo 'echo $(($1 + $2))' > add.sh")},
        rules=[{"task": "code-implement", "escalation_chain": ["fixer"]}],
        tries=3,
    )
    result = user.json("run", "Fix add.sh.", "--check", 'test "$(sh add.sh 2 3)" = 5')
    first, second = result["attempts"]
    assert (first["agent"], first["outcome"]) == ("local", "declined"), result
    assert first["cause"] in ("check_failed", "context", "stuck", "gave_up")
    assert (second["agent"], result["outcome"], result["verified"]) == ("fixer", "done", True)


async def test_one_process_serves_every_turn_until_it_dies_or_its_settings_change(user, tiny):
    user.configure(agents={"local": tiny})
    async with live(user) as session:

        async def served_by():
            assert (await turn(session, QUESTION)).end.outcome == "done"
            await send(session, ev.StartOver())
            return min(children(user))

        first = await served_by()
        assert await served_by() == first

        handle = os.pidfd_open(first)
        os.kill(first, signal.SIGKILL)
        assert ends(handle)
        second = await served_by()

        user.configure(agents={"local": tiny | {"context_tokens": 4096}})
        await send(session, ev.Reload())
        assert len({first, second, await served_by()}) == 3


async def test_it_shows_its_loading_and_serves_only_the_holder_of_its_key(user, tiny):
    agent = EmbeddedAgent(model=tiny["model"], reply_tokens=1)
    host = RecordingHost(user.project)
    await run_engine(engine_for("local", agent, user.project), QUESTION, host)
    assert host.shown[0] == ev.Progress("Loading tiny.gguf")

    child = child_for("local", Path(agent.model), agent, user.env)
    url = await child.url(pytest.fail)
    assert url.startswith("http://127.0.0.1:")
    body = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 1}
    for key, status in ((child.key, 200), ("other", 401)):
        headers = {"Authorization": f"Bearer {key}"}
        reply = httpx2.post(f"{url}/chat/completions", json=body, headers=headers, timeout=None)
        assert reply.status_code == status
    shown = [Path(f"/proc/{pid}/{f}") for pid in children(user) for f in ("cmdline", "environ")]
    assert shown
    assert not any(child.key.encode() in file.read_bytes() for file in shown)


@pytest.mark.parametrize(
    ("chosen", "spins"),
    [({}, 3000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "passive"}, 0)],
)
async def test_its_threads_spin_briefly_unless_the_user_chose(user, tiny, chosen, spins):
    agent = EmbeddedAgent(model=tiny["model"])
    environ = user.env | chosen | {"OMP_DISPLAY_ENV": "verbose"}
    await child_for("local", Path(agent.model), agent, environ).url(lambda: None)
    log = Path(f"/proc/{min(children(user))}/fd/2").read_text(errors="replace")
    assert f"GOMP_SPINCOUNT = '{spins}'" in log


def test_it_ends_when_sayso_is_killed(user, tiny):
    user.configure(agents={"local": tiny | {"reply_tokens": 2000}})
    argv = [SAYSO, "run", "Write a very long story."]
    with subprocess.Popen(
        argv, env=user.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as sayso:
        assert sayso.stdout.read(1)
        handles = [os.pidfd_open(pid) for pid in children(user)]
        sayso.kill()
    assert handles
    assert all(map(ends, handles))


def test_a_file_that_was_cut_short_is_named(user, tiny):
    with Path(tiny["model"]).open("rb") as whole:
        (user.data / "cut.gguf").write_bytes(whole.read(9_000_000))
    user.configure(agents={"local": tiny | {"model": "cut.gguf"}})
    run = user.run("run", QUESTION)
    assert run.returncode == 1
    assert f"Cannot load the model {user.data / 'cut.gguf'}" in run.stderr
    assert "Traceback" not in run.stderr


def test_a_hub_name_is_downloaded_once_and_then_answers_offline(user, tiny):
    files = {"t-Q8_0.gguf": Path(tiny["model"]).read_bytes(), "mmproj-Q8_0.gguf": b""}
    with FakeHub(files, "someone/tiny", "main") as hub:
        user.env["HF_ENDPOINT"] = hub.origin
        user.configure(agents={"local": tiny | {"model": "someone/tiny"}})
        assert "It has: mmproj-Q8_0.gguf, t-Q8_0.gguf" in user.run("init", "--download").stderr

        user.configure(agents={"local": tiny | {"model": "someone/tiny:q8_0"}})
        assert user.run("init", "--download").returncode == 0
        assert hub.downloads == ["t-Q8_0.gguf"]
        hub.requests.clear()
        assert user.run("init", "--download").returncode == 0
        assert "Paris" in user.run("run", QUESTION).stdout
        assert hub.requests == []
