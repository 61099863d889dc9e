import pytest

from sayso.config import find_home
from sayso.session.stored import directory
from sayso.store import index
from support.busy import write_log
from support.session import live, on_disk, script, turn
from support.written import runner

pytestmark = pytest.mark.real

TEXT = b"Fix the failing test"


@pytest.fixture(autouse=True)
def _old_log(user):
    write_log(find_home().sessions, "old", 100, day=-1000)


async def test_gc_erases_the_old_from_the_index_too_and_keeps_the_ledger(user, capsys, monkeypatch):
    user.configure(agents={"local": script("true")})
    async with live(user) as session:
        await turn(session, "a recent prompt")
    monkeypatch.setattr(index, "_SETTLED_NS", 0)
    assert TEXT.decode() in runner(capsys, monkeypatch)("list")[1]
    ledger = [row["bytes"] for row in user.json("replay", "ledger")]

    unasked = user.run("gc", "--older-than", "90d")
    assert (unasked.returncode, "--yes" in unasked.stderr, TEXT in on_disk(user)) == (1, True, True)
    assert "1 session" in user.run("gc", "--older-than", "90D", "--yes").stdout
    assert (TEXT in on_disk(user), b"a recent prompt" in on_disk(user)) == (False, True)
    assert [row["bytes"] for row in user.json("replay", "ledger")] == ledger
    assert (bool(ledger), user.run("replay", "verify").returncode) == (True, 0)


def test_the_setting_runs_it_when_a_session_opens(user):
    user.configure(forget_after="90d", agents={"local": script("sleep 1")})
    assert (user.run("run", "hi").returncode, TEXT in on_disk(user)) == (0, False)


@pytest.mark.parametrize(("age", "why"), [("3M", "months or minutes"), ("90", "such as 90d")])
def test_an_age_that_is_in_doubt_erases_nothing(user, age, why):
    done = user.run("gc", "--older-than", age, "--yes")
    assert (done.returncode, why in done.stderr, TEXT in on_disk(user)) == (1, True, True)


async def test_a_session_that_is_used_after_it_was_listed_is_left_alone(user):
    user.configure(agents={"local": script("true")})
    old = directory.older_than(find_home(), "90d")
    async with live(user, resume="old") as session:
        await turn(session)
    assert [each async for each in directory.forget_each(find_home(), old, "90d")] == []
    assert (len(old), TEXT in on_disk(user)) == (1, True)
