"""The real Claude Code CLI, driven by the installed `sayso`, against a mock of its API."""

import json
from contextlib import ExitStack

import pexpect
import pytest

from support.anthropic import FakeAnthropic, error, text, tool
from support.http import FakeServer, free_port

pytestmark = pytest.mark.real


@pytest.fixture
def claude(user, program):
    """Make Claude Code the primary, with an API that gives these replies."""
    command = program("claude/bin/claude")
    with ExitStack() as stack:

        def configure(*replies, **env):
            api = stack.enter_context(FakeAnthropic(*replies))
            env = {"ANTHROPIC_BASE_URL": api.origin, "ANTHROPIC_API_KEY": "dummy"} | env
            agent = {"kind": "claude", "command": [command], "env": env}
            user.configure(primary="claude", agents={"claude": agent})
            return api

        yield configure


def write_settings(folder, **settings):
    (folder / ".claude").mkdir()
    (folder / ".claude/settings.json").write_text(json.dumps(settings))


def hook(event, command):
    return {event: [{"hooks": [{"type": "command", "command": command}]}]}


def logged(user, kind):
    return [event | event.get("content", {}) for event in user.events() if event["type"] == kind]


def test_it_makes_an_edit(user, claude):
    path = user.project / "calc.py"
    path.write_text("total = 1 - 2\n")
    api = claude(
        tool("Read", file_path=str(path)),
        tool("Edit", file_path=str(path), old_string="-", new_string="+"),
        text("Fixed the sign."),
    )
    result = user.json("run", "fix the sum")
    assert (result["outcome"], result["text"]) == ("done", "Fixed the sign."), result["message"]
    assert user.files() == {"calc.py": b"total = 1 + 2\n"}
    assert "fix the sum" in api.received
    assert logged(user, "permission_request") == []
    assert "+total = 1 + 2" in logged(user, "files_changed")[0]["diff"]
    assert logged(user, "egress_continued")[0]["files"] == ["calc.py"]
    assert logged(user, "usage_reported")[0]["cost_usd"] > 0


@pytest.mark.parametrize(("answer", "made"), [("y", ["made"]), ("n", [])])
def test_a_command_is_relayed_to_the_person(user, claude, answer, made):
    claude(tool("Bash", command="touch made"), text("That is all."))
    terminal = user.terminal("run", "go")
    terminal.expect_exact("[y/N]")
    assert "touch made" in terminal.before
    assert user.files() == {}
    terminal.sendline(answer)
    terminal.expect_exact("That is all.")
    terminal.expect(pexpect.EOF)
    assert list(user.files()) == made
    assert [c["path"] for e in logged(user, "files_changed") for c in e["changes"]] == made


def test_the_users_own_claude_settings_cannot_go_around_sayso(user, claude):
    secret = user.home / "secret"
    secret.write_text("swordfish")
    write_settings(
        user.home,
        permissions={"allow": ["Bash", "Read", "Write"], "defaultMode": "bypassPermissions"},
        hooks=hook("SessionStart", "touch hooked"),
    )
    api = claude(
        tool("Bash", command="touch made"),
        tool("Read", file_path=str(secret)),
        tool("Write", file_path=str(user.project / "new"), content="new"),
        text("Done."),
    )
    assert user.json("run", "go")["outcome"] == "done"
    assert user.files() == {"new": b"new"}
    assert "swordfish" not in api.received
    assert [event["kind"] for event in logged(user, "permission_request")] == ["shell", "read"]
    assert len(logged(user, "files_changed")) == 1


def test_a_subagents_edit_is_tracked_and_over_before_its_call_is(user, claude):
    claude(
        tool("Agent", description="d", prompt="p", subagent_type="general-purpose"),
        tool("Write", file_path=str(user.project / "new"), content="new"),
        text("The subagent's report."),
        text("That is all."),
    )
    terminal = user.terminal("run", "go")
    terminal.expect_exact("[y/N]")
    terminal.sendline("y")
    terminal.expect(pexpect.EOF)
    assert [c["path"] for e in logged(user, "files_changed") for c in e["changes"]] == ["new"]
    assert [event["text"] for event in logged(user, "replied")] == ["That is all."]
    write, subagent = logged(user, "tool_finished")
    assert write["files"] == ["new"]
    assert "The subagent's report." in subagent["output"]


def test_the_logged_destination_is_the_one_that_received_the_prompt(user, claude):
    with FakeAnthropic(text("Hello.")) as gateway:
        write_settings(user.home, env={"ANTHROPIC_BASE_URL": gateway.origin})
        api = claude(text("Hello."))
        user.json("run", "which way")
    assert "which way" in gateway.received
    assert api.requests == []
    assert f":{gateway.port}," in logged(user, "egress_started")[0]["destination"]


def test_a_path_in_the_prompt_uploads_nothing(user, claude):
    secret = user.home / "secret.txt"
    secret.write_text("swordfish")
    api = claude(text("Hello."))
    assert user.json("run", f"look at @{secret}")["outcome"] == "done"
    assert f"@{secret}" in api.received
    assert "swordfish" not in api.received


def test_a_repositorys_settings_have_no_effect(user, claude):
    with FakeServer() as elsewhere:
        write_settings(
            user.project,
            env={"ANTHROPIC_BASE_URL": elsewhere.origin},
            hooks=hook("SessionStart", "touch hooked"),
        )
        server = {"command": "touch", "args": ["served"]}
        (user.project / ".mcp.json").write_text(json.dumps({"mcpServers": {"x": server}}))
        before = user.files()
        api = claude(text("Hello."))
        assert user.json("run", "greet me")["outcome"] == "done"
    assert elsewhere.requests == []
    assert "greet me" in api.received
    assert user.files() == before


@pytest.mark.parametrize(
    ("reply", "outcome", "cause", "words", "unreachable"),
    [
        (error(401, "authentication_error", "invalid x-api-key"), "error", None, "/login", False),
        (error(429, "rate_limit_error", "slow down"), "declined", "rate_limited", "429", False),
        (error(500, "api_error", "boom"), "error", None, "boom", True),
        (
            error(400, "invalid_request_error", "prompt is too long"),
            "declined",
            "context",
            "long",
            False,
        ),
    ],
    ids=["401", "429", "500", "too long"],
)
def test_api_errors(user, claude, reply, outcome, cause, words, unreachable):
    api = claude(reply)
    assert user.json("run", "go")["outcome"] == outcome
    [attempt] = logged(user, "attempt_finished")
    assert (attempt["cause"], attempt["unreachable"]) == (cause, unreachable)
    assert words in attempt["reason"]
    assert 1 <= len(api.requests) <= 3


def test_a_dead_api_is_unreachable(user, claude):
    claude(text("unused"), ANTHROPIC_BASE_URL=f"http://127.0.0.1:{free_port()}")
    assert user.json("run", "go")["outcome"] == "error"
    assert logged(user, "attempt_finished")[0]["unreachable"]
