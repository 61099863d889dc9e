import os

import anyio
import pytest

from sayso.config.agents import AcpAgent
from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Declined, Done, Failed
from sayso.engines.acp.engine import AcpEngine
from sayso.events import (
    Replied,
    SaysoError,
    ThreadOpened,
    ToolFinished,
    ToolStarted,
    UsageReported,
    Warned,
)
from sayso.privacy import Privacy, Redactor, Secrets
from support.acp_agent import END, FakeAcpAgent, ask, request, say, total, update
from support.host import RecordingHost, run_engine


class Agent(FakeAcpAgent):
    def __init__(self, user, name="agent"):
        super().__init__(user, name)
        self.engine = AcpEngine("agent", AcpAgent(command=(name,)), user.project)
        self.host = RecordingHost(user.project)
        self.host.off_machine = True

    async def run(self, *frames, prompt="hello", end=END):
        self.will(*frames, end=end)
        return await run_engine(self.engine, prompt, self.host)


@pytest.fixture
def agent(user):
    return Agent(user)


async def test_inspection_does_not_start_it(agent):
    assert (await agent.engine.inspect()).unavailable is None
    assert agent.heard == []


async def test_updates_become_events_in_order(agent):
    output = [{"type": "content", "content": {"type": "text", "text": "x = 1"}}]
    ending = await agent.run(
        say("Hm.", "agent_thought_chunk"),
        say("Let me "),
        say("look \ud83d"),
        update("tool_call", toolCallId="1", kind="read", locations=[{"path": "a.py"}]),
        update("tool_call_update", toolCallId="1", status="completed", content=output),
        update("something_new"),
        say("Done."),
        update("usage_update", used=1, size=9, cost={"amount": 0.5, "currency": "USD"}),
        end={"result": {"stopReason": "end_turn", "usage": {"inputTokens": 7, "outputTokens": 3}}},
    )
    first, started, finished, last, usage = agent.host.events
    assert ending == Done()
    assert (first, last) == (Replied("agent", "Let me look ?", "Hm."), Replied("agent", "Done."))
    assert (type(started), started.kind, started.subject) == (ToolStarted, "read", "a.py")
    assert finished == ToolFinished(started.call, "ok", "x = 1", ("a.py",))
    assert usage == UsageReported("agent", 7, 3, 0.5)
    assert agent.host.sent == [(5, ("a.py",))]
    assert agent.host.edited == [(None, None)]


async def test_only_file_tools_inside_the_workspace_go_unasked(agent):
    await agent.run(
        ask("read", path="a.py"),
        ask("edit", path="a.py"),
        ask("search", pattern="x"),
        ask("read", path="../a.py"),
        ask("edit", path=".git/config"),
        ask("execute", command="make"),
        ask("fetch", url="http://127.0.0.1/"),
        ask(None, path="a.py"),
        ask("teleport", path="a.py"),
        ask("read", path="a.py", command="make"),
        ask("search", pattern="../*"),
        ask("delete", path="src"),
    )
    assert agent.choices == ["allow_once"] * 3 + ["reject_once"] * 9
    kinds = [kind for kind, *_ in agent.host.asked]
    assert kinds == ["read", "write", "shell", "egress", *["tool"] * 5]


async def test_a_standing_yes_is_never_given(agent):
    agent.host.allow = True
    await agent.run(ask("execute", command="a"), ask("execute", ["allow_always"], command="b"))
    assert agent.choices == ["allow_once", None]


@pytest.mark.parametrize("off_machine", [True, False])
async def test_a_private_file_is_denied_unasked_off_the_machine(user, agent, off_machine):
    (user.project / ".env").write_text("swordfish")
    (user.project / "link").symlink_to(".env")
    agent.host.allow, agent.host.off_machine = True, off_machine
    await agent.run(
        ask("read", path="link"),
        ask("edit", path=".env"),
        ask("execute", command="cat <'.env'"),
        request("fs/read_text_file", path=str(user.project / "link")),
    )
    assert str(agent.answers).count("reject_once") == 3 * off_machine
    assert ("swordfish" in str(agent.heard)) != off_machine
    assert bool(agent.host.asked) != off_machine


@pytest.mark.parametrize("off_machine", [True, False])
async def test_a_link_with_a_private_name_is_private(user, agent, off_machine):
    (user.project / "dev").write_text("swordfish")
    (user.project / ".env").symlink_to("dev")
    agent.host.allow, agent.host.off_machine = True, off_machine
    await agent.run(
        ask("read", path=".env"),
        ask("execute", command="cat .env"),
        request("fs/read_text_file", path=str(user.project / ".env")),
    )
    assert str(agent.answers).count("reject_once") == 2 * off_machine
    assert ("swordfish" in str(agent.heard)) != off_machine
    assert agent.host.recorded(ToolFinished)[0].files == (() if off_machine else (".env", "dev"))


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("sub/AGENTS.md", "../diary"),
        ("sub/deep/CLAUDE.md", ".env"),
        ("sub/CONTEXT.md", ".git/config"),
    ],
)
async def test_opencode_may_not_read_below_instructions_that_lead_astray(user, name, target):
    for folder in ("sub/deep", ".git"):
        (user.project / folder).mkdir(parents=True)
    (user.project / target).write_text("swordfish")
    for link in (name, "AGENTS.md"):
        (user.project / link).symlink_to(user.project / target)
    agent = Agent(user, "opencode")
    agent.host.allow = True
    await agent.run(ask("read", filePath="sub/deep/a.py"), ask("read", filePath="b.py"))
    assert agent.choices == ["reject_once", "allow_once"]
    assert name in agent.host.recorded(Warned)[0].text


async def test_the_instructions_that_opencode_adds_to_a_read_are_declared_with_it(user):
    for folder in ("sub", "lib"):
        (user.project / folder).mkdir()
    (user.project / "sub/link").symlink_to("../lib")
    (user.project / "lib/a.py").write_text("123")
    (user.project / "sub/AGENTS.md").write_text("12")
    agent = Agent(user, "opencode")
    await agent.run(ask("read", filePath="sub/link/a.py"))
    assert agent.host.sent == [(5, ("lib/a.py", "sub/AGENTS.md"))]


async def test_files_are_served_with_secrets_withheld_and_not_written_over(user, agent):
    (user.project / "a.py").write_text(text := "one\nkey = swordfish\nthree\n")
    agent.host.redact = Redactor(Secrets(Privacy("/")), {"swordfish": "a key"}).used
    await agent.run(
        request("fs/read_text_file", path="a.py", line=2, limit=1),
        request("fs/write_text_file", path="a.py", content="key = [withheld]\n"),
        request("fs/write_text_file", path="new/b.py", content="b\r\n"),
        request("fs/write_text_file", path="../c.py", content="c"),
        request("fs/read_text_file", path="missing.py"),
    )
    assert agent.answers == [{"content": "key = [withheld]\n"}, None, {}, None, None]
    assert user.files() == {"a.py": text.encode(), "new/b.py": b"b\r\n"}
    assert not (user.project.parent / "c.py").exists()
    assert agent.host.sent == [(17, ("a.py",))]


async def test_nothing_more_is_given_once_the_grant_has_ended(user, agent):
    async def refuse(*_):
        raise SaysoError("Its grant has ended.")

    (user.project / "a.py").write_text("heron")
    agent.host.declare_egress = refuse
    ending = await agent.run(request("fs/read_text_file", path="a.py"))
    assert ending == Failed("Its grant has ended.")
    assert "heron" not in str(agent.heard)


async def test_cancelling_withdraws_the_question_and_ends_the_agent(agent):
    async def cancel(*_):
        scope.cancel()
        await anyio.sleep_forever()

    agent.host.permit = cancel
    with anyio.CancelScope() as scope:
        await agent.run(ask("execute", command="make"))
    assert agent.heard[-1]["method"] == "session/cancel"
    assert agent.answers == []
    with pytest.raises(ProcessLookupError):
        os.kill(agent.heard[0]["pid"], 0)


async def test_a_death_during_a_question_is_a_crash(agent):
    agent.host.permit = lambda *_: anyio.sleep_forever()
    ending = await agent.run(ask("execute", command="make") | {"id": 1}, {"signal": 9})
    assert ending.cause == "crashed"


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        ({"result": {"stopReason": "refusal"}}, "gave_up"),
        ({"result": {"stopReason": "max_turn_requests"}}, "stuck"),
        ({"error": {"code": -32603, "message": "Oh", "data": {"status": 429}}}, "rate_limited"),
        ({"error": {"code": -32603, "message": "Prompt is too long"}}, "context"),
    ],
)
async def test_declines_have_their_cause(agent, end, cause):
    ending = await agent.run(end=end)
    assert (type(ending), ending.cause) == (Declined, cause)


async def test_a_missing_login_is_told_in_the_agents_own_words(agent):
    agent.offers = {"authMethods": [{"id": "a", "name": "A", "description": "Run `agent login`"}]}
    agent.script = {"session/new": [{"error": {"code": -32000, "message": "No"}}]}
    assert "Run `agent login`" in (await agent.run()).message


async def test_a_loaded_thread_is_not_logged_or_paid_for_again(agent):
    agent.offers = {"agentCapabilities": {"loadSession": True}}
    agent.script = {"session/load": [say("Old."), {"result": None}]}
    await agent.run(total(0.25))
    thread = agent.host.recorded(ThreadOpened)[-1].thread
    await agent.run(say("New."), total(1), prompt=Brief("more", thread=thread))
    assert [e.text for e in agent.host.recorded(Replied)] == ["New."]
    assert [e.cost_usd for e in agent.host.recorded(UsageReported)] == [0.25, 0.75]


async def test_an_agent_that_counts_afresh_is_paid_for_each_time(agent):
    agent.offers = {"agentCapabilities": {"loadSession": True}}
    agent.script = {"session/load": [{"result": None}]}
    thread = None
    for amount in (0.3, 0.3, 0.2):
        await agent.run(total(amount), prompt=Brief("more", thread=thread))
        thread = agent.host.recorded(ThreadOpened)[-1].thread
    assert [e.cost_usd for e in agent.host.recorded(UsageReported)] == [0.3, 0.3, 0.2]
    assert agent.host.unknown_costs == 0


@pytest.mark.parametrize(
    ("frames", "costs"),
    [([], []), ([say("So")], [None]), ([total(0.5), say("So")], [0.5])],
)
async def test_work_that_is_cut_off_has_an_unknown_cost(agent, frames, costs):
    await agent.run(*frames, {"signal": 9})
    assert [e.cost_usd for e in agent.host.recorded(UsageReported)] == costs
    assert agent.host.unknown_costs == len(costs)


async def test_a_prompt_that_looks_like_a_command_is_previewed_with_its_lead_in(agent):
    await agent.run(prompt=" /logout")
    [block] = agent.heard[-1]["params"]["prompt"]
    assert block["text"] == agent.engine.compose(Brief(" /logout")).text == "The task:\n\n /logout"


def test_only_the_mention_of_a_real_file_is_escaped(user, agent):
    (user.home / "diary").touch()
    (user.project / "a b").touch()
    handoff = agent.engine.compose(Brief('See @~/diary, @"a b" and\n@dataclass'))
    assert handoff.text == 'See \\@~/diary, \\@"a b" and\n@dataclass'


async def test_opencode_under_another_name_is_given_no_prompt(agent):
    agent.offers = {"agentInfo": {"name": "OpenCode"}}
    assert "Call the program `opencode`" in (await agent.run()).message
    assert agent.heard[-1]["method"] == "initialize"


@pytest.mark.parametrize(
    ("name", "text"),
    [(".opencode/plugin/a.ts", ""), ("opencode.jsonc", '{"plugi\\u006e": ["./a.js"]}')],
)
async def test_opencode_is_not_started_beside_a_repositorys_plugins(user, name, text):
    (path := user.project / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    agent = Agent(user, "opencode")
    assert name in (await agent.run()).message
    assert agent.heard == []


def test_opencodes_destination_is_the_host_in_its_users_settings(user, monkeypatch):
    monkeypatch.setenv("WHERE", "me:secret@llm.example:8443")
    (folder := user.home / ".config/opencode").mkdir(parents=True)
    (folder / "opencode.json").write_text('{"model": "work/big"}')
    engine = Agent(user, "opencode").engine
    assert engine.destination() == "work, through opencode"
    (folder / "opencode.jsonc").write_text(
        '// Mine\n{"provider": {"work": {"options": {"baseURL": "https://{env:WHERE}/v1",},},},}'
    )
    assert engine.destination() == "llm.example:8443, through opencode"
