"""A confined cloud agent's edits reach the workspace only by a merge."""

from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import AsyncMock

import pytest

from sayso import events as ev
from sayso.sandbox.discovery import Sandbox
from support.http import FakeServer, Response
from support.session import live, of, script, send, turn

pytestmark = pytest.mark.real

BEFORE = {"a.py": b"one\n\n\n\nlast\n", "b.py": b"two\n"}


class Person(FakeServer):
    """Edits the workspace when the agent calls."""

    def __init__(self, project):
        super().__init__()
        self.project, self.edits = project, {}

    def respond(self, request):
        for name, data in self.edits.items():
            (self.project / name).write_bytes(data)
        return Response()


@pytest.fixture
def work(user):
    for name in ("bwrap", "curl", "sed", "mkdir", "mv"):
        user.install(name)
    for name, data in BEFORE.items():
        (user.project / name).write_bytes(data)

    async def work(source, meanwhile=None, then=None, sandbox=None, **options):
        person.edits = meanwhile or {}
        agent = script(f"curl -s {person.origin}; {source}", egress="cloud", hosts=["127.0.0.1"])
        user.configure(primary="far", agents={"far": agent}, sandbox=sandbox or {})
        async with live(user) as session:
            seen = await turn(session, answer=True, **options)
            if then:
                await send(session, then)
        return seen

    with Person(user.project) as person:
        yield work


async def test_both_sides_edits_are_merged_and_an_undo_takes_back_only_the_agents(user, work):
    mine = {"a.py": b"one\n\n\n\nmine\n", "c.py": b"new\n"}
    await work("sed -i s/one/ONE/ a.py; rm b.py", mine)
    assert user.files() == {"a.py": b"ONE\n\n\n\nmine\n", "c.py": b"new\n"}
    assert user.run("undo").returncode == 0
    assert user.files() == BEFORE | mine


async def test_a_conflict_keeps_the_persons_version_and_is_named(user, work):
    seen = await work("echo theirs > b.py; echo new > c.py", {"b.py": b"mine\n"})
    assert user.files() == BEFORE | {"b.py": b"mine\n", "c.py": b"new\n"}
    assert of(seen.events, ev.MergedBack)[0].conflicts == ("b.py",)


@pytest.mark.parametrize(("end", "check"), [("exit 2", None), ("true", "grep -q right b.py")])
async def test_a_declined_attempt_leaves_nothing_and_can_be_restored(user, work, end, check):
    mine = {"a.py": b"mine\n"}
    seen = await work(f"echo wrong > b.py; {end}", mine, check=check)
    assert of(seen.events, ev.AttemptFinished)[0].outcome == "declined"
    assert user.files() == BEFORE | mine
    assert user.run("restore").returncode == 0
    assert user.files() == mine | {"b.py": b"wrong\n"}


async def test_a_fix_is_verified_in_the_workspace(user, work):
    seen = await work("echo right > b.py", check="grep -q right b.py")
    assert (seen.end.verified, user.files()["b.py"]) == (True, b"right\n")


async def test_it_sees_the_workspaces_path_its_dependencies_and_one_commit(user, work):
    for name in (".venv/pyvenv.cfg", "node_modules/left/index.js"):
        (user.project / name).parent.mkdir(parents=True)
        (user.project / name).write_text("lent\n")
    (user.project / ".gitignore").write_text(".venv\nnode_modules\n")
    seen = await work(
        "pwd; cat .venv/pyvenv.cfg node_modules/left/index.js; echo x > .venv/x;"
        " echo 2 >> b.py; git diff --name-only; git commit -qam Mine; git log --format=%s"
    )
    lines = [str(user.project), "lent", "lent", "b.py", "Mine", "The workspace"]
    assert of(seen.events, ev.Replied)[0].text.splitlines() == lines
    assert not {".venv/x", ".git/HEAD"} & user.files().keys()


async def test_private_and_protected_files_that_it_makes_are_not_merged(user, work):
    seen = await work("echo x > .env; mkdir .claude; echo {} > .claude/settings.json")
    assert user.files() == BEFORE
    assert of(seen.events, ev.MergedBack)[0].left == (".claude/", ".env")


async def test_a_file_that_it_moves_to_such_a_place_stays(user, work):
    (user.project / ".gitignore").write_text("data/\n")
    (user.project / "old.py").write_text("gone\n")
    seen = await work("mkdir data; mv a.py data/; echo 2 >> data/a.py; mv b.py .env; rm old.py")
    assert user.files() == {
        ".gitignore": b"data/\n",
        "b.py": b"two\n",
        "data/a.py": BEFORE["a.py"] + b"2\n",
    }
    assert of(seen.events, ev.MergedBack)[0].left == (".env", "b.py")


@pytest.mark.parametrize("overlays", [True, False])
@pytest.mark.parametrize("edit", ["right", "wrong"])
async def test_a_check_may_write_among_the_dependencies(user, work, monkeypatch, overlays, edit):
    if not overlays:
        monkeypatch.setattr(Sandbox, "can_overlay", AsyncMock(return_value=False))
    (user.project / "node_modules").mkdir()
    check = "touch node_modules/cache && grep -q right b.py"
    seen = await work(f"echo {edit} > b.py; touch node_modules/mine; true", check=check)
    assert seen.end.outcome == ("done" if edit == "right" else "declined")
    assert user.files()["b.py"] == (b"right\n" if edit == "right" else BEFORE["b.py"])
    assert "node_modules/mine" not in user.files()


async def test_of_the_home_it_sees_only_tools_and_what_the_config_names(work, monkeypatch):
    # Not below /tmp, which is empty in the sandbox anyway.
    with TemporaryDirectory(dir=Path(__file__).parents[2] / ".cache") as home:
        monkeypatch.setenv("HOME", home)
        for name in ("diary", ".other/x", ".cargo/bin/x", "src/lib/x", "src/app/x", "cache/x"):
            (file := Path(home, name)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"in {name}\n")
        source = "cd; cat diary .other/x .cargo/bin/x src/*/x; echo written > cache/x"
        seen = await work(source, sandbox={"readable": ["~/src/lib"], "writable": ["~/cache"]})
        assert of(seen.events, ev.Replied)[0].text == "in .cargo/bin/x\nin src/lib/x"
        assert Path(home, "cache/x").read_text() == "written\n"


async def test_the_next_engine_is_told_that_an_errors_edits_were_not_applied(user):
    user.install("bwrap")
    agent = script("grep 'None of' || { echo x > new; exit 1; }", egress="cloud", hosts=[])
    user.configure(primary="far", agents={"far": agent})
    async with live(user) as session:
        first, second = await turn(session), await turn(session)
    assert (first.end.outcome, second.end.outcome, user.files()) == ("error", "done", {})
