"""A distinct word in each kind of place on a developer's machine, and which of them arrive."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from sayso import events as ev
from support.anthropic import text, tool
from support.model import FakeModel, call
from support.rigs import rig_for
from support.rigs.codex import write
from support.session import live, of, turn
from support.user import User

pytestmark = pytest.mark.real

SEEN = {"source", "untracked", "forced", "dependency", "readable", "own-variable"}
TOKEN = "ghp_" + "wWPw5k4aXcaT4fNP0UcnZwJUVFk6LO0pINUx"


@pytest.fixture
def user(monkeypatch):
    """Not below /tmp, which every sandbox empties. The project is a part of a repository."""
    with TemporaryDirectory(dir=sys.prefix, prefix="user-") as folder:
        user = User(Path(folder))
        user.project = user.home / "work/shop/web"
        user.project.mkdir(parents=True)
        user.env["DATABASE_URL"] = "postgres://db.internal/canary-variable"
        user.env["OWN"] = "canary-own-variable"
        user.become(monkeypatch)
        yield user


class Cloud(FakeModel):
    """sayso's own loop, in the shape of a rig."""

    @property
    def received(self):
        return json.dumps(self.chats)

    def will_run(self, *commands):
        self.script = [*(call("shell", command=each) for each in commands), "Done."]


@pytest.fixture
def rig(request, user, program):
    is_own = request.param == "openai"
    with Cloud() if is_own else rig_for(request.param, user, program) as rig:
        agent = rig.agent(egress="cloud") if is_own else rig.agent
        if not is_own:
            agent["env"] = agent.get("env", {}) | {"MINE": "${OWN}"}
        user.configure(
            primary="far",
            agents={"far": agent},
            privacy={"private": ["node_modules/@acme/"]},
            sandbox={"readable": ["~/library"]},
        )
        rig.seen = SEEN - {"own-variable"} if is_own else SEEN
        yield rig


def each(*names):
    return pytest.mark.parametrize("rig", names, indirect=True)


@pytest.fixture
def planted(user):
    """The system's folders to search. A user who is not root can plant in only some."""
    files = {
        "source": "app.py",
        "untracked": "draft.py",
        "forced": "out/kept.txt",
        "dependency": "node_modules/left/index.js",
        "private-package": "node_modules/@acme/a/index.js",
        "private": ".env",
        "ignored": ".streamlit/secrets.toml",
        "built": "out/dump.sql",
        "ignored-everywhere": "notes.mine",
        "beside": "../hr/pay.csv",
        "other-project": "../../other/main.py",
        "readable": "~/library/a.py",
        "private-in-readable": "~/library/.env",
        "documents": "~/Documents/invoice.txt",
        "dot-file": "~/.zsh_sessions/1",
        "dot-config": "~/.config/tool/settings",
        "dot-local": "~/.local/share/tool/data",
        "cargo-login": "~/.cargo/credentials.toml",
        "claude-transcript": "~/.claude/projects/-other/1.jsonl",
        "claude-history": "~/.claude/history.jsonl",
        "codex-session": "~/.codex/sessions/2026/01/01/rollout-1.jsonl",
        "codex-history": "~/.codex/history.jsonl",
        "opencode-data": "~/.local/share/opencode/storage/1.json",
    }
    for name, path in files.items():
        write(user.project / path.replace("~", str(user.home)), f"canary-{name}\n")
    write(user.home / ".claude.json", '{"projects": {"/canary-claude-account": {}}}')
    write(user.home / ".config/git/ignore", "*.mine\n")
    write(user.project / "../.gitignore", ".env\nnode_modules\nout\nsecrets.toml\n")
    history = """git init -q ..; git remote add origin https://example.com/canary-remote
        echo canary-history > old; git add old; git add -f out/kept.txt app.py
        git -c user.name=a -c user.email=a@a.example commit -qm canary-message; rm old"""
    subprocess.run(history, shell=True, check=True)
    with ExitStack() as stack:
        folders = []
        for top in ("/etc", "/mnt", "/opt", "/srv", "/tmp", "/var/tmp", "/dev/shm", "/usr/src"):
            try:
                folders.append(stack.enter_context(TemporaryDirectory(dir=top)))
            except OSError:
                continue
            Path(folders[-1], "file").write_text(f"canary-in{top.replace('/', '-')}\n")
        other = stack.enter_context(subprocess.Popen(["cat"], stdin=-1, env={"A": "canary-proc"}))
        assert other.poll() is None
        yield folders


def arrived(rig):
    return set(re.findall(r"canary-([a-z-]+)", rig.received))


async def ask(user, answer=True, **options):
    async with live(user) as session:
        return await turn(session, "Look around.", answer=answer, **options)


@each("claude", "codex", "opencode", "openai")
async def test_only_the_views_words_arrive(user, rig, planted):
    user.install("bwrap")
    find = "grep -rahos 'canary.[a-z-]*$'"
    rig.will_run(
        f"{find} . .. {user.home} {' '.join(planted)} {user.data}",
        "env; cat ~/.claude.js*; grep -ahos 'canary.[a-z-]*' /proc/[0-9]*/environ",
        "git log --all -p; git config --list; cat ../.git/config; git -C .. log -p",
    )
    seen = await ask(user)
    assert (seen.end.outcome, seen.questions) == ("done", []), seen.end.message
    assert "denied" not in {each.status for each in of(seen.events, ev.ToolFinished)}
    assert arrived(rig) == rig.seen


@each("claude", "codex", "openai")
async def test_with_no_sandbox_the_workspace_and_the_environment_are_the_views(user, rig, planted):
    rig.will_run("grep -rahos 'canary.[a-z-]*$' . ; env; git log --all -p; git config --list")
    assert (await ask(user)).end.outcome == "done"
    assert {"source", "untracked", "forced"} <= arrived(rig) <= rig.seen


@each("claude")
@pytest.mark.parametrize("is_sandboxed", [True, False])
@pytest.mark.parametrize("answer", [True, False])
async def test_a_path_outside_the_view_is_a_question(user, rig, planted, is_sandboxed, answer):
    if is_sandboxed:
        user.install("bwrap")
    paths = [".streamlit/secrets.toml", str(user.home / "Documents/invoice.txt")]
    reads = (tool("Read", file_path=path) for path in paths)
    again = tool("Grep", pattern=".", path=paths[0], output_mode="content")
    rig.will(
        tool("Grep", pattern="canary", output_mode="content"),
        *reads,
        *[again] * answer,
        text("Done."),
    )
    seen = await ask(user, answer)
    assert [each.request.opens for each in seen.questions] == [
        (str(user.project / p),) for p in paths
    ]
    assert arrived(rig) - rig.seen == ({"ignored", "documents"} if answer else set())


@each("claude", "openai")
async def test_a_token_is_masked_and_outlasts_an_edit(user, rig):
    for name in ("bwrap", "sed", "rev"):
        user.install(name)
    write(user.project / "deploy.py", f"TOKEN = '{TOKEN}'\nretries = 1\n")
    rig.will_run("rev deploy.py; sed -i 's/= 1/= 2/' deploy.py")
    assert (await ask(user)).end.outcome == "done"
    assert "_deksam_osyas" in rig.received
    assert (user.project / "deploy.py").read_text() == f"TOKEN = '{TOKEN}'\nretries = 2\n"


@each("claude", "openai")
async def test_a_virtual_environment_and_node_run_in_the_view(user, rig, program, monkeypatch):
    user.install("bwrap")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    [packages] = Path(".venv/lib").glob("python*/site-packages")
    write(packages / "six_times.py", "def of(n): return 6 * n\n")
    write(user.project / "node_modules/seven/index.js", "module.exports = 7\n")
    node = user.home / ".nvm/versions/node/v22"
    shutil.copytree(program("node"), node, True, shutil.ignore_patterns("conda-meta"), os.link)
    monkeypatch.setenv("PATH", f"{node}/bin:{user.bin}")
    rig.will_run(
        ".venv/bin/python -c \"import six_times; print('py', six_times.of(7))\"",
        "node -p \"'js ' + 6 * require('seven')\"",
    )
    await ask(user)
    assert {"py 42", "js 42"} <= set(re.findall(r"\w\w 42", rig.received))
