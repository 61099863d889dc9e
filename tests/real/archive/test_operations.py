"""An archive as a team runs one: behind a pooler, over TLS, and pruned."""

import pytest

from sayso.config import find_home
from sayso.store.archive.connection import Archive
from sayso.store.archive.tables import prune
from support.busy import write_log
from support.postgres import PROGRAMS, Postgres, sql
from support.session import live, turn
from support.written import ROUTE, Written, handoff, runner

pytestmark = pytest.mark.real


async def test_all_works_twice_through_pgbouncer(user, cloud, server, team, replay):
    for number in range(12):
        write_log(find_home().sessions, f"log{number}", 50, workspace=user.project)
    with server.pooler() as port:
        alice, auditor = (
            team[n].replace(f":{server.port}/", f":{port}/") for n in ("alice", "auditor")
        )
        agents = {"local": cloud.agent(egress="cloud")}
        user.configure(agents=agents, archive={"dsn": alice, "required": True})
        for _ in range(2):
            async with live(user) as session:
                assert (await turn(session)).end.outcome == "done"
            assert user.run("archive", "push").returncode == 0
            for command in ("verify", "ledger", "list", "stats"):
                assert replay(command, "--from", auditor) == replay(
                    command, "--from", team["auditor"]
                )
                assert replay(command, "--from", auditor)[0] == 0


async def test_over_tls_only_a_verified_server_is_a_witness(user, cloud, tmp_path):
    with Postgres(PROGRAMS, tmp_path / "tls") as server:
        with Archive(dsn := server.dsn("postgres")) as archive:
            archive.initialise()
        secure = f"{dsn}?sslmode=verify-full&sslrootcert={server.use_tls()}"
        outcomes = []
        for host in ("127.0.0.1", "localhost"):
            archive = {"dsn": secure.replace("127.0.0.1", host), "required": True}
            user.configure(agents={"local": cloud.agent(egress="cloud")}, archive=archive)
            async with live(user) as session:
                outcomes.append((await turn(session, order="primary")).end.outcome)
        assert (outcomes, len(cloud.posts)) == (["refused", "done"], 1)
        assert sql(dsn, "SELECT count(*) FROM sayso.ledger") == [(1,)]


@pytest.mark.parametrize(("flags", "table"), [((), "content"), (("--whole",), "events")])
def test_no_push_undoes_pruning(user, team, push, replay, capsys, monkeypatch, flags, table):
    def holders():
        query = (
            f"SELECT session FROM sayso.sessions WHERE id IN (SELECT session FROM sayso.{table})"
        )
        return sorted(name for (name,) in sql(team["auditor"], query))

    write_log(find_home().sessions, "old", 100, day=-1000, workspace=user.project)
    Written("new", str(user.project))
    push("--content")
    archive = runner(capsys, monkeypatch, "archive")
    order = "prune", "--older-than", "1000d", *flags
    assert archive(*order, "--yes", "--to", team["alice"])[0] == 1
    assert (archive(*order, "--to", team["admin"])[0], holders()) == (1, ["new", "old"])
    assert archive(*order, "--yes", "--to", team["admin"])[0] == 0
    assert (push("--content")[0], holders()) == (0, ["new"])
    assert replay("verify", "--from", team["auditor"])[0] == 0
    assert replay("verify", "--against", team["alice"])[0] == 0


def test_a_search_says_that_it_cannot_see_into_a_pruned_session(team, push, replay):
    log = Written().add(1, ROUTE, at="2000-01-01T00:00:00.000Z")
    push()
    with Archive(team["admin"]) as archive:
        assert prune(archive, "2001-01-01Z", whole=True, really=True) == 1
    log.add(2, ROUTE, *handoff())
    push()
    code, _, said = replay("ledger", "--grep", "zebra", "--from", team["auditor"])
    assert (code, "rows whose log is gone: 1" in said) == (1, True)
