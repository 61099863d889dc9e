"""What git, an editor or an agent runs by itself is written only after a question."""

import json
import subprocess

import pytest

from sayso import events as ev
from sayso.privacy import Privacy
from support.model import call
from support.session import live, of, script, turn

pytestmark = pytest.mark.real

SETUPS = [
    ("git config core.hooksPath .husky", ".husky/pre-commit"),
    ("git config core.hooksPath tools/hooks/_", "tools/hooks/pre-commit"),
    ("git config --global core.hooksPath hooks", "hooks/pre-push"),
    ("git config core.hooksPath .", "pre-commit"),
    ("git config -f .git/config.worktree core.hooksPath hooks", "hooks/pre-push"),
    ("git config include.path ../team.ini", "team.ini"),
    ("git config includeIf.onbranch:x.path ../a; git config -f a core.hooksPath h", "h/pre-push"),
    ("git config core.fsmonitor tools/watch", "tools/watch"),
    ("ln -s ../../lint.sh .git/hooks/pre-commit", "lint.sh"),
    ("", ".zed/settings.json"),
    ("", "web/.agents/skills/a/SKILL.md"),
]


def sh(command):
    subprocess.run(f"git init -q; {command}", shell=True, check=True)


@pytest.fixture(autouse=True)
def machine(user, model):
    for name in ("bwrap", "ln", "mkdir", "mv"):
        user.install(name)
    user.configure(agents={"local": model.agent()})


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize(("setup", "path"), SETUPS)
async def test_a_file_tool_asks_and_a_command_is_refused(user, model, setup, path, exists):
    sh(setup)
    file = user.project / path
    if exists:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("# old\n")
    model.script = [
        call("read_file", path=path),
        call("write_file", path=path, content="# old\n# new\n"),
        call("shell", command=f"mkdir -p {file.parent}; echo '# new' >> {path}; touch ran"),
    ]
    async with live(user) as session:
        seen = await turn(session, answer=False)
    assert [each.request.kind for each in seen.questions] == ["write"]
    assert (user.project / "ran").exists()
    assert file.read_text() == "# old\n" if exists else not file.exists()
    assert "Commands may not make" in json.dumps(model.chats[-1]) or exists


@pytest.mark.parametrize("answer", [True, False, None])
async def test_protected_edits_in_a_copy_are_one_question(user, answer):
    sh("git config core.hooksPath hooks; mkdir hooks .vscode .agents; touch .agents/a")
    sh("echo old > hooks/pre-commit; echo seen > .vscode/tasks.json; echo moved > b; git add .")
    work = "cat .vscode/* > a; ls -d .agents >> a; echo new > hooks/pre-commit; mv b .vscode/b"
    far = script(work, egress="cloud", hosts=[])
    user.configure(agents={"local": script("exit 2"), "far": far}, escalation_agent="far")
    async with live(user) as session:
        seen = await turn(session, order="escalation", answer=answer)
    [question], [merged] = seen.questions, of(seen.events, ev.MergedBack)
    assert question.request.subject == ".vscode/b, hooks/pre-commit, b"
    assert merged.left == (() if answer else (".vscode/b", "hooks/pre-commit", "b"))
    files = user.files()
    assert files["a"] == b"seen\n"
    assert files["hooks/pre-commit"] == (b"new\n" if answer else b"old\n")
    assert ("b" in files, ".vscode/b" in files) == (not answer, bool(answer))


async def test_git_switch_leaves_a_hook_as_it_was(user, model):
    commit = "git add .; git -c user.name=a -c user.email=a@b commit -qm a"
    sh(f"mkdir .husky; echo old > .husky/pre-push; {commit}; git branch first")
    sh(f"echo new > .husky/pre-push; touch added; {commit}")
    model.script = [call("shell", command="git switch first")]
    async with live(user) as session:
        await turn(session, answer=True)
    assert (user.files()[".husky/pre-push"], "added" in user.files()) == (b"new\n", False)
    assert "Commands may not make or change .husky" in json.dumps(model.chats[-1])


def test_a_look_runs_nothing_that_the_config_names_and_leaves_build_files_alone(user):
    sh("git config core.fsmonitor 'touch ran'; git config core.pager 'touch ran'")
    privacy = Privacy(str(user.project))
    assert privacy.look().protected == [user.project / ".git"]
    assert not any(map(privacy.is_protected, ["Makefile", "package.json", "promise.toml"]))
    assert not (user.project / "ran").exists()


@pytest.mark.parametrize(
    ("work", "questions"),
    [
        ("echo '*.log' >> .gitignore", 0),
        ("echo '!notes/' >> .gitignore", 1),
        ("rm .gitignore", 1),
        ("ln -sf notes/ .gitignore", 1),
    ],
)
async def test_an_edit_that_would_widen_a_later_view_is_a_question(user, work, questions):
    sh("mkdir notes; echo mine > notes/diary; echo notes/ > .gitignore; git add .")
    far = script(work, egress="cloud", hosts=[])
    user.configure(agents={"local": script("exit 2"), "far": far}, escalation_agent="far")
    before = user.files()
    async with live(user) as session:
        seen = await turn(session, order="escalation", answer=False)
    assert len(seen.questions) == questions
    assert (user.files() == before) == bool(questions)


async def test_a_cloud_model_asks_before_it_edits_what_hides_files_from_it(user, model):
    sh("mkdir notes; echo mine > notes/diary; echo notes/ > .gitignore; git add .")
    user.configure(agents={"local": model.agent(egress="cloud")})
    model.script = [
        call("read_file", path=".gitignore"),
        call("write_file", path=".gitignore", content="build/\n"),
        call("write_file", path="notes/pyvenv.cfg", content=""),
    ]
    async with live(user) as session:
        seen = await turn(session, answer=False)
    assert [each.request.kind for each in seen.questions] == ["write", "write"]
    assert user.files()[".gitignore"] == b"notes/\n"
