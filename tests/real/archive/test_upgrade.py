"""An archive of each released schema, which every later version must open."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from sayso.config import find_home
from sayso.store.archive.connection import Archive
from support.busy import write_log
from support.session import script
from support.story import eventful_log

pytestmark = pytest.mark.real

RELEASE = "9916a14"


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


def test_the_first_release_can_push_to_an_upgraded_archive(user, team, replay, tmp_path):
    (package := tmp_path / "released/sayso").mkdir(parents=True)
    tree = subprocess.check_output(["git", "-C", Path(__file__).parents[3], "archive", RELEASE])
    subprocess.run(["/usr/bin/env", "-i", "tar", "x", "-C", package], input=tree, check=True)

    def released(*args):
        code = f"import sayso.cli.main as m; assert {str(package)!r} in m.__file__; m.main()"
        argv = [sys.executable, "-c", code, *args]
        env = user.env | {"PYTHONPATH": str(package.parent)}
        subprocess.run(argv, env=env, cwd=user.project, stdin=subprocess.DEVNULL, check=True)

    user.configure(agents={"local": script("true", egress="cloud")})
    released("run", "before")
    released("archive", "push", "--to", team["alice"])
    assert "Upgraded" in user.run("archive", "init", "--to", team["admin"]).stdout
    released("run", "after")
    released("archive", "push", "--content", "--to", team["alice"])
    assert len(json.loads(replay("ledger", "--json", "--from", team["auditor"])[1])) >= 2
    assert replay("verify", "--from", team["auditor"])[0] == 0
