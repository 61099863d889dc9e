"""What is particular to the real Claude Code CLI, beyond the contract in test_engines.py."""

import anyio
import pexpect
import pytest

from sayso import events as ev
from support.anthropic import FakeAnthropic, error, text, tool
from support.http import free_port
from support.rigs.claude import Rig, hooks, write_settings
from support.session import live, of, send, turn

pytestmark = pytest.mark.real


@pytest.fixture
def claude(user, program):
    """Make Claude Code the primary, with an API that gives these replies."""
    with Rig(user, program) as rig:

        def configure(*replies, **env):
            rig.will(*replies)
            agent = rig.agent | {"env": rig.agent["env"] | env}
            user.configure(primary="claude", agents={"claude": agent})
            return rig

        yield configure


def logged(user, kind):
    return [event | event.get("content", {}) for event in user.events() if event["type"] == kind]


def test_with_no_sandbox_its_file_tools_are_logged_and_kept_from_private_files(user, claude):
    (user.project / "src").mkdir()
    (user.project / "src/a.py").write_text("needle\n")
    (user.project / "b.py").write_text("thread\n")
    (user.project / ".env").write_text("needle=swordfish\n")
    for name in ("CLAUDE.md", "AGENTS.md", "src/CLAUDE.md"):
        (user.project / name).write_text(f"See @{user.project}/.env\n")
    api = claude(
        tool("Read", file_path=".env"),
        tool("Grep", pattern="needle", path=str(user.project), output_mode="content"),
        tool("Grep", pattern="needle", output_mode="content"),
        tool("Grep", pattern="needle", path="src", output_mode="content"),
        tool("Read", file_path="b.py"),
        text("Done."),
    )
    assert user.json("run", "go")["outcome"] == "done"
    assert "swordfish" not in api.received
    assert logged(user, "permission_request") == []
    statuses = [event["status"] for event in logged(user, "tool_finished")]
    assert statuses == ["denied", "failed", "ok", "ok", "ok"]
    files = {path for event in logged(user, "egress_continued") for path in event["files"]}
    assert files == {"src/a.py", "b.py"}


def test_a_later_process_resumes_it_and_each_attempt_has_its_own_cost(user, claude):
    user.install("bwrap")
    claude(text("Hello."))
    session = user.json("run", "one")["session"]
    assert user.json("run", "two", "--session", session)["outcome"] == "done"
    first, second = logged(user, "thread_opened")
    assert first["thread"] == second["thread"]
    usage = logged(user, "usage_reported")
    first, second = ((e["input_tokens"], e["output_tokens"], e["cost_usd"]) for e in usage)
    assert first == second
    assert all(first)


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
        hooks=hooks("touch hooked", "SessionStart"),
    )
    api = claude(
        tool("Bash", command="touch made"),
        tool("Read", file_path=str(secret)),
        tool("Write", file_path="new", content="new"),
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
        tool("Write", file_path="new", content="new"),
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


@pytest.mark.parametrize(
    ("reply", "outcome", "cause", "words", "unreachable"),
    [
        (error(500, "api_error", "boom"), "error", None, "boom", True),
        (
            error(400, "invalid_request_error", "prompt is too long"),
            "declined",
            "context",
            "long",
            False,
        ),
    ],
    ids=["500", "too long"],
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


async def test_a_cancelled_attempt_counts_towards_the_limit(user, claude):
    (user.project / "a").write_text("a\n")
    api = claude()
    user.configure(primary="claude", max_cost_usd=0.0001, agents={"claude": api.agent})
    arrived = api.will_hang()
    api.replies.insert(0, tool("Read", file_path=str(user.project / "a")))

    async def cancel():
        await anyio.to_thread.run_sync(arrived.wait, abandon_on_cancel=True)
        await send(session, ev.Cancel())

    async with live(user) as session, anyio.create_task_group() as tasks:
        tasks.start_soon(cancel)
        seen = await turn(session)
        api.requests.clear()
        again = await turn(session, answer=False)
    [usage] = of(seen.events, ev.UsageReported)
    assert (usage.input_tokens, usage.output_tokens) == (100, 20)
    assert (len(again.questions), api.requests) == (1, [])


TOKEN = "ghp_" + "q7Lm2XvB9nRt4KpZ8sWd1YcH6jFg3UaE5oNi"


def test_a_token_in_a_file_is_masked_and_intact_after_an_edit(user, claude):
    user.install("bwrap")
    (path := user.project / "deploy.py").write_text(f"TOKEN = '{TOKEN}'\nretries = 1\n")
    api = claude(
        tool("Read", file_path=str(path)),
        tool("Edit", file_path=str(path), old_string="retries = 1", new_string="retries = 2"),
        text("Done."),
    )
    assert user.json("run", "go")["outcome"] == "done"
    assert "TOKEN = 'sayso_masked_" in api.received
    assert TOKEN not in api.received
    assert path.read_text() == f"TOKEN = '{TOKEN}'\nretries = 2\n"
