"""What a cloud agent of sayso's own loop gets, judged by what its server receives."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sayso import events as ev
from sayso.core.consent.egress import why_ignored
from sayso.core.words.wording import question_facts
from support.http import FakeServer
from support.model import call
from support.session import live, script, turn

pytestmark = pytest.mark.real

SECRET = "orchid-91-harbour"
IGNORED = "conf/local.toml"
READ = call("read_file", path=IGNORED)


def shell(command):
    return call("shell", command=command)


def got(server, text=SECRET):
    return text in json.dumps(server.chats)


@pytest.fixture(autouse=True)
def configure(user, model, cloud):
    def configure(**settings):
        agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
        user.configure(**{"agents": agents, "escalation_agent": "big"} | settings)

    configure()
    Path("conf").mkdir()
    Path(IGNORED).write_text(f"word = '{SECRET}'\n")
    Path(".gitignore").write_text("local.toml\nout/\n")
    Path("a.py").write_text("a = 1\n")
    time.sleep(0.01)  # The disk's clock is coarse, and the files are to be older than the session.
    return configure


async def escalate(user, text="Work.", **options):
    async with live(user) as session:
        return await turn(session, text, order="escalation", **options)


@pytest.mark.parametrize("answer", [True, False])
async def test_an_ignored_file_is_one_question_that_names_it(user, cloud, answer):
    cloud.script = [call("search", pattern="word", path="conf"), READ, *[READ] * answer]
    [question] = (await escalate(user, answer=answer)).questions
    assert (question.request.opens, got(cloud)) == ((str(user.project / IGNORED),), answer)
    editor = ev.SurfaceInfo("acp", may_approve_egress=True, needs_person=True)
    assert why_ignored(editor, question.request, 0) == "too_fast"


async def test_a_yes_ends_with_the_grants(user, cloud):
    cloud.script = [READ, "Done.", READ, "Done."]
    async with live(user) as session:
        await turn(session, order="escalation", answer=True)
        with session.attach(ev.SurfaceInfo("tui")) as link:
            await link.send(ev.Revoke())
        seen = await turn(session, order="escalation", answer=[True, False])
    assert [each.request.kind for each in seen.questions] == ["egress", "read"]


async def test_a_mention_and_readable_need_no_question(user, cloud, configure):
    await escalate(user, f"See @{IGNORED}")
    assert got(cloud)
    cloud.requests.clear()
    configure(sandbox={"readable": ["conf"]})
    cloud.script = [READ]
    assert ((await escalate(user)).questions, got(cloud)) == ([], True)


@pytest.mark.parametrize(
    "step",
    [
        call("edit_file", path=".gitignore", old="local.toml", new="other"),
        call("write_file", path="conf/.gitignore", content="!local.toml\n"),
        shell("rm .gitignore"),
        shell("touch conf/pyvenv.cfg"),
    ],
)
async def test_no_edit_widens_it_even_after_a_yes(user, cloud, step):
    user.install("bwrap")
    cloud.script = [step, shell("cat conf/*"), call("search", pattern="word"), READ]
    seen = await escalate(user, answer=[True, False])
    assert ([each.request.kind for each in seen.questions], got(cloud)) == (
        ["write", "read"],
        False,
    )


async def test_nor_does_a_marker_of_dependencies(user, cloud):
    user.install("bwrap")
    Path("out").mkdir()
    Path("out/dump").write_text(SECRET)
    cloud.script = [call("write_file", path="out/pyvenv.cfg", content="a\n"), shell("cat out/*")]
    await escalate(user, answer=True)
    assert (Path("out/pyvenv.cfg").exists(), got(cloud)) == (True, False)


async def test_what_it_builds_stays_and_replaces_nothing(user, cloud):
    for name in ("bwrap", "mkdir"):
        user.install(name)
    Path("out").mkdir()
    Path("out/app").write_text(SECRET)
    cloud.script = [
        shell("mkdir out; echo built-$((6 * 7)) > out/app; echo b = 2 >> a.py"),
        call("write_file", path="out/notes", content="mine\n"),
        shell("cat out/app out/notes"),
    ]
    assert (await escalate(user)).questions == []
    assert (got(cloud, r"built-42\nmine"), got(cloud)) == (True, False)
    assert (Path("out/app").read_text(), Path("a.py").read_text()) == (SECRET, "a = 1\nb = 2\n")
    user.run("undo")
    assert Path("a.py").read_text() == "a = 1\n"


@pytest.mark.parametrize("step", [READ, shell(f"cat {IGNORED}; env")])
async def test_a_handoff_has_nothing_from_outside_it(user, model, cloud, step, monkeypatch):
    monkeypatch.setenv("DEPLOY_TO", "bastion.acme.internal")
    model.script = [step, call("escalate", reason=f"{SECRET} is refused.")]
    async with live(user) as session:
        await turn(session, check=f"cat {IGNORED} a.py; env; false", answer=True)
    assert (got(model), got(cloud, "a = 1")) == (True, True)
    assert (got(cloud), got(cloud, "bastion")) == (False, False)


async def test_the_first_figure_is_what_it_can_read(user, cloud, configure):
    configure(agents={"big": cloud.agent(egress="cloud", consent="ask")}, primary="big")
    [question] = (await escalate(user, answer=False)).questions
    figures = (fact for fact in question_facts(question.request) if fact[1].endswith(" B"))
    assert next(figures) == ("Can read", "2 files, 22 B")


@pytest.mark.parametrize("said", [{"egress": "cloud"}, {}])
async def test_a_cloud_command_with_no_hosts_is_confined(user, configure, monkeypatch, said):
    user.install("bwrap")
    monkeypatch.setenv("STRIPE", SECRET)
    (user.home / ".aws").mkdir()
    (user.home / ".aws/credentials").write_text(SECRET)
    agent = script(f"cat ~/.aws/* {IGNORED} a.py > seen; env >> seen")
    del agent["egress"]
    configure(agents={"big": agent | said}, primary="big")
    await escalate(user, answer=True)
    assert ("a = 1" in (seen := Path("seen").read_text()), SECRET in seen) == (True, False)


@pytest.mark.parametrize("local_only", [True, False])
async def test_with_no_sandbox_local_only_leaves_no_socket(user, model, configure, local_only):
    configure(local_only=local_only)
    with FakeServer() as other:
        code = f"import urllib.request as r; r.urlopen('{other.origin}')"
        model.script = [shell(f'touch ran; {sys.executable} -Sc "{code}"')]
        async with live(user) as session:
            await turn(session, answer=True)
    assert (Path("ran").exists(), bool(other.requests)) == (True, not local_only)


async def test_a_tracked_file_is_in_it_until_git_lets_go_of_it(user, cloud):
    subprocess.run(f"git init -q; git add -f {IGNORED}", shell=True, check=True)
    cloud.script = [READ, "Done.", READ, "Done."]
    async with live(user) as session:
        assert (await turn(session, order="escalation")).questions == []
        subprocess.run(f"git rm -q --cached {IGNORED}", shell=True, check=True)
        assert (await turn(session, order="escalation", answer=False)).questions


async def test_a_local_agents_job_is_closed_to_it(user, model, cloud):
    user.install("bwrap")
    model.script = [call("shell", command=f"sleep 0.5; cat {IGNORED}; sleep 60", background=True)]
    cloud.script = [shell("sleep 1"), call("job", id=1)]
    async with live(user) as session:
        await turn(session)
        await turn(session, order="escalation")
    assert (got(cloud, "Start your own"), got(cloud)) == (True, False)


async def test_git_shows_it_its_own_changes_and_it_hears_of_a_conflict(user, cloud):
    user.install("bwrap")
    edit = call("edit_file", path="a.py", old="1", new="2")
    cloud.script = [shell("ls"), edit, shell(f"git diff; echo x > {IGNORED}")]
    await escalate(user)
    assert got(cloud, r"-a = 1\n+a = 2")
    assert got(cloud, f"did not reach the user's folder: {IGNORED}")


async def test_private_binds_packages_installed_higher_up(user, cloud, configure):
    user.install("bwrap")
    subprocess.run(["git", "init", "-q"], check=True)
    for name in ("@acme/ui", "left"):
        Path("node_modules", name).mkdir(parents=True)
        Path("node_modules", name, "index.js").write_text(f"{name}-code")
    user.project /= "conf"
    configure(privacy={"private": ["node_modules/@acme/"]})
    cloud.script = [shell("grep -rh code ../node_modules")]
    await escalate(user)
    assert (got(cloud, "left-code"), got(cloud, "ui-code")) == (True, False)


async def test_a_commit_from_a_part_of_the_repository_holds_only_the_edit(user, cloud):
    user.install("bwrap")
    (user.home / ".config/git").mkdir(parents=True)
    (user.home / ".config/git/ignore").write_text("*.mine\n")
    (user.home / ".gitconfig").write_text("[user]\nname = a\nemail = a@a.example\n")
    subprocess.run(
        "git init -q; git add .; git commit -qm a; touch conf/x.mine", shell=True, check=True
    )
    user.project /= "conf"
    cloud.script = [shell("echo b > b.py"), shell("git add -A && git commit -qm b")]
    assert len((await escalate(user, answer=True)).questions) == 1
    changed = subprocess.check_output(["git", "diff", "--name-status", "HEAD~"], text=True)
    assert changed == "A\tconf/b.py\n"
