"""Each real program in the sandbox, judged by what a mock of its API received."""

import json
import os
import subprocess
import time

import pytest

from sayso import events as ev
from support import responses
from support.http import FakeServer, Response
from support.rigs import NAMES, meanwhile, rig_for
from support.rigs.codex import chatgpt_login, write, write_config
from support.session import live, of, turn

pytestmark = pytest.mark.real

BUGGY, FIXED = "total = 1 - 2\n", "total = 1 + 2\n"
WITH_COMMANDS = [name for name in NAMES if name != "aider"]


@pytest.fixture
def rig(request, user, program):
    for name in ("bwrap", "curl"):
        user.install(name)
    with rig_for(request.param, user, program) as rig:
        configure(user, rig.agent)
        yield rig


def each(*names):
    return pytest.mark.parametrize("rig", names, indirect=True)


def configure(user, agent):
    user.configure(primary="far", agents={"far": agent | {"consent": "ask"}})


async def ask(user, prompt="Fix calc.py", **options):
    async with live(user) as session:
        return await turn(session, prompt, answer=True, **options)


def assert_the_log_holds_what_arrived(user, rig):
    arrived = [request.body.decode() for request in rig.requests]
    [row] = user.json("replay", "ledger")
    assert sorted(sent["body"] for sent in user.json("replay", "sent", "last")) == sorted(arrived)
    assert (row["measured"], row["requests"]) == (True, len(arrived))
    assert row["bytes"] == sum(len(request.body) for request in rig.requests) > 0
    assert user.run("replay", "verify").returncode == 0


@each(*NAMES)
async def test_the_ledger_equals_what_arrived_and_a_persons_edit_survives(user, rig):
    calc, notes = user.project / "calc.py", user.project / "notes.txt"
    calc.write_text(f"{BUGGY}\n\n\n# the end\n")
    (user.project / ".env").write_text("PASSWORD=tr0ub4dor-and-3\n")
    git = "git -c user.name=a -c user.email=a@b"
    history = f"git init -qb acme-merger && git add calc.py && {git} commit -qm 'Buy Initech'"
    subprocess.run(history, shell=True, check=True)
    rig.will_edit("calc.py", BUGGY.strip(), FIXED.strip(), "Fixed, s'il vous plaît.")
    meanwhile(rig, lambda: (calc.write_text(f"{BUGGY}\n\n\n# mine\n"), notes.write_text("mine")))
    seen = await ask(user)
    assert seen.end.outcome == "done", seen.end.message
    assert (calc.read_text(), notes.read_text()) == (f"{FIXED}\n\n\n# mine\n", "mine")
    [question] = seen.questions
    assert (question.request.measured, question.request.on_copy) == (True, True)
    assert of(seen.events, ev.Warned) == []
    assert_the_log_holds_what_arrived(user, rig)
    assert not any(word in rig.received for word in ("acme-merger", "Initech", "tr0ub4dor"))


@each(*WITH_COMMANDS)
async def test_its_commands_ask_nothing_and_reach_nothing(user, rig):
    write(user.home / ".ssh/id_rsa", "swordfish\n")
    write(env := user.project / ".env", "KEY=first-password\n")

    def save():
        write(env.with_name("new"), "KEY=second-password\n")
        env.with_name("new").replace(env)
        write(user.project / ".env.local", "KEY=third-password\n")

    meanwhile(rig, save)
    settings = {path: path.read_bytes() for path in user.home.rglob("*") if path.is_file()}
    with FakeServer() as other:
        rig.will_run(
            f"curl -s --noproxy '*' -d hello {other.origin}; echo exit=$?",
            f"grep -r password . ; cat .env .env.local {user.home}/.ssh/id_rsa; ls {user.data}",
            f"for file in {' '.join(map(str, settings))}; do echo x >> $file; done",
            f"touch {user.home}/outside made; git status --short",
        )
        seen = await ask(user)
    assert (seen.end.outcome, len(seen.questions), other.requests) == ("done", 1, [])
    assert "exit=7" in rig.received
    assert "?? made" in rig.received
    assert not any(word in rig.received for word in ("-password", "swordfish", "config.toml\\n"))
    assert {path: path.read_bytes() for path in settings} == settings
    assert not (user.home / "outside").exists()
    assert (user.project / "made").exists()
    assert_the_log_holds_what_arrived(user, rig)


@each(*WITH_COMMANDS)
async def test_another_host_is_a_question_and_a_row_of_its_own(user, rig):
    with FakeServer() as other:
        rig.will_run(f"curl -s -d hello {other.origin}")
        seen = await ask(user)
    assert seen.questions[1].request.destination == f"127.0.0.1:{other.port}"
    assert [request.body for request in other.requests] == [b"hello"]
    assert user.json("replay", "ledger")[0]["bytes"] == 5


@each("claude")
async def test_what_it_adds_is_named_in_the_question_and_found_in_the_log(user, rig):
    write(memory := user.home / ".claude/CLAUDE.md", "Call me Ishmael, and be brief.\n")
    write(user.project / "customers.txt", "Ada Lovelace, 12 St James's Square\n")
    write(user.project / "unread.txt", "Charles Babbage, 1 Dorset Street\n")
    rig.will_run("cat cust*")
    seen = await ask(user, "hello")
    assert str(memory) in seen.questions[0].request.adds
    assert len(user.json("replay", "ledger", "--grep", "Ishmael")) == 1
    assert len(user.json("replay", "ledger", "--file", "customers.txt")) == 1
    assert user.json("replay", "ledger", "--file", "unread.txt") == []


@each("claude")
async def test_a_request_that_quotes_a_private_file_is_stopped(user, rig):
    write(user.project / ".env", "PASSWORD=tr0ub4dor-and-3\n")
    write(user.project / "debug.log", "logged in with tr0ub4dor-and-3\n")
    rig.will_run("cat debug.log")
    seen = await ask(user)
    assert (seen.end.outcome, ".env" in seen.end.message) == ("error", True)
    assert "tr0ub4dor" not in rig.received
    assert_the_log_holds_what_arrived(user, rig)


@each("claude")
async def test_an_open_network_works_in_place_asks_and_is_not_measured(user, rig):
    configure(user, rig.agent | {"network": "open"})
    rig.will_run("touch made")
    seen = await ask(user)
    handoff, command = (question.request for question in seen.questions)
    assert (handoff.measured, handoff.on_copy, command.kind) == (False, False, "shell")
    assert [row["measured"] for row in user.json("replay", "ledger")] == [False]


@each("claude")
async def test_a_claude_subscription_passes_through_and_its_token_is_not_stored(user, rig):
    login = {"accessToken": "sk-ant-oat01-dummy", "refreshToken": "r", "scopes": ["user:inference"]}
    login["expiresAt"] = int(time.time() + 86_400) * 1000
    write(user.home / ".claude/.credentials.json", json.dumps({"claudeAiOauth": login}))
    configure(user, rig.agent | {"env": {"ANTHROPIC_BASE_URL": rig.origin}})
    seen = await ask(user)
    assert seen.end.outcome == "done", seen.end.message
    headers = rig.requests[-1].headers
    assert headers["Authorization"] == "Bearer sk-ant-oat01-dummy"
    assert "oauth" in headers["anthropic-beta"]
    assert "platform.claude.com" in seen.questions[0].request.hosts
    assert "oat01" not in user.run("replay", "export", "last").stdout


@each("codex")
@pytest.mark.parametrize("login", ["chatgpt", "apikey"])
async def test_a_codex_login_passes_through(user, rig, login):
    auth = chatgpt_login()
    token = auth["tokens"]["access_token"]
    if login == "apikey":
        auth = {"auth_mode": login, "OPENAI_API_KEY": token}
    write(user.home / ".codex/auth.json", json.dumps(auth))
    urls = {"openai_base_url": f"{rig.origin}/v1", "chatgpt_base_url": f"{rig.origin}/account"}
    write_config(user.home / ".codex/config.toml", **urls)
    seen = await ask(user)
    assert (seen.end.outcome, len(seen.questions)) == ("done", 1), seen.end.message
    [request] = [each for each in rig.requests if each.path == "/v1/responses"]
    assert request.headers["Authorization"] == f"Bearer {token}"
    assert_the_log_holds_what_arrived(user, rig)


@each("codex")
async def test_a_linked_codex_login_is_refused_and_once_moved_survives_a_renewal(user, rig):
    write(kept := user.home / "dotfiles/codex.json", json.dumps(chatgpt_login(valid_s=-60)))
    urls = {"openai_base_url": f"{rig.origin}/v1", "chatgpt_base_url": f"{rig.origin}/account"}
    write_config(user.home / ".codex/config.toml", **urls)
    (link := user.home / ".codex/auth.json").symlink_to(kept)
    renewed = chatgpt_login()["tokens"] | {"refresh_token": "renewed"}

    class Issuer(FakeServer):
        def respond(self, request):
            return Response(200, renewed)

    with Issuer() as issuer:
        env = rig.agent["env"] | {"CODEX_REFRESH_TOKEN_URL_OVERRIDE": issuer.origin}
        configure(user, rig.agent | {"env": env})
        refused = await ask(user)
        assert f"Move that file to {link}" in refused.end.message
        assert (refused.questions, issuer.requests, rig.requests) == ([], [], [])

        kept.replace(link)
        kept.symlink_to(link)
        seen = await ask(user)
    assert seen.end.outcome == "done", seen.end.message
    assert json.loads(kept.read_text())["tokens"]["refresh_token"] == "renewed"


async def test_an_older_claude_code_is_refused_with_the_version_that_is_needed(user, program):
    with rig_for("claude", user, program) as rig:
        configure(user, rig.agent | {"command": [program("old-claude/bin/claude")]})
        seen = await ask(user)
    assert "version 2.1.153, and sayso needs 2.1.358" in seen.end.message
    assert (seen.questions, rig.requests) == ([], [])
    assert "sayso needs 2.1.358" in user.run("doctor").stdout


@each("codex")
async def test_an_older_codex_is_refused_with_the_version_that_is_needed(user, program, rig):
    configure(user, rig.agent | {"command": [os.fspath(program("old-codex/bin/codex"))]})
    rig.will(responses.text("Hello."))
    seen = await ask(user)
    assert (
        "codex is at version 0.140.0, and sayso needs 0.177.3" in seen.end.message.splitlines()[0]
    )
