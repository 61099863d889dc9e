"""The doctor rehearses a project's check in the sandbox."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from sayso.config import find_home
from sayso.sandbox.discovery import Sandbox
from sayso.tools.doctor.setup import examine
from support.http import FakeServer

real = pytest.mark.real
WRITES = "echo new > kept.txt && rm gone.txt && touch made.txt && grep new kept.txt"


@pytest.fixture
def doctor(user, model):
    async def doctor(check=None, *, sandbox_is_there=True, folder=user.project, **settings):
        for name in ("bwrap", "curl") if sandbox_is_there else ():
            if not (user.bin / name).exists():
                user.install(name)
        user.configure(agents={"local": model.agent()}, **settings)
        report = await examine(find_home(), folder, check)
        return [finding for finding in report.findings if finding.topic == "check"]

    for name in ("kept.txt", "gone.txt"):
        Path(name).write_text("old")
    return doctor


@pytest.fixture
def outside():
    with TemporaryDirectory(dir=sys.prefix) as folder:
        yield Path(folder).resolve()


async def test_with_no_sandbox_no_check_runs(doctor, user):
    before = user.files()
    [found] = await doctor(WRITES, sandbox_is_there=False)
    assert ("was not run" in found.summary, user.files()) == (True, before)


async def test_the_home_folder_is_no_project(doctor, user):
    rules = [{"task": "fix", "check": "true"}]
    assert await doctor(sandbox_is_there=False, folder=user.home, rules=rules) == []


@real
async def test_a_check_that_writes_passes_and_changes_nothing(doctor, user, outside):
    before = user.files()
    [found] = await doctor(f"{WRITES} && touch {outside}/a", sandbox={"writable": [outside]})
    assert found.summary == "it passes in the sandbox"
    assert (user.files(), [*outside.iterdir()], [*user.data.rglob("*.db")]) == (before, [], [])


@real
async def test_with_no_overlay_the_files_are_read_only(doctor, user, monkeypatch):
    async def never(*_):
        return False

    monkeypatch.setattr(Sandbox, "can_overlay", never)
    before = user.files()
    [found] = await doctor(WRITES)
    assert ("the doctor cannot let it" in found.summary, user.files()) == (True, before)


@real
async def test_a_closed_port_is_named_with_its_setting(doctor, user):
    with FakeServer() as server:
        check = f"curl -sS {server.origin}"
        [found] = await doctor(check)
        assert (found.status, server.requests) == ("warning", [])
        assert found.fix == f"Set ports = [{server.port}] under [sandbox] in your config."
        [found] = await doctor(check, projects={str(user.project): {"ports": [server.port]}})
        assert (found.summary, len(server.requests)) == ("it passes in the sandbox", 1)


@real
async def test_a_closed_folder_is_named_with_its_setting(doctor, user, outside):
    [found] = await doctor(check := f"touch {outside}/a")
    assert found.fix == f"Add {outside} to writable under [sandbox]."
    [found] = await doctor(check, projects={str(user.project): {"writable": [outside]}})
    assert (found.summary, [*outside.iterdir()]) == ("it passes in the sandbox", [])


@real
async def test_your_checks_come_before_the_repositorys(doctor):
    Path(".sayso.toml").write_text('check = "echo AssertionError; exit 3"')
    [found] = await doctor()
    assert "fails by itself, with exit code 3" in found.summary
    assert found.details == ("The repository suggests it.", "| AssertionError")
    rules = [{"task": "a", "check": "no-such-runner"}, {"task": "b", "check": "sleep 30"}]
    found = await doctor(rules=rules, check_timeout_s=1)
    assert [each.summary for each in found] == ["it cannot be run", "it was stopped before its end"]


@real
async def test_a_private_file_is_named_and_not_quoted(doctor):
    Path(".env").write_text("PASSWORD=orchid-91-harbour\n")
    [found] = await doctor("cat .env; exit 1")
    assert ("It reads .env" in str(found), "orchid" in str(found)) == (True, False)


@real
def test_the_command_takes_a_check(user):
    user.install("bwrap")
    assert "check true: it passes in the sandbox" in user.run("doctor", "--check", "true").stdout
    assert "--check needs a command" in user.run("doctor", "--check", " ").stderr
