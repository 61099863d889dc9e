"""SIGKILL at seeded points of a real run. `KILLS=200` asks for more than CI's handful.

A point is an event and a pause after it, so the kills spread over the work and not over Python's
start-up. A seed fixes the point, but not how far the process has come by then.
"""

import random
import signal
from collections import Counter
from contextlib import aclosing, suppress

import anyio
import pexpect
import pytest
from anyio import to_thread

from sayso import events as ev
from sayso.config import find_home
from sayso.session.attach.ends import attach
from sayso.session.attach.socket import is_live
from sayso.tools.replay.logs import select
from support.kills import SEEDS, kill, survivors, verified_records
from support.model import call
from support.session import live, of, script, stored, turn

pytestmark = pytest.mark.real

EVENTS = {True: 56, False: 61}
"""How many events the whole run logs, with a sandbox and without, but for intents."""
SHOWN_FOR = {
    "Allow? [y/N]": ev.PermissionRequest,
    "Approved on": ev.PermissionApproved,
    "> shell ": ev.ToolStarted,
    "+++ ": ev.FilesChanged,
    "Check failed": ev.CheckFinished,
    "Rolled back": ev.RolledBack,
    "Sending ": ev.EgressStarted,
    "Done and verified": ev.TurnFinished,
}
BROKEN = {"calc.py": b"a - b\n"}


class Run:
    """A model and a program fail the check, and are rolled back. After a yes, the cloud passes."""

    def __init__(self, user, model, cloud, *, sandboxed):
        self.user, self.model, self.cloud = user, model, cloud
        self.screen, self.watched = "", []
        self._tally = user.project.with_name("tally")
        self._tally.mkdir()
        if sandboxed:
            user.install("bwrap")
        (user.project / "calc.py").write_bytes(BROKEN["calc.py"])
        model.script += [
            call("edit_file", path="calc.py", old="-", new="*"),
            call("shell", command=self._command("local", "echo x > made")),
            "Fixed.",
        ]
        cloud.script += [
            call("edit_file", path="calc.py", old="-", new="+"),
            call("shell", command=self._command("cloud", "cat calc.py")),
            "It subtracted.",
        ]
        agents = {
            "local": model.agent(),
            "fixer": script(self._command("fixer", "echo 'a / b' > calc.py; echo Tried.")),
            "big": cloud.agent(egress="cloud"),
        }
        rule = {
            "task": "fix",
            "escalation_chain": ["fixer", "big"],
            "check": self._command("check", "grep -F + calc.py"),
        }
        user.configure(
            escalation_agent="big",
            check_retries=0,
            tries=1,
            agents=agents,
            rules=[rule],
            sandbox={"writable": [self._tally]},
        )

    def _command(self, name, work):
        """It counts its runs, and starts a job that would never end by itself."""
        return f"sleep 600 & echo {name} >> {self._tally}/ran; {work}"

    @property
    def effects(self):
        ran = "".join(path.read_text() for path in self._tally.iterdir())
        return Counter(ran.split()), len(self.cloud.requests), len(self.model.posts)

    async def play(self, kill_after=None, pause=0.0):
        """Returns the signal that ended the run, if one did."""
        terminal = self.user.terminal("run", "Fix calc.py", "--task", "fix")
        terminal.delaybeforesend = None
        terminal.ptyproc.delayafterclose = 0
        with terminal:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(to_thread.run_sync, self._say_yes, terminal)
                async with aclosing(self._watch()) as records:
                    async for record in records:
                        self.watched.append(record)
                        if record.seq == kill_after:
                            tasks.start_soon(kill, terminal.pid, pause)
        return terminal.signalstatus

    def _say_yes(self, terminal):
        while terminal.expect_exact([pexpect.EOF, "Allow? [y/N]"]):
            self.screen += terminal.before + terminal.after
            with suppress(OSError):
                terminal.sendline("y")
        self.screen += terminal.before

    async def _watch(self):
        home = find_home()
        with anyio.fail_after(30):
            while not ((logs := select(home.sessions, None)) and is_live(home, logs[0].session)):
                await anyio.sleep(0.005)
        async with attach(home, logs[0].session, ev.SurfaceInfo("watcher")) as link:
            async for update in link.updates():
                if isinstance(update, ev.Record):
                    yield update


@pytest.mark.parametrize("sandboxed", [True, False])
async def test_left_alone_the_run_does_all_that_the_kills_aim_at(user, model, cloud, sandboxed):
    run = Run(user, model, cloud, sandboxed=sandboxed)
    await run.play()
    assert [text for text in SHOWN_FOR if text not in run.screen] == []
    assert run.effects[0] == {"local": 1, "fixer": 1, "cloud": 1, "check": 4}
    events = [record.event for record in verified_records()]
    assert len(events) - len(of(events, ev.WriteIntended)) == EVENTS[sandboxed]
    assert (user.files(), await survivors(user)) == ({"calc.py": b"a + b\n"}, {})


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_kill_loses_nothing_and_leaves_nothing(user, model, cloud, seed):
    chance, sandboxed = random.Random(seed), seed % 2 == 0
    run = Run(user, model, cloud, sandboxed=sandboxed)
    point = chance.randrange(2, EVENTS[sandboxed] - 3), chance.expovariate(1 / 0.01)
    assert await run.play(*point) == signal.SIGKILL
    assert await survivors(user) == {}

    records = verified_records()
    events = [record.event for record in records]
    assert records[: len(run.watched)] == run.watched
    for text, kind in SHOWN_FOR.items():
        assert run.screen.count(text) <= len(of(events, kind)), text
    egress = of(events, ev.EgressStarted | ev.EgressContinued)
    assert len(cloud.requests) <= len(egress)
    assert sum(len(request.body) for request in cloud.requests) <= sum(e.bytes for e in egress)

    before = run.effects
    for _ in range(2):
        async with live(user, resume="last") as session:
            assert session.state.turn is None
    assert run.effects == before
    assert_all_is_closed(stored())
    if [a.leg.agent for a in of(events, ev.AttemptStarted)] == [
        end.agent for end in of(events, ev.AttemptFinished) if end.outcome == "declined"
    ]:
        assert user.files() == BROKEN

    model.script[:] = ["Still here."]
    async with live(user, resume="last") as session:
        assert (await turn(session)).end.outcome == "done"
    assert run.effects[:2] == before[:2]
    assert verified_records()[: len(records)] == records


def assert_all_is_closed(events):
    calls, results = of(events, ev.ToolStarted), of(events, ev.ToolFinished)
    assert [result.call for result in results] == [each.call for each in calls]
    decisions = of(events, ev.PermissionApproved | ev.PermissionDenied)
    assert [d.request for d in decisions] == [r.request for r in of(events, ev.PermissionRequest)]
    assert len(of(events, ev.AttemptFinished)) == len(of(events, ev.AttemptStarted))
    assert len(of(events, ev.TurnFinished)) == len(of(events, ev.RouteDecided))


@pytest.mark.parametrize(
    "first",
    [":", "cat; trap '' TERM; bash -mc 'sleep 600 &'"],
    ids=["just as it starts", "with a stubborn job in another group"],
)
async def test_an_engine_ends_with_sayso(user, first):
    user.configure(agents={"local": script(f"{first}; kill -9 $PPID; exec sleep 600")})
    assert user.run("run", "hi").returncode == -signal.SIGKILL
    assert await survivors(user) == {}
