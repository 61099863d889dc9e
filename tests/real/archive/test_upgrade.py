"""An archive of each released schema, which every later version must open."""

import json

import pytest

from sayso.config import find_home
from sayso.store.archive.connection import SCHEMA_VERSION, Archive
from support.busy import write_log
from support.story import eventful_log

pytestmark = pytest.mark.real


@pytest.fixture
def team(server):
    database = server.new_database()
    with Archive(server.dsn(database)) as archive:
        archive.initialise(version=1)
    return {login: server.dsn(database, login) for login in ("admin", "alice", "auditor")}


async def test_schema_1_opens_as_it_is_and_an_upgrade_brings_in_what_was_measured(
    user, cloud, team, push, replay
):
    def ledger(*source):
        rows = json.loads(replay("ledger", "--json", *source)[1])
        names = ("session", "seq", "bytes", "measured", "requests", "files", "file_count")
        return [{name: row[name] for name in names} for row in rows if row["via"] != "push"]

    write_log(find_home().sessions, "aa11", 200, workspace=user.project)
    await eventful_log(user, cloud)
    push("--content")
    there = "--from", team["auditor"]
    assert ledger(*there)[1:] == ledger()[1:]
    assert {row["measured"] for row in ledger(*there)} == {False}

    assert "Upgraded" in user.run("archive", "init", "--to", team["admin"]).stdout
    assert ledger(*there) == ledger()
    assert ledger(*there)[0]["measured"]
    assert replay("verify", *there)[0] == 0
    assert replay("sent", "last", "--json", *there) == replay("sent", "last", "--json")


async def test_a_body_whose_text_has_become_private_is_not_pushed(user, cloud, team, push, replay):
    await eventful_log(user, cloud, prompt="Use tr0ub4dor-and-3")
    (user.project / ".env").write_text("PASSWORD=tr0ub4dor-and-3\n")
    push("--content")
    sent = json.loads(replay("sent", "last", "--json", "--from", team["auditor"])[1])
    assert {each["body"] for each in sent} == {None}


@pytest.mark.parametrize("version", [2, 3])
def test_a_later_schema_opens_as_it_is_and_an_upgrade_keeps_old_clients_out(
    user, team, push, replay, version
):
    with Archive(team["admin"]) as archive:
        archive.initialise(version)
    write_log(find_home().sessions, "aa11", 200, workspace=user.project)
    push()
    before = replay("ledger", "--json", "--from", team["auditor"])
    assert json.loads(before[1])

    with Archive(team["admin"]) as archive, archive.using() as db:
        assert archive.initialise() == version
        # Every release reads this, and stops at a number that it does not know.
        assert db.execute("SELECT max(version) FROM sayso.version").fetchone() == (SCHEMA_VERSION,)
    assert replay("ledger", "--json", "--from", team["auditor"]) == before
