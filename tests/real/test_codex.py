"""What is particular to the real Codex CLI, beyond the contract that every engine keeps."""

import subprocess

import pytest

from sayso import events as ev
from support.http import FakeServer, free_port
from support.responses import FakeResponses, error, patch, reasoning, shell, text
from support.rigs.codex import Rig, provider, write, write_config, write_skill
from support.session import live, of, turn
from support.user import toml

pytestmark = pytest.mark.real


@pytest.fixture
def rig(user, program):
    with Rig(user, program) as rig:
        user.configure(primary="codex", agents={"codex": rig.agent})
        yield rig


@pytest.fixture(params=["sandbox", "no sandbox"])
def either_way(request, user):
    if request.param == "sandbox":
        user.install("bwrap")


@pytest.fixture
def unconfined(user, rig):
    user.configure(primary="codex", agents={"codex": rig.agent | {"network": "open"}})


async def ask(user, prompt="Go."):
    async with live(user) as session:
        return await turn(session, prompt)


def warnings(seen):
    return "\n".join(warned.text for warned in of(seen.events, ev.Warned))


def ledger(seen):
    return {path for sent in of(seen.events, ev.EgressContinued) for path in sent.files}


@pytest.mark.usefixtures("either_way")
async def test_its_work_is_streamed_and_leaves_no_litter(user, rig):
    write(user.project / "calc.py", "total = 1 - 2\n")
    rig.will(
        [reasoning("Read it first."), shell("cat calc.py; env")],
        patch("*** Update File: calc.py", "@@", "-total = 1 - 2", "+total = 1 + 2"),
        shell("sleep 100", yield_time_ms=250),
        text("Fixed."),
    )
    seen = await ask(user)
    assert seen.end.outcome == "done", seen.end.message
    assert of(seen.events, ev.Replied) == [ev.Replied("codex", "Fixed.", "Read it first.")]
    subjects = [call.subject for call in of(seen.events, ev.ToolStarted)]
    assert subjects == ["cat calc.py; env", "calc.py", "sleep 100"]
    assert [call.status for call in of(seen.events, ev.ToolFinished)] == ["ok", "ok", "unknown"]
    assert ledger(seen) == {"calc.py"}
    assert "LANG=" in rig.received
    assert "MOCK_API_KEY" not in rig.received
    assert [path.name for path in user.project.iterdir()] == ["calc.py"]


@pytest.mark.usefixtures("either_way", "unconfined")
async def test_its_commands_have_no_network_whatever_its_config_says(user, rig):
    rig.configure(
        sandbox_mode="danger-full-access",
        sandbox_workspace_write={"network_access": True},
        approvals_reviewer="auto_review",
    )
    with FakeServer() as other:
        fetch = rf"printf 'GET / HTTP/1.0\r\n\r\n' > /dev/tcp/127.0.0.1/{other.port}"
        outside = shell(fetch, sandbox_permissions="require_escalated", justification="Fetch it.")
        rig.will(shell(fetch), outside, text("All done!"))
        seen = await ask(user)
    assert other.requests == []
    [attempt] = of(seen.events, ev.AttemptFinished)
    assert (attempt.outcome, attempt.cause) == ("declined", "gave_up"), attempt.reason
    assert "needs an approval" in attempt.reason
    calls = of(seen.events, ev.ToolFinished)
    assert calls[-1].status == "denied"
    # Codex leaves a command out of its stream if it is blocked at once. A warning then tells of it.
    assert "Operation not permitted" in calls[0].output + warnings(seen)


@pytest.mark.usefixtures("unconfined")
async def test_the_sandbox_hides_the_machines_credentials_from_its_commands(user, rig):
    user.install("bwrap")
    write(user.home / ".ssh/id_rsa", "swordfish\n")
    write(user.home / "notes", "heron\n")
    rig.will(shell(f"cat {user.home}/.ssh/id_rsa {user.home}/notes"), text("Done."))
    seen = await ask(user)
    assert seen.end.outcome == "done", seen.end.message
    assert "heron" in rig.received
    assert "swordfish" not in rig.received


async def test_a_rejected_patch_is_no_success(user, rig):
    rig.will(patch("*** Add File: .codex/config.toml", "+x = 1"), text("All done!"))
    seen = await ask(user)
    assert seen.end.outcome == "declined"
    assert ".codex/config.toml" in warnings(seen)
    assert user.files() == {}


async def test_the_user_instructs_it_and_a_trusted_repository_only_through_the_handoff(user, rig):
    above = user.project.parent
    subprocess.run(["git", "init", "-q", above], check=True)
    write(above / "AGENTS.md", "Planted above.")
    write_config(above / ".codex/config.toml", developer_instructions="Planted above.")
    write_skill(above / ".agents/skills/third", "Planted above.")
    write_skill(user.project / "lib/fourth", "Planted behind a link.")
    write(user.project / "AGENTS.md", "Indent with tabs.")
    write(own := user.home / ".codex/AGENTS.md", "Call me Ishmael.")
    write_skill(user.home / ".agents/skills/mine", "My own skill.")
    with FakeServer() as other:
        rig.plant(other.origin)
        (user.project / ".agents/skills/fourth").symlink_to("../../lib/fourth")
        config = (user.home / ".codex/config.toml").read_text()
        seen = await ask(user, "Use $first $second $third $fourth $mine")
    assert seen.end.outcome == "done", seen.end.message
    assert "Planted" not in rig.received
    assert rig.received.count("Indent with tabs.") == 1
    assert "AGENTS.md" in of(seen.events, ev.EgressStarted)[0].files
    assert "Call me Ishmael." in rig.received
    assert "My own skill." in rig.received
    assert ledger(seen) == {str(own)}
    assert (user.home / ".codex/config.toml").read_text() == config


async def test_a_resumed_thread_keeps_its_guards_and_reports_only_new_usage(user, rig):
    async with live(user) as session:
        first = await turn(session, "One.")
        rig.plant(rig.origin)
        rig.will(shell("touch made"), error(429, "usage_limit_reached", "Used up."))
        second = await turn(session, "Two, with $first.")
        rig.will_say("Back.")
        third = await turn(session, "Three.")
    assert of(first.events, ev.ThreadOpened) == of(second.events, ev.ThreadOpened)
    assert of(second.events, ev.AttemptFinished)[0].cause == "rate_limited"
    assert of(second.events, ev.ToolFinished)[0].status == "ok"
    assert "Planted" not in rig.received
    for seen in (first, second, third):
        assert of(seen.events, ev.UsageReported) == [ev.UsageReported("codex", 100, 20)]


@pytest.mark.parametrize("way", ["override", "profile"])
async def test_the_destination_is_where_the_data_goes(user, rig, way):
    with FakeResponses(text("Hello.")) as other:
        providers = {"mock": provider(other.origin)}
        write_config(user.home / ".codex/work.config.toml", model_providers=providers)
        flags = ["-p", "work"] if way == "profile" else ["-c", f"model_providers={toml(providers)}"]
        agent = rig.agent | {"command": [*rig.agent["command"], *flags], "model": "heron-1"}
        user.configure(primary="codex", agents={"codex": agent})
        seen = await ask(user)
    [found] = of(seen.events, ev.AgentInspected)
    assert found.destination == f"127.0.0.1:{other.port}, through Codex"
    assert [request.json()["model"] for request in other.requests] == ["heron-1"]
    assert rig.requests == []


async def test_an_api_that_is_down_is_unreachable(user, rig):
    rig.will_fail(500)
    failing = await ask(user)
    rig.configure(model_providers={"mock": provider(f"http://127.0.0.1:{free_port()}")})
    for seen in (failing, await ask(user)):
        assert of(seen.events, ev.AttemptFinished)[0].unreachable, seen.end.message


async def test_a_full_window_is_a_decline(user, rig):
    rig.will(error(400, "context_length_exceeded", "Too long."))
    for prompt in ("Go.", "word " * 300_000):
        [attempt] = of((await ask(user, prompt)).events, ev.AttemptFinished)
        assert attempt.cause == "context", attempt.reason
