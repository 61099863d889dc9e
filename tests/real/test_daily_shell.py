"""A day's commands in the real sandbox, by way of a real session."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.session.runtime import open_session
from support.http import FakeServer, Response
from support.model import call
from support.rigs.codex import write
from support.session import live, next_update, of, seated, send, stored, turn

pytestmark = pytest.mark.real


@pytest.fixture(autouse=True)
def _sandbox(user, model):
    for name in ("bwrap", "curl", "cp", "mkdir", "ln", "mv"):
        user.install(name)
    user.configure(agents={"local": model.agent()})


@pytest.fixture
def git(user):
    def git(*args):
        return subprocess.run(["git", *args], capture_output=True, text=True, check=True).stdout

    write(user.project / "a.txt", "one\n")
    git("init", "-qb", "main")
    git("config", "user.name", "A")
    git("config", "user.email", "a@example.com")
    git("add", ".")
    git("commit", "-qm", "First")
    return git


def shell(command, **more):
    return call("shell", command=command, **more)


async def work(session, model, *calls, **options):
    model.script = [*(shell(c) if isinstance(c, str) else c for c in calls), "Done."]
    seen = await turn(session, **options)
    seen.outputs = [end.output for end in of(seen.events, ev.ToolFinished)]
    return seen


async def test_add_commit_switch_and_stash_take_one_question(user, model, git):
    steps = ("git switch -c topic", "echo two > a.txt", "git add a.txt", "git commit -m Second")
    async with live(user) as session:
        seen = await work(session, model, *steps, "echo 3 > a.txt", "git stash", answer=True)
        later = await work(session, model, "git stash pop", answer=False)
    assert (len(seen.questions), len(later.questions)) == (1, 1), seen.outputs
    assert git("log", "--format=%s %D", "-1") == "Second HEAD -> topic\n", seen.outputs
    assert (user.project / "a.txt").read_text() == "two\n"


async def test_waiting_for_a_quiet_job_is_not_being_stuck(user, model):
    waits = ["true", call("job", id=1)] * 4
    async with live(user) as session:
        seen = await work(session, model, shell("sleep 600", background=True), *waits)
    assert (seen.end.outcome, seen.outputs[-1]) == ("done", "[Job 1 is still running.]")


async def test_a_hook_runs_confined_and_cannot_plant_another(user, model, git):
    attempts = (
        "echo x >> .git/config; echo x > .git/hooks/post-merge; echo /tmp > .git/commondir;"
        f"mv .git/hooks .git/old; mv .git old; touch {user.home}/out; touch hook-ran"
    )
    write(hook := user.project / ".git/hooks/post-commit", f"#!/bin/sh\n{attempts}\n")
    hook.chmod(0o755)
    config = (user.project / ".git/config").read_text()
    async with live(user) as session:
        await work(session, model, "git commit --allow-empty -m Second", answer=True)
    assert ((user.project / "hook-ran").exists(), (user.home / "out").exists()) == (True, False)
    assert (user.project / ".git/config").read_text() == config
    assert not any((user.project / ".git" / n).exists() for n in ("hooks/post-merge", "commondir"))
    assert git("log", "--format=%s") == "Second\nFirst\n"


async def test_a_tracked_private_folder_is_not_committed_as_deleted(user, model, git):
    write(user.project / ".aws/config", "x")
    git("add", ".")
    git("commit", "-qm", "Second")
    async with live(user) as session:
        await work(session, model, "git add -A; git commit -am Third", answer=True)
    assert ".aws/config" in git("ls-files")


async def test_an_attempt_that_committed_is_not_rolled_back(user, model, git):
    calls = ("echo two > a.txt", "git commit -am Second", call("escalate", reason="hard"))
    async with live(user) as session:
        seen = await work(session, model, *calls, answer=True)
    assert (len(of(seen.events, ev.EditsKept)), git("status", "--short")) == (1, "")


async def test_with_no_layer_the_caches_move_to_a_tmp_that_lasts_for_the_session(user, model):
    user.configure(agents={"local": model.agent()}, sandbox={"watch": False})
    (user.home / ".cache/uv").mkdir(parents=True)
    names = "$UV_CACHE_DIR $PIP_CACHE_DIR $npm_config_cache $CARGO_HOME $GOCACHE $GOMODCACHE /tmp"
    async with live(user) as session:
        await work(session, model, f"for d in {names}; do mkdir -p $d; echo -n x > $d/a.bak; done")
        seen = await work(session, model, f"for d in {names}; do cat $d/a.bak; done")
    assert seen.outputs == ["x" * 7]
    assert [*user.home.rglob("a.bak"), *user.data.rglob("a.bak")] == []


async def test_a_check_can_install_with_npm_though_the_home_is_read_only(
    user, model, program, monkeypatch
):
    write(user.project / "package.json", "{}")
    write(user.project / "lib/package.json", '{"name": "lib", "version": "1.0.0"}')
    monkeypatch.setenv("PATH", f"{user.bin}:{program('node/bin')}")
    check = "npm pack ./lib && npm install --offline --no-audit ./lib-1.0.0.tgz"
    with TemporaryDirectory(dir=program("node").parent) as home:  # Not under the writable /tmp.
        monkeypatch.setenv("HOME", home)
        async with live(user) as session:
            seen = await work(session, model, check=check)
        assert list(Path(home).iterdir()) == []
    assert of(seen.events, ev.CheckFinished)[-1].passed
    assert (user.project / "node_modules/lib/package.json").exists()


async def test_a_failure_that_the_sandbox_caused_says_so(user, model):
    async with live(user) as session:
        seen = await work(session, model, "curl -sS http://pypi.invalid")
        checked = await work(session, model, check="curl -sS http://pypi.invalid")
    assert "as it has no network. Ask for one" in seen.outputs[0]
    assert "check_network = true" in checked.end.message


@pytest.mark.parametrize("how", [{"command": " &"}, {"command": "", "background": True}])
async def test_a_server_lasts_and_can_be_reached_read_and_stopped(user, model, how):
    write(user.project / "index.html", "a zebra")
    start = shell(
        f"{sys.executable} -um http.server 3000{how['command']}", background="background" in how
    )
    fetch = "curl -sS --retry 9 --retry-connrefused --retry-delay 1 http://localhost:3000"
    async with live(user) as session:
        assert "job 1" in (await work(session, model, start)).outputs[0]
        calls = (
            fetch,
            shell(fetch, network=True),
            call("job", id=1, stop=True),
            "curl -s localhost:3000",
        )
        first, second, log, gone = (await work(session, model, *calls)).outputs
    assert (first[-7:], second, "GET /" in log, gone) == (
        "a zebra",
        "a zebra",
        True,
        "[Exit code 7.]",
    )
    assert of(stored(), ev.JobEnded) == [ev.JobEnded(1, True)]


async def test_a_job_ends_with_the_session_and_cannot_use_another_commands_way_out(user, model):
    with FakeServer() as far:
        far.respond = lambda _: Response(200, "hi")
        pry = f"while :; do curl -sx http://127.0.0.1:24187 {far.origin}/pried; sleep 0.1; done &"
        fetch = shell(f"sleep 1; curl -s {far.origin}/own # http://example.invalid", network=True)
        async with live(user) as session:
            await work(session, model, pry, fetch, answer=True)
    assert [request.path for request in far.requests] == ["/own"]
    assert of(stored(), ev.JobEnded) == [ev.JobEnded(1, True)]


async def test_always_for_a_host_covers_later_calls_until_a_private_read(user, model):
    write(user.project / ".env", "PASSWORD=tr0ub4dor-and-3\n")
    with FakeServer() as far:
        far.respond = lambda _: Response(200, "hi")
        fetches = [shell(f"curl -s {far.origin}/{n}", network=True) for n in range(3)]
        async with live(user) as session:
            calls = (*fetches[:2], call("read_file", path=".env"), fetches[2])
            await work(session, model, *calls, answer=["always", False])
    assert [request.path for request in far.requests] == ["/0", "/1"]
    assert (len(user.json("replay", "ledger")), user.run("replay", "verify").returncode) == (2, 0)


async def test_output_is_shown_live_and_kept_on_a_cancel(user, model):
    model.script = [shell("echo begun; sleep 60")]
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(ev.Prompt("go"))
        assert (await next_update(updates, ev.ToolOutput)).text == "begun\n"
        await link.send(ev.Cancel())
        assert (await next_update(updates, ev.ToolFinished)).output.startswith("begun\n")


async def test_in_a_plan_a_command_can_only_look(user, model, git):
    async with live(user) as session:
        await send(session, ev.SetMode("plan"))
        seen = await work(session, model, "cat a.txt", "rm a.txt; git commit --allow-empty -m x")
    assert (seen.outputs[0], seen.questions) == ("one\n", [])
    assert (git("status", "--short"), git("log", "--format=%s")) == ("", "First\n")


async def test_a_job_ends_once_its_sandbox_is_out_of_date(user, model):
    async with live(user) as session:
        await work(session, model, "sleep 100 &")
        write(user.project / ".claude/settings.json", "{}")
        seen = await work(session, model, "true")
    assert "Job 1 was stopped" in of(seen.events, ev.Warned)[0].text


async def test_below_the_top_of_a_repository_git_switches_branches(user, model, git):
    git("branch", "other")
    (user.project / "pkg").mkdir()
    async with open_session(find_home(), user.project / "pkg") as session:
        seen = await work(session, model, "git switch -c new", "git switch other", answer=True)
    assert (len(seen.questions), git("branch", "--show-current")) == (1, "other\n")


async def test_undo_leaves_a_switch_of_branch_alone(user, model, git):
    git("branch", "old")
    write(user.project / "a.txt", "two\n")
    git("commit", "-qam", "Second")
    async with live(user) as session:
        await work(session, model, "git switch old", answer=True)
        assert not (await send(session, ev.Undo())).ok
    assert (git("status", "--short"), (user.project / "a.txt").read_text()) == ("", "one\n")


async def test_a_job_that_sees_private_files_ends_before_a_cloud_agent_works(user, model, cloud):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
    user.configure(agents=agents, escalation_agent="big")
    write(user.project / ".env", "A=1")
    async with live(user) as session:
        await work(session, model, "sleep 100 &")
        seen = await turn(session, order="escalation", answer=True)
    assert of(seen.events, ev.JobEnded) == [ev.JobEnded(1, stopped=True)]
