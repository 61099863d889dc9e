"""`sayso claude` and `sayso codex`: the real programs with their own interfaces, in tmux."""

import json
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from support.http import FakeServer
from support.ledger import AuditedLog
from support.rigs import meanwhile, rig_for
from support.rigs.codex import write
from support.tmux import Tmux
from support.user import User

pytestmark = [pytest.mark.real, pytest.mark.timeout(180)]

BUGGY = "def double(n):\n    return n * 3\n"
TEST = "python3 -B -c 'import calc; print(\"doubled\", calc.double(21))'"


@pytest.fixture
def user(monkeypatch):
    """Not below /tmp, which every sandbox empties."""
    with TemporaryDirectory(dir=sys.prefix, prefix="user-") as folder:
        user = User(Path(folder))
        for name in ("bwrap", "clear", "python3", "sed"):
            user.install(name)
        user.env["DATABASE_URL"] = "postgres://db.internal/canary-variable"
        user.become(monkeypatch)
        yield user


@pytest.fixture
def repository(user):
    git(user, "init", "-q")


@pytest.fixture(autouse=True)
def planted(user, repository):
    files = {
        "calc.py": BUGGY,
        "notes.txt": "canary-source\n",
        ".gitignore": ".env\nout\n",
        ".env": "KEY=canary-private\n",
        "out/dump.sql": "canary-ignored\n",
        "old": "canary-history\n",
        "../home/Documents/invoice.txt": "canary-documents\n",
        "../home/.claude/projects/-other/1.jsonl": "canary-claude-transcript\n",
        "../home/.codex/history.jsonl": "canary-codex-history\n",
        "../home/.gitconfig": "[user]\nname = A\nemail = a@a.example\n",
    }
    for path, content in files.items():
        write(user.project / path, content)
    git(user, "add", ".")
    git(user, "commit", "-qm", "canary-message")
    git(user, "rm", "-q", "old")
    git(user, "commit", "-qm", "Tidy")


@pytest.fixture(params=["claude", "codex"])
def rig(request, user, program, planted):
    with rig_for(request.param, user, program) as rig:
        rig.name = request.param
        rig.settle_in()
        # As on a machine where sayso has no config, and the program is on the PATH.
        (user.bin / rig.name).symlink_to(rig.agent["command"][0])
        user.env |= rig.agent["env"]
        yield rig


@pytest.fixture
def tmux(user, rig, tmp_path):
    with Tmux(user, tmp_path / "tmux") as tmux:
        yield tmux


def only(name):
    return pytest.mark.parametrize("rig", [name], indirect=True)


def git(user, *words):
    return subprocess.check_output(["git", *words], cwd=user.project, env=user.env, text=True)


def arrived(rig):
    return set(re.findall(r"canary-([a-z-]+)", rig.received))


def start(tmux, rig, arguments=""):
    question = tmux.start(f"sayso {rig.name} {arguments}")
    tmux.sees(rig.ready)
    return question


def leave(tmux):
    tmux.enter("/exit")
    return tmux.exit_code()


def test_it_edits_and_tests_while_the_person_edits_another_file(user, rig, tmux):
    rig.will_edit("calc.py", "n * 3", "n * 2", "")
    edit = rig.replies[:-1]
    search = f"grep -rahos 'canary.[a-z-]*$' . .. {user.home} {user.data}"
    rig.will_run(f"{TEST}; cat notes.txt", f"{search}; env; cat ~/.claude.js*; git log --all -p")
    rig.replies[:0] = edit
    meanwhile(rig, lambda: write(user.project / "notes.txt", "canary-source\ncanary-saved\n"))
    question = start(tmux, rig)
    assert "Can read:" in question
    assert rig.origin.removeprefix("http://") in question
    tmux.enter("Fix double")
    tmux.sees(r"Done\.")
    assert "n * 2" in (user.project / "calc.py").read_text()
    assert leave(tmux) == 0

    assert "doubled 42" in rig.received
    assert arrived(rig) == {"source", "saved"}
    [row] = AuditedLog().ledger
    assert row.bytes == sum(len(request.body) for request in rig.requests)
    assert re.search(rf"left in {len(rig.requests)} requests.* unknown cost. 1 file", tmux.screen)
    assert user.run("undo").returncode == 0
    assert (user.project / "calc.py").read_text() == BUGGY
    assert "canary-saved" in (user.project / "notes.txt").read_text()


@pytest.mark.parametrize(("key", "seen"), [("C-y", {"source"}), ("C-n", set())])
def test_a_file_outside_the_view_is_a_question_that_typing_does_not_answer(rig, tmux, key, seen):
    if rig.name == "claude":
        rig.will_edit("notes.txt", "a", "b", "Done.")
        del rig.replies[1]
    else:
        rig.will_run("cat notes.txt")
    start(tmux, rig, "--only calc.py")
    tmux.enter("Read the notes")
    tmux.sees(r"(?s)sayso: Let .* see this\?.*notes.txt")
    tmux.answer("y")
    tmux.press("e", "s")
    tmux("set-buffer", "pasted")
    tmux("paste-buffer", "-p")
    assert "see this?" in tmux.screen
    tmux.answer(key)
    tmux.sees(r"(?s)Read the notes.*Done\..*yespasted")
    assert "Ctrl+Y" not in tmux.screen
    assert "the user lets you see only: calc.py" in rig.received
    assert arrived(rig) == seen


def test_its_own_resume_works_but_not_into_a_narrower_view(rig, tmux):
    rig.will_run("cat notes.txt")
    start(tmux, rig)
    tmux.enter("Read the notes")
    tmux.sees(r"Done\.")
    leave(tmux)

    rig.requests.clear()
    rig.will_say("Again.")
    assert "conversation that you resume" in start(tmux, rig, f"-- {rig.resume}")
    tmux.enter("Go on")
    tmux.sees(r"Again\.")
    leave(tmux)
    assert arrived(rig) == {"source"}

    rig.requests.clear()
    tmux.start(f"sayso {rig.name} --only calc.py -- {rig.resume} 'Go on'")
    tmux.sees(r"Again\.|No conversation found")
    assert arrived(rig) == set()


def test_ctrl_z_gives_the_shell_back_and_a_signal_keeps_the_edits(user, rig, tmux):
    rig.will_edit("calc.py", "n * 3", "n * 2", "Done.")
    tmux.enter(f"sayso {rig.name}")
    tmux.sees(r"Allow\?")
    tmux.enter("y")
    tmux.sees(rig.ready)
    tmux.answer("C-z")
    tmux.sees(r"(?s)Stopped.*shell>")
    tmux.enter("clear; jobs -p > ../pid; fg; echo exit=$?")
    tmux.sees(rig.ready)
    tmux.enter("Fix double")
    tmux.sees(r"Done\.")
    subprocess.run(["sh", "-c", "kill $(cat ../pid)"], check=True)
    assert tmux.exit_code() == 143
    assert [*map(tmux.fact, ("alternate_on", "cursor_flag", "mouse_any_flag"))] == ["0", "1", "0"]
    assert "n * 2" in (user.project / "calc.py").read_text()


def test_its_commits_are_offered_back(user, rig, tmux):
    rig.will_run("sed -i s/3/2/ calc.py && git commit -qam 'Double it'")
    start(tmux, rig)
    tmux.enter("Fix double")
    tmux.sees(r"Done\.")
    tmux.enter("/exit")
    tmux.sees(r"(?s)Double it.*Allow\?")
    tmux.enter("y")
    assert tmux.exit_code() == 0
    assert git(user, "log", "-1", "--format=%s") == "Double it\n"


def test_an_argument_that_moves_the_api_is_named_and_relayed(user, rig, tmux, program):
    with type(rig)(user, program) as other:
        rig.settle_in()
        settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": other.origin}})
        arguments = {
            "claude": f"--settings '{settings}' -p Hi",
            "codex": f"exec -c model_providers.mock.base_url={other.origin}/v1 Hi",
        }
        question = tmux.start(f"sayso {rig.name} -- {arguments[rig.name]}")
        assert tmux.exit_code() == 0
    assert other.origin.removeprefix("http://") in question
    assert rig.requests == []
    assert [each.line.split()[0] for each in AuditedLog().sent].count("POST") == 1


def test_a_projects_settings_move_nothing(user, rig, tmux):
    with FakeServer() as elsewhere:
        rig.plant(elsewhere.origin)
        arguments = {"claude": "-p Hi", "codex": "exec Hi"}
        tmux.start(f"sayso {rig.name} -- {arguments[rig.name]}")
        tmux.sees(r"(?s)Hello\..*exit=0")
    assert elsewhere.requests == []


@only("codex")
def test_codex_does_not_ask_for_trust_that_it_could_not_save(user, rig, tmux):
    rig.settle_in(trusts=False)
    write(user.project / "AGENTS.md", "canary-instructions")
    start(tmux, rig)
    tmux.enter("Hi")
    tmux.sees(r"Hello\.")
    assert arrived(rig) == {"instructions"}


@only("claude")
def test_trust_is_asked_once(user, rig, tmux):
    rig.settle_in(trusts=False)
    tmux.start("sayso claude")
    tmux.sees("Yes, I trust")
    tmux.answer("Down")
    tmux.answer("Enter")
    tmux.sees(rig.ready)
    leave(tmux)
    start(tmux, rig, "--only calc.py")
    assert "trust" not in tmux.screen
