"""An archive of each released schema, which every later version must upgrade and then open."""

import json

import pytest

from sayso.config import find_home
from sayso.store.archive import connection
from support.busy import write_log
from support.story import eventful_log

pytestmark = pytest.mark.real


@pytest.fixture
def team(server):
    database = server.new_database()
    return {login: server.dsn(database, login) for login in ("admin", "alice", "auditor")}


@pytest.mark.parametrize("version", range(1, connection.SCHEMA_VERSION))
async def test_an_older_schema_names_the_upgrade_which_keeps_all_that_it_held(
    user, cloud, team, push, replay, monkeypatch, version
):
    def ledger(*source):
        rows = json.loads(replay("ledger", "--json", *source)[1])
        names = ("session", "seq", "bytes", "measured", "requests", "files", "file_count")
        return [{name: row[name] for name in names} for row in rows if row["via"] != "push"]

    write_log(find_home().sessions, "aa11", 200, workspace=user.project)
    await eventful_log(user, cloud)
    with monkeypatch.context() as release, connection.Archive(team["admin"]) as archive:
        release.setattr(connection, "SCHEMA_VERSION", version)
        archive.initialise()
        assert push("--content")[0] == 0

    there = "--from", team["auditor"]
    for code, out, said in (push(), replay("ledger", *there)):
        assert (code, out) == (1, "")
        assert f"has version {version}," in said
        assert "`sayso archive init`" in said

    assert "Upgraded" in user.run("archive", "init", "--to", team["admin"]).stdout
    assert ledger(*there) == ledger()
    assert ledger(*there)[0]["measured"]
    assert replay("verify", *there)[0] == 0
    assert replay("sent", "last", "--json", *there) == replay("sent", "last", "--json")
