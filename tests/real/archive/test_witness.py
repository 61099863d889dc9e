"""The archive as a witness: what the cloud received, the auditor has."""

import json
import random
import shutil
import subprocess
import threading
import time
from contextlib import closing
from hashlib import sha256

import pytest
from psycopg.conninfo import make_conninfo

from sayso import events as ev
from sayso.archive.push import Witness
from sayso.config import find_home, loader
from support.http import free_port
from support.model import Held, call
from support.postgres import PASSWORD, sql
from support.session import live, next_update, of, seated, stored, turn
from support.user import SAYSO, toml
from support.written import ROUTE, Written

pytestmark = pytest.mark.real


@pytest.fixture
def configure(user, model, cloud):
    def configure(**settings):
        agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
        user.configure(escalation_agent="big", agents=agents, **settings)

    configure()
    return configure


@pytest.fixture
def require(user, configure, monkeypatch):
    return lambda dsn: user.bind(f"[archive]\ndsn = {toml(dsn)}\nrequired = true", monkeypatch)


@pytest.fixture
def audit(team, replay):
    def audit():
        rows = json.loads(replay("ledger", "--json", "--from", team["auditor"])[1])
        return [row for row in rows if row["via"] != "push"]

    return audit


def test_whenever_sayso_is_killed_and_its_logs_deleted_the_archive_has_each_egress(
    user, cloud, team, require, audit, replay
):
    require(team["alice"])
    chance, arrived, sessions = random.Random(16), threading.Event(), {}

    def step(_):
        arrived.set()
        return call("search", pattern=str(chance.random()))

    def start(number):
        cloud.script = [step] * 6
        arrived.clear()
        argv = [SAYSO, "run", "--escalate", f"marker{number}x"]
        return subprocess.Popen(argv, cwd=user.project, env=user.env, stdin=subprocess.DEVNULL)

    lead = 0
    for number in range(25):
        began = time.monotonic()
        with start(number) as process:
            if number % 3 == 0:
                assert arrived.wait(60)
                lead = time.monotonic() - began
                time.sleep(chance.uniform(0, 0.05) * bool(number))
            else:
                time.sleep(lead * chance.uniform(0.7, 1.2))
            process.kill()
        sessions[number] = {path.stem for path in find_home().sessions.glob("*.db")}
        shutil.rmtree(find_home().sessions, ignore_errors=True)

    rows = audit()
    received = {n for n in sessions if any(b"marker%dx" % n in post.body for post in cloud.posts)}
    assert len(received) >= 9
    assert all(sessions[n] & {row["session"] for row in rows} for n in received)
    unfinished = sum("unfinished" in row for row in rows)
    assert sql(team["auditor"], "SELECT count(*) FROM sayso.unfinished") == [(unfinished,)]
    assert (unfinished > 0, replay("verify", "--from", team["auditor"])[0]) == (True, 0)


async def test_the_egress_is_there_first_and_the_rest_follows_without_content(
    user, cloud, team, require, audit
):
    require(team["alice"])
    cloud.script = [held := Held("Done.")]
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(ev.Prompt("zebra", "escalation"))
        await held.arrival()
        assert [row["unfinished"] for row in audit()] == [True]
        held.release()
        await next_update(updates, ev.TurnFinished)
    [row], [post] = audit(), cloud.posts
    assert ("unfinished" in row, row["bytes"]) == (False, len(post.body))
    bodies = str(sql(team["auditor"], "SELECT body FROM sayso.events"))
    assert sha256((user.home / "policy.toml").read_bytes()).hexdigest() in bodies
    assert ("zebra" in bodies, PASSWORD in bodies) == (False, False)
    assert sql(team["auditor"], "SELECT count(*) FROM sayso.content") == [(0,)]


async def test_while_the_archive_is_away_nothing_leaves_and_local_work_goes_on(
    user, cloud, server, team, require, audit
):
    require(team["alice"])
    async with live(user) as session:
        await turn(session, order="escalation")
        server.control("stop")
        try:
            ends = [(await turn(session, order=order)).end for order in ("escalation", "primary")]
        finally:
            server.control("start")
        assert ([end.outcome for end in ends], len(cloud.posts)) == (["refused", "done"], 1)
        assert "required in the policy" in ends[0].message
        await turn(session, order="escalation")
    assert (len(cloud.posts), len(audit())) == (2, 2)


async def test_an_archive_that_is_not_required_holds_nothing_up_and_catches_up(
    user, cloud, server, team, configure, audit
):
    configure(archive={"dsn": team["alice"].replace(str(server.port), str(free_port()))})
    async with live(user) as session:
        await turn(session, order="escalation")
    assert (len(cloud.posts), audit()) == (1, [])
    assert "The log will follow later" in of(stored(), ev.Warned)[-1].text
    configure(archive={"dsn": team["alice"]})
    async with live(user) as session:
        await turn(session)
    assert len(audit()) == 1
    rows = json.loads(user.run("replay", "ledger", "--json").stdout)
    assert [row["authority"] for row in rows if row["via"] == "push"] == ["config"] * 2


async def test_egress_is_pushed_though_the_session_has_become_local_only(
    user, team, configure, push, audit
):
    async with live(user) as session:
        await turn(session, order="escalation")
    configure(local_only=True)
    async with live(user, resume="last") as session:
        await turn(session)
    assert push("--content")[0] == 0
    assert len(audit()) == 1
    query = "SELECT max(turn), (SELECT count(*) FROM sayso.content) FROM sayso.events"
    assert sql(team["auditor"], query) == [(1, 0)]


async def test_files_are_counted_without_their_names_and_pushes_apart(
    user, team, configure, push, replay
):
    for name in "abcde":
        (user.project / f"{name}.txt").write_text(name)
    async with live(user) as session:
        await turn(session, "@a.txt @b.txt @c.txt @d.txt @e.txt", order="escalation")
    push()
    assert "5, names unknown" in replay("ledger", "--from", team["auditor"])[1]
    user.run("forget", "last")
    text = replay("ledger")[1]
    assert all(each in text for each in ("5, names unknown", "1 handoff,", "apart: 1 log pushed"))
    page = replay("report", "--from", team["auditor"])[1]
    assert "alice" in page


async def test_no_variable_leads_the_witness_elsewhere(user, cloud, team, require, monkeypatch):
    require(team["alice"].replace("127.0.0.1", "127.0.0.2"))
    monkeypatch.setenv("PGHOSTADDR", "127.0.0.1")
    async with live(user) as session:
        assert ((await turn(session, order="escalation")).end.outcome, cloud.posts) == (
            "refused",
            [],
        )


@pytest.mark.parametrize("rule", ["allow_hosts = ['db.example']", "local_only = true"])
async def test_a_users_own_policy_opens_no_other_archive(
    user, team, push, monkeypatch, tmp_path, rule
):
    (system := tmp_path / "system.toml").write_text(rule)
    monkeypatch.setattr(loader, "SYSTEM_FILE", system)
    team["alice"] = make_conninfo(team["alice"], host="/nonexistent,127.0.0.1")
    user.bind(f"[archive]\ndsn = {toml(team['alice'])}", monkeypatch)
    Written(workspace=str(user.project))
    code, _, said = push("--content")
    assert (code, "system.toml, line 1" in said) == (1, True)
    assert sql(team["auditor"], "SELECT count(*) FROM sayso.events") == [(0,)]


@pytest.mark.parametrize(
    ("rule", "words"), [("local_only = true", "Nothing was pushed"), ("", "Cannot reach")]
)
def test_a_policy_that_comes_later_binds_an_open_connection(user, team, monkeypatch, rule, words):
    dsn, _, database = team["alice"].rpartition("/")
    monkeypatch.setenv("PGDATABASE", database)  # Under any policy, it no longer counts.
    log = Written().add(1, ROUTE)
    with closing(Witness(find_home(), log.path, dsn)) as witness:
        witness.push(1)
        user.bind(rule, monkeypatch)
        for step in (witness.connect, lambda: witness.push(2)):
            with pytest.raises(ev.SaysoError, match=words):
                step()
    assert sql(team["auditor"], "SELECT count(*) FROM sayso.events") == [(1,)]
