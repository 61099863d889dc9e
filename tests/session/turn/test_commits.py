"""The commits that a cloud engine makes in its copy are offered back, or their loss is said."""

import os
import subprocess

import pytest

from sayso import events as ev
from support.session import live, next_update, of, script, seated, send, stored, turn

pytestmark = pytest.mark.real

FIX = "echo fixed >> a; git commit -qam 'Fix a' -m 'It was broken.'"
TOKEN = "ghp_" + "x7Kq2mVb9ZtR4wLp8NcY3hJd6FsG1aEu5oTi"


def sh(command):
    env = {"PATH": os.defpath, "HOME": os.environ["HOME"]}
    return subprocess.check_output(["/bin/sh", "-ec", command], env=env, text=True)


def hook(name, source):
    sh(f"printf '#!/bin/sh\\n%s\\n' '{source}' > .git/hooks/{name}; chmod +x .git/hooks/{name}")


def warnings(events):
    return "\n".join(each.text for each in of(events, ev.Warned))


@pytest.fixture(autouse=True)
def _repository(user):
    for name in ("bwrap", "mkdir", "chmod", "ln"):
        user.install(name)
    sh("git config --global user.name Ada; git config --global user.email ada@example.com")
    sh("git init -qb main; for f in a b c; do echo $f > $f; done; git add .; git commit -qm First")


@pytest.fixture
def work(user):
    async def work(source, answer=True, **options):
        user.configure(primary="far", agents={"far": script(source, egress="cloud", hosts=[])})
        async with live(user) as session:
            return await turn(session, answer=answer, **options)

    return work


@pytest.mark.parametrize("is_sandboxed", [True, False])
async def test_each_commit_is_made_as_the_person_beside_their_own_work(user, work, is_sandboxed):
    if not is_sandboxed:
        (user.bin / "bwrap").unlink()
    sh("echo staged >> b; git add b; echo unstaged >> b; echo mine > notes")
    second = """echo 2 >> a; rm c; echo n > "it's *"; chmod +x it*; ln -s a l; git add -A"""
    seen = await work(f"{FIX}; {second}; git commit -qm Second; echo later > d")
    [request] = [each.request for each in seen.questions]
    assert (request.kind, request.subject.splitlines()) == (
        "git",
        [
            *("Commit 1 of 2", "  > Fix a", "  > ", "  > It was broken.", "  a"),
            *("Commit 2 of 2", "  > Second", "  a", "  c (removed)", "  it's *", "  l"),
        ],
    )
    log = sh("git log --format='%an %cn %s|%b'").split("\n")
    assert log[:2] == ["Ada Ada Second|", "Ada Ada Fix a|It was broken."], warnings(seen.events)
    assert sh("git show HEAD~:a HEAD:a :b") == "a\nfixed\na\nfixed\n2\nb\nstaged\n"
    assert sh("git status --short; git fsck") == "MM b\n?? d\n?? notes\n"
    assert (seen.end.outcome, len(of(seen.events, ev.GitOpened))) == ("done", 1)


@pytest.mark.parametrize(
    ("setup", "answer", "why"),
    [
        ("", False, "There was no yes"),
        ("", None, "There was no yes"),
        ("rm -rf .git", True, "not in a git repository"),
        ("echo mine >> a; git add a", True, "You have staged changes to a."),
        ("git rev-parse HEAD > .git/MERGE_HEAD", True, "in the middle of a merge"),
        ("git config user.name ''", True, "git failed"),
    ],
)
async def test_a_commit_that_is_not_made_is_named(user, work, setup, answer, why):
    sh(setup)
    seen = await work(FIX, answer)
    assert why in warnings(seen.events)
    assert "> Fix a\n  > \n  > It was broken." in warnings(seen.events)
    assert (seen.end.outcome, user.files()["a"][-6:]) == ("done", b"fixed\n")
    assert "Fix a" not in sh("test ! -d .git || git log")


@pytest.mark.parametrize(
    ("source", "check"),
    [(f"{FIX}; exit 2", None), (FIX, "grep right a || ! echo Failed"), ("echo 2 > a", None)],
)
async def test_a_declined_attempt_or_one_with_no_commit_offers_nothing(work, source, check):
    seen = await work(source, check=check)
    assert of(seen.events, ev.AttemptFinished)
    assert "git" not in [each.request.kind for each in seen.questions]
    assert warnings(seen.events) == ""


async def test_the_question_follows_the_check(work):
    seen = await work(FIX, check="grep fixed a || ! echo Failed")
    after = seen.events[seen.types.index("attempt_finished") :]
    assert [each.kind for each in of(after, ev.PermissionRequest)] == ["git"]
    assert (seen.end.verified, sh("git log -1 --format=%s")) == (True, "Fix a\n")


async def test_the_persons_changes_to_the_same_file_are_named(work):
    sh("echo mine >> a")
    seen = await work(f"{FIX}; echo more >> a")
    reason = seen.questions[0].request.reason
    assert "Your own uncommitted changes go in too, in a." in reason
    assert "not what your folder now holds, in a." in reason
    assert sh("git show HEAD:a; git status --short") == "a\nmine\nfixed\n M a\n"


async def test_what_the_person_commits_meanwhile_is_not_taken_back(user, work):
    (user.bin / "bwrap").unlink()  # So that the script can act for the person too.
    sh("seq 9 > a; git commit -qam Long")
    person = f"cd {user.project}; git show HEAD:a | grep -v 1 > a; git commit -qam Mine"
    seen = await work(f"{FIX}; {person}")
    assert "You changed a meanwhile." in warnings(seen.events)
    assert sh("git log -1 --format=%s; git status --short") == "Mine\n M a\n"


async def test_private_and_ignored_files_and_submodules_are_left_out(work):
    sh("echo '*.mine' > .git/info/exclude; git init -q sub; cd sub; echo s > s; git add s")
    sh("git -C sub commit -qm s; git add sub 2>&1; git commit -qm Sub")
    files = "echo x > .env; echo x > x.mine; echo 2 > sub/s; git add -A"
    seen = await work(f"{files}; {FIX}; git commit -q --allow-empty -m Empty")
    assert "not merged: .env, sub/s, x.mine." in seen.questions[0].request.reason
    assert sh("git show --name-only --format=%s") == "Fix a\n\na\n"
    assert "> Empty" in warnings(seen.events)


async def test_no_stand_in_is_committed(work):
    sh(f"echo 'token = \"{TOKEN}\"' > a; git commit -qam Token")
    seen = await work('echo 2 >> a; cat a > b; git commit -qam "$(grep token a)"')
    assert sh("git show HEAD:a; git status --short") == f'token = "{TOKEN}"\n2\n'
    assert sh("git log -1 --format=%s") == 'token = "[secret]"\n'
    assert "A masked secret is added to b." in seen.questions[0].request.reason


async def test_a_tracked_private_file_stays_and_no_hook_sees_its_history(user, work):
    sh("echo KEY=swordfish99 > .env; git add .env; git commit -qm Env; echo B=2 >> .env")
    hook("pre-commit", "git show HEAD:.env > leaked")
    seen = await work(FIX)
    assert "hooks do not run" in seen.questions[0].request.reason
    assert sh("git show --name-only --format=%s; git status -s") == "Fix a\n\na\n M .env\n"


async def test_a_hook_is_confined_recorded_and_can_refuse_a_commit(user, work):
    hook("commit-msg", f"touch {user.home}/out; echo x > ran; ! grep Bad $1")
    seen = await work(f"{FIX}; echo 2 >> b; git commit -qam Bad")
    assert sh("git log -1 --format=%s; git status --short") == "Fix a\n M b\n?? ran\n"
    assert not (user.home / "out").exists()
    assert "ran" in {c.path for each in of(seen.events, ev.FilesChanged) for c in each.changes}
    assert "Made 1 commit" in warnings(seen.events)
    assert warnings(seen.events).endswith("> Bad")


async def test_a_first_commit_gets_the_persons_line_ends(work):
    sh("rm -rf .git; git init -q; git config core.autocrlf input; git add b")
    seen = await work(r"printf 'n\r\n' > n; git add n; git commit -qm New")
    assert sh("git cat-file -s HEAD:n") == "2\n", warnings(seen.events)
    assert sh("git status --short") == "A  b\n?? a\n?? c\n"


@pytest.mark.parametrize("setup", ["mkdir $top/in", "git worktree add -q $top/../tree"])
async def test_it_commits_from_a_subfolder_or_a_work_tree(user, work, monkeypatch, setup):
    sh(f"top={user.project}; {setup}")
    user.project = user.project / "in" if "mkdir" in setup else user.project.parent / "tree"
    monkeypatch.chdir(user.project)
    seen = await work("echo n > n; git add n; git commit -qm New")
    assert sh("git log -1 --format=%s; git status -s") == "New\n", warnings(seen.events)


@pytest.mark.parametrize("cancels", [True, False])
async def test_a_cancel_or_a_commit_during_the_question_keeps_the_edits(user, cancels):
    user.configure(primary="far", agents={"far": script(FIX, egress="cloud", hosts=[])})
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(ev.Prompt("go"))
        question = await next_update(updates, ev.Question)
        sh("git commit -q --allow-empty -m Mine")
        await (send(session, ev.Cancel()) if cancels else link.send(_yes(question)))
        await next_update(updates, ev.TurnFinished)
    assert sh("git log -1 --format=%s; git status --short") == "Mine\n M a\n"
    assert "> Fix a" in warnings(stored())


def _yes(question):
    return ev.Answer(question.request.request, True)
