import json
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import psycopg
import pytest

from sayso import events as ev
from sayso.archive import batches
from sayso.config import find_home
from sayso.events.codec import encode
from sayso.store.reader import read_rows
from sayso.store.writer import create_log
from support.busy import write_log
from support.model import call
from support.postgres import PASSWORD, sql
from support.session import live, turn
from support.user import SAYSO
from support.written import POLICY, ROUTE, Written, handoff

pytestmark = pytest.mark.real


def archived(team):
    query = (
        "SELECT s.session, seq, hash FROM sayso.events e JOIN sayso.sessions s ON s.id = e.session"
    )
    return sorted(sql(team["auditor"], query))


def local(*paths):
    return sorted((path.stem, row.seq, row.hash) for path in paths for row in read_rows(path))


def edit(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def wait_for(team, query, count):
    """Each round trip is pause enough."""
    while sql(team["admin"], query)[0][0] < count:
        pass


def test_eight_pushes_survive_a_kill_and_a_restart(user, server, team, tmp_path):
    # The last two share a data folder, and so race for the same sessions.
    homes = [tmp_path / f"machine{min(number, 6)}" for number in range(8)]
    logs = [
        write_log(home / "sessions", f"{home.name}-{size}", size)
        for home in set(homes)
        for size in (10, 300, 25_000 if home.name in ("machine0", "machine6") else 2_000)
    ]

    def start(home):
        command = [SAYSO, "archive", "push", "--to", team["alice"]]
        return subprocess.Popen(command, env=user.env | {"SAYSO_HOME": str(home)})

    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    with ExitStack() as stack:
        # The lock holds every push inside its transaction, until the restart breaks them all.
        holder = stack.enter_context(closing(psycopg.connect(team["admin"])))
        holder.execute("LOCK sayso.turns")
        pushes = [stack.enter_context(start(home)) for home in homes]
        stack.callback(lambda: [push.kill() for push in pushes])
        wait_for(team, waiting, 8)
        pushes[0].kill()
        server.control("restart")
        pushes[0] = stack.enter_context(start(homes[0]))
        assert [push.wait() for push in pushes] == [0] * 8

    assert archived(team) == local(*logs)
    verified = user.json("replay", "verify", "--from", team["auditor"])
    assert [each["ok"] for each in verified] == [True] * len(logs)
    assert (
        user.run("replay", "verify", "--against", team["alice"], SAYSO_HOME=homes[6]).returncode
        == 0
    )


async def test_a_default_push_sends_no_content(user, model, server, team, push):
    (user.project / "MARKER-name.py").write_text("MARKER-in-a-file\n")
    user.configure(agents={"local": model.agent()})
    model.script = [
        call("read_file", path="MARKER-name.py"),
        call("shell", command="echo MARKER-from-a-tool > out; cat out"),
        call("escalate", reason="MARKER-reason"),
    ]
    async with live(user) as session:
        await turn(session, "MARKER-prompt", check="echo MARKER-check", answer=True)
        assert push()[0] == 0  # While the session is live.

    def dump():
        return server.run("pg_dump", team["admin"])

    assert "tool_finished" in dump()
    assert "MARKER" not in dump()
    assert str(user.project) not in dump()
    push("--content")
    assert all(f"MARKER-{each}" in dump() for each in ("prompt", "in-a-file", "from-a-tool"))


async def test_private_things_stay_even_with_content(user, model, server, team, push):
    (user.project / ".env").write_text("PASSWORD=hunter2-xyzzy\n")
    user.configure(agents={"local": model.agent()})
    async with live(user) as session:
        for prompt in ("plain words", "it is hunter2-xyzzy", "use ghp_" + "a1" * 18):
            await turn(session, prompt)
    model.script = [call("read_file", path=".env"), "It is hunter two, reworded."]
    async with live(user) as session:
        await turn(session)
    async with live(user, local_only=True) as kept:
        await turn(kept)
    code, out, _ = push("--content")
    assert (code, f"{kept.id}: held back. It is local-only." in out) == (0, True)
    dump = server.run("pg_dump", team["admin"])
    assert "plain words" in dump
    assert [text for text in ("hunter", "ghp_", kept.id) if text in dump] == []


def test_the_output_of_a_persons_command_on_a_private_file_stays(user, server, team, push):
    Written(workspace=str(user.project)).add(
        0,
        ev.CommandFinished("1", 0, "plain words"),
        ev.CommandFinished("2", 0, "aHVudGVyMg==", is_private=True),
    )
    assert json.loads(push("--content", "--json")[1])["withheld"] == 1
    dump = server.run("pg_dump", team["admin"])
    assert ("plain words" in dump, "aHVudGVyMg" in dump) == (True, False)


def test_a_key_that_the_config_names_stays(user, model, server, team, push, monkeypatch):
    monkeypatch.setenv("MY_KEY", "of-no-known-shape")
    user.configure(agents={"local": model.agent(api_key_env="MY_KEY")})
    replies = (ev.Replied("local", text) for text in ("plain words", "it is of-no-known-shape"))
    Written(workspace=str(user.project)).add(1, ROUTE, *replies)
    push("--content")
    dump = server.run("pg_dump", team["admin"])
    assert ("plain words" in dump, "of-no-known-shape" in dump) == (True, False)


def test_a_local_only_config_holds_back_a_forgotten_session_too(user, team, push):
    Written(workspace=str(user.project))
    assert user.run("forget", "last").returncode == 0
    user.configure(local_only=True)
    assert (list(json.loads(push("--json")[1])["held_back"]), archived(team)) == (["aaaa"], [])


def test_a_push_sends_only_what_is_new_and_is_in_the_ledger(team, push, replay):
    log = Written().add(1, ROUTE)
    assert "Pushed 2 events of 1 session, with no content" in push()[1]
    assert "nothing new" in push()[1]
    log.add(1, ev.TurnFinished("done"))
    assert json.loads(push("--json")[1])["events"] == 1
    assert archived(team) == local(log.path)
    rows = json.loads(replay("ledger", "aaaa", "--json")[1])
    assert [(row["via"], row["authority"]) for row in rows] == [("push", "command")] * 2
    assert sql(team["auditor"], "SELECT first_seq, last_seq FROM sayso.pushes") == [(1, 2), (3, 3)]


def test_nothing_is_pushed_if_the_push_cannot_be_recorded(team, push):
    Written()
    find_home().pushes.touch()
    code, _, err = push()
    assert (code, "Cannot write the log" in err, archived(team)) == (1, True, [])


@pytest.fixture
def tampered(team, push):
    """Four logs that were pushed, and then cut, rewritten, edited and deleted."""
    folder = find_home().sessions
    logs = [write_log(folder, name, 50) for name in ("cut", "rewritten", "edited", "deleted")]
    push()
    before = local(*logs)
    edit(logs[0], "DELETE FROM content WHERE seq > 30; DELETE FROM events WHERE seq > 30")
    logs[1].unlink()
    write_log(folder, "rewritten", 90, day=1)
    edit(logs[2], "UPDATE events SET turn = 9 WHERE seq = 5")
    logs[3].unlink()
    return before


def test_a_chain_that_differs_is_refused_and_the_others_go_on(team, push, tampered):
    good = write_log(find_home().sessions, "good", 50)
    unreadable = Written("unreadable").add(1, ROUTE, at="one fine day")
    code, out, _ = push("--json")
    refused = json.loads(out)["refused"]
    assert (code, set(refused)) == (1, {"cut", "rewritten", "edited", unreadable.path.stem})
    assert archived(team) == sorted(tampered + local(good))


@pytest.mark.parametrize("login", ["alice", "auditor"])
def test_verifying_against_the_archive_exposes_what_a_chain_cannot(team, replay, tampered, login):
    write_log(find_home().sessions, "unpushed", 5)
    alone = {each["session"] for each in json.loads(replay("verify", "--json")[1]) if each["ok"]}
    assert alone == {"cut", "rewritten", "unpushed"}
    code, out, _ = replay("verify", "--against", team[login], "--json")
    found = {each["session"]: each["problem"] for each in json.loads(out)}
    assert (code, found.pop("unpushed")) == (1, None)
    assert "Event 5" in found.pop("edited")
    assert {name for name, problem in found.items() if f"was {name}" in problem} == {
        "cut",
        "rewritten",
        "deleted",
    }


def test_another_machines_sessions_are_not_taken_for_deleted(user, team, push, replay, monkeypatch):
    Written()
    push()
    monkeypatch.setenv("SAYSO_HOME", str(user.home))
    assert replay("verify", "--against", team["auditor"]) == (0, "There are no logs.\n", "")
    assert "Not checked: 1 session" in replay("verify", "--against", team["alice"])[2]


def test_a_workspaces_limits_hold_as_they_are_now(user, team, push, tmp_path):
    texts = {"gone": None, "closed": "local_only = true", "broken": "local_only = [", "open": ""}
    for name, text in texts.items():
        if text is not None:
            (tmp_path / name).mkdir()
            (tmp_path / name / ".sayso.toml").write_text(text)
        started = ev.SessionStarted(name, "1", POLICY, str(tmp_path / name))
        create_log(find_home().sessions / f"{name}.db", started)
    bare, full = (json.loads(push("--json", *more)[1]) for more in ([], ["--content"]))
    assert (list(bare["held_back"]), list(bare["refused"])) == (["closed"], ["broken"])
    assert (sorted(bare["sessions"]), full["sessions"]) == (["gone", "open"], ["open"])


def test_what_a_live_session_adds_during_a_push_waits_for_the_next(team, push, monkeypatch):
    log = Written()
    real = batches.load_config
    monkeypatch.setattr(batches, "load_config", lambda *given: log.add(1, ROUTE) and real(*given))
    push()
    assert len(archived(team)) == 1


def test_absurd_figures_cannot_spoil_the_teams_view(team, push, replay):
    huge = ev.EgressContinued("Cloud", 2**62)
    Written("late").add(1, ROUTE, at="infinity")
    Written("huge").add(1, ROUTE, *handoff(huge))
    Written("twice").add(1, ROUTE, *handoff(handoff(destination="hidden")[1]))
    Written("odd").add(1, ROUTE, *handoff(ev.UsageReported("Cloud", 2**63 + 5, -1, 1e300)))
    assert set(json.loads(push("--json")[1])["refused"]) == {"late", "huge", "twice"}
    [row] = json.loads(replay("ledger", "--json", "--from", team["auditor"])[1])
    assert (row["input_tokens"], row["output_tokens"], row["cost_usd"]) == (None, None, None)


def test_a_writer_can_only_append_its_own_and_an_auditor_only_read(user, team, push):
    log = Written().add(1, ROUTE)
    push()
    head = archived(team)[-1][2]

    def event(seq, previous=head):
        row = encode(ev.StartedOver(), seq=seq, at="2026-01-01", turn=0, previous=previous)
        return f"INSERT INTO sayso.events VALUES (1, {str(row[:5])[1:-1]}, NULL, '{row.hash}')"

    changes = [
        "UPDATE sayso.events SET turn = 1",
        "DELETE FROM sayso.events",
        "TRUNCATE sayso.events",
        "UPDATE sayso.sessions SET head_seq = 0",
        "DELETE FROM sayso.attempts",
        "ALTER TABLE sayso.events DISABLE TRIGGER added",
        "SELECT sayso.derive('{1}')",
        "INSERT INTO sayso.content VALUES (1, 1, 'salt', 'forged')",
        event(0),
        event(4),
        event(3, previous="another chain"),
    ]
    forbidden = {
        "alice": [*changes, "SELECT FROM sayso.events", "SELECT FROM sayso.ledger"],
        "bob": [event(3)],
        "auditor": [*changes, event(3), "SELECT sayso.claim('{x}', '', '', '')"],
    }
    for login, statements in forbidden.items():
        for statement in statements:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                sql(team[login], statement)
    assert sql(team["bob"], "SELECT FROM sayso.sessions") == []
    assert "Another login" in push(by="bob")[1]
    assert archived(team) == local(log.path)
    sql(team["alice"], event(3))


def test_set_up_can_be_repeated_and_a_missing_or_later_schema_is_named(user, server):
    dsn = server.dsn(server.new_database())
    assert "sayso archive init" in user.run("archive", "push", "--to", dsn).stderr
    assert "Made the archive" in user.run("archive", "init", "--to", dsn).stdout
    assert "already" in user.run("archive", "init", "--to", dsn).stdout
    sql(dsn, "INSERT INTO sayso.version VALUES (99)")
    assert "Upgrade sayso" in user.run("replay", "list", "--from", dsn).stderr


def test_a_password_never_shows(user, server, team, push, replay):
    Written()
    good = team["alice"]
    said = [*push(), *replay("ledger"), *replay("list", "--from", good), *replay("list", good)]
    for wrong in (
        good.replace("alice", "nobody"),
        good.replace(PASSWORD, f"x@{PASSWORD}"),
        good.replace(PASSWORD, f"{PASSWORD}/x"),
        good.replace(PASSWORD, f"{PASSWORD}%"),
        f"postgresql://127.0.0.1:{PASSWORD}/team",
        good.replace("postgresql://", "postgresq://"),
        f"host=127.0.0.1 port={server.port} password=x {PASSWORD}",
    ):
        code, out, err = replay("list", "--from", wrong)
        assert (code, err.count("\n")) == (1, 1)
        said += [out, err]
    on_disk = b"".join(path.read_bytes() for path in user.data.rglob("*") if path.is_file())
    assert PASSWORD not in f"{said}{on_disk}"
