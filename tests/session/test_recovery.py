import os
import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from itertools import count

import pytest

from sayso import events as ev
from support.model import call
from support.session import live, of, stored, turn

# Forks one child for each number on stdin, which is killed right after that event is on disk.
KILLER = """
import os, signal, sys, anyio
from pathlib import Path
from types import SimpleNamespace
import sayso.engines.openai
from sayso.store.writer import Writer
from support.session import live, turn

async def main():
    async with live(SimpleNamespace(project=Path.cwd())) as session:
        await turn(session, "work", answer=True)

async def append(self, *args, append=Writer.append):
    records = await append(self, *args)
    if self.head.seq >= last:
        os.kill(os.getpid(), signal.SIGKILL)
    return records

Writer.append = append
for last in map(int, sys.stdin):
    if not os.fork():
        anyio.run(main)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.mark.real
async def test_after_a_kill_at_any_event_nothing_runs_again(
    user, model, cloud, tmp_path, pytestconfig
):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
    user.configure(escalation_agent="big", agents=agents)
    runs = tmp_path / "runs"
    env = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath / "tests")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    statuses = set()
    with subprocess.Popen([sys.executable, "-c", KILLER], env=env, **pipes) as killer:
        for last in count(2):
            runs.write_text("")
            model.script[:] = [
                call("shell", command=f"echo ran >> {runs}; echo x > made{last}"),
                call("escalate", reason="hard"),
            ]
            print(last, file=killer.stdin, flush=True)
            if int(killer.stdout.readline()) != -signal.SIGKILL:
                break
            before = runs.read_text(), len(model.chats), len(cloud.chats)
            for _ in range(2):
                async with live(user, resume="last") as session:
                    assert session.state.turn is None

            events = stored()
            assert (runs.read_text(), len(model.chats), len(cloud.chats)) == before
            calls, results = of(events, ev.ToolStarted), of(events, ev.ToolFinished)
            assert Counter(r.call for r in results) == Counter(c.call for c in calls)
            decisions = of(events, ev.PermissionApproved | ev.PermissionDenied)
            assert [d.request for d in decisions] == [
                r.request for r in of(events, ev.PermissionRequest)
            ]
            assert len(of(events, ev.TurnFinished)) == len(of(events, ev.RouteDecided))
            if any(end.outcome == "declined" for end in of(events, ev.AttemptFinished)):
                assert f"made{last}" not in user.files()
            statuses |= {result.status for result in results}
    assert last > 15
    assert statuses == {"ok", "unknown"}


async def test_after_a_kill_in_an_edit_undo_knows_of_it_and_no_draft_is_left(user, model):
    user.configure(agents={"local": model.agent()})
    model.script = [call("write_file", path="a.py", content="new")]
    async with live(user) as session:
        await turn(session)
    with closing(sqlite3.connect(session.path)) as db, db:
        [(seq,)] = db.execute("SELECT seq FROM events WHERE type = 'files_changed'")
        for table in ("content", "events"):
            db.execute(f"DELETE FROM {table} WHERE seq >= ?", [seq])
    (user.project / ".sayso-notes").write_text("mine")
    (user.project / ".sayso-0123456789abcdef").write_text("half")

    async with live(user, resume="last"):
        [end] = of(stored(), ev.TurnFinished)
    assert "`sayso undo` takes back what it changed" in end.message
    assert user.files() == {"a.py": b"new", ".sayso-notes": b"mine"}
    assert (user.run("undo").returncode, user.files()) == (0, {".sayso-notes": b"mine"})


async def test_a_resumed_session_has_the_state_that_it_had(user, model):
    user.configure(agents={"local": model.agent()})
    model.script += [call("write_file", path="a", content="b"), "written"]
    async with live(user) as first:
        await turn(first, "write")
    async with live(user, resume=first.id[:5].upper()) as second:
        assert second.state == first.state


async def test_a_session_has_one_writer(user, model):
    user.configure(agents={"local": model.agent()})
    async with live(user):
        with pytest.raises(ev.SaysoError, match="open in another process"):
            async with live(user, resume="last"):
                pass


async def test_a_damaged_log_is_reported_and_kept(user, model):
    user.configure(agents={"local": model.agent()})
    async with live(user, local_only=True) as session:
        await turn(session)
    path = user.data / "sessions" / f"{session.id}.db"
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("""UPDATE events SET body = replace(body, 'only":true', 'only":false')""")
    damaged = path.read_bytes()

    with pytest.raises(ev.SaysoError, match=r"damaged.*Event 1"):
        async with live(user, resume="last"):
            pass
    assert path.read_bytes() == damaged
