"""The Codex engine, against a small program that plays back frames."""

import json

import pytest

from sayso.config.agents import CodexAgent
from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Declined, Done, Failed
from sayso.engines.codex.engine import CodexEngine
from sayso.events import Replied, SaysoError, ToolFinished, ToolStarted, UsageReported, Warned
from support.host import RecordingHost, run_engine
from support.session import live, turn

THREAD = "01a2af0d-cd80-7b51-92ac-e888297045c7"
STARTED = {"type": "thread.started", "thread_id": THREAD}
COMPLETED = {"type": "turn.completed", "usage": {"input_tokens": 300, "output_tokens": 50}}


def item(kind, **fields):
    return {"type": "item.completed", "item": {"id": "item_0", "type": kind, **fields}}


def command(line, output="", code=0):
    status = "completed" if code == 0 else "failed"
    fields = {"aggregated_output": output, "exit_code": code, "status": status}
    return item("command_execution", command=f"/bin/bash -lc '{line}'", **fields)


def failed(message):
    return {"type": "turn.failed", "error": {"message": message}}


REJECTED = command("pip install x", code=None)
EDITED = item("file_change", changes=[{"path": "a.py"}], status="completed")


@pytest.fixture
def host(user):
    return RecordingHost(user.project)


@pytest.fixture
def codex(user):
    def make(*frames, then=""):
        (user.home / "frames").write_text("".join(f"{json.dumps(frame)}\n" for frame in frames))
        path = user.bin / "codex"
        path.write_text(f'#!/bin/sh\necho "$*" >~/argv; cat >~/stdin; cat ~/frames\n{then}\n')
        path.chmod(0o755)
        return CodexEngine("codex", CodexAgent(), user.project)

    return make


async def test_items_become_events(user, codex, host):
    (user.project / "a.py").write_text("total = 1\n")
    (user.project / "b.py").write_text("only listed\n")
    engine = codex(
        STARTED,
        {"type": "something.new"},
        item("reasoning", text="Hm."),
        command("cat a.py; ls b.py", "total = 1\nb.py\n"),
        item("agent_message", text="Seen."),
        COMPLETED,
    )
    assert await run_engine(engine, "a heron", host) == Done()
    assert (user.home / "stdin").read_text() == "a heron"
    assert "heron" not in (user.home / "argv").read_text()
    assert host.recorded(Replied) == [Replied("codex", "Seen.", "Hm.")]
    assert host.recorded(ToolStarted)[0].subject == "cat a.py; ls b.py"
    assert host.sent == [(15, ("a.py",))]


@pytest.mark.parametrize(
    ("frames", "ending"),
    [([REJECTED], Declined), ([EDITED, REJECTED], Done), ([REJECTED, command("true")], Done)],
)
async def test_a_rejection_always_warns_and_declines_if_nothing_got_done(
    codex, host, frames, ending
):
    assert isinstance(await run_engine(codex(*frames, COMPLETED), "go", host), ending)
    assert "pip install x" in host.recorded(Warned)[0].text
    assert "denied" in [call.status for call in host.recorded(ToolFinished)]


async def test_a_resumed_thread_reports_only_its_new_usage(user, codex, host):
    engine = codex(STARTED, COMPLETED)
    assert not await engine.remembers(THREAD)
    (folder := user.home / ".codex/sessions/2026/01/02").mkdir(parents=True)
    total = {"total_token_usage": {"input_tokens": 100, "output_tokens": 20}}
    lines = json.dumps({"payload": {"info": total}}) + '\n{"payl'
    (folder / f"rollout-then-{THREAD}.jsonl").write_text(lines)
    assert await engine.remembers(THREAD)
    assert not await engine.remembers("*")
    await run_engine(engine, Brief("go", thread=THREAD), host)
    assert (user.home / "argv").read_text().endswith(f" resume {THREAD} -\n")
    assert host.recorded(UsageReported) == [UsageReported("codex", 200, 30)]


async def test_a_blocked_command_that_only_the_threads_file_shows_is_told(user, codex, host):
    read, blocked = "log:\n\tPermission denied\n", "hi\ntouch: x: Read-only file system\n"
    outputs = [json.dumps({"output": output}) for output in (read, blocked)]
    (folder := user.home / ".codex/sessions/2026/01/02").mkdir(parents=True)
    lines = (json.dumps({"payload": {"output": [{"text": text}]}}) for text in outputs)
    (folder / f"rollout-then-{THREAD}.jsonl").write_text("\n".join(lines))
    await run_engine(codex(STARTED, command("cat log", read), COMPLETED), "go", host)
    [warned] = host.recorded(Warned)
    assert warned.text.endswith("blocked: touch: x: Read-only file system")
    assert sum(size for size, _ in host.sent) == len("".join(outputs))


@pytest.mark.parametrize(("before", "unreachable"), [([], True), ([command("ls")], False)])
async def test_a_server_error_is_an_outage_only_before_any_work(codex, host, before, unreachable):
    said = "unexpected status 503 Service Unavailable, url: https://api.test"
    engine = codex(*before, failed(said.replace("//", "//me:pw@") + "/v1?key=k"))
    assert await run_engine(engine, "go", host) == Failed(f"Codex failed: {said}", unreachable)


async def test_a_missing_key_says_how_to_log_in(codex, host):
    ending = await run_engine(codex(failed("Missing environment variable: `KEY`.")), "go", host)
    assert "codex login" in ending.message


async def test_a_program_that_does_not_finish_its_turn_is_no_success(user, codex, host):
    assert (await run_engine(codex(then=": >.aws; kill -9 $$"), "go", host)).cause == "crashed"
    assert user.files() == {}
    assert "bad config" in (await run_engine(codex(then="echo bad config >&2"), "go", host)).message
    garbled = await run_engine(codex(then="echo hello; sleep 100"), "go", host)
    assert "cannot read" in garbled.message


async def test_it_is_stopped_when_nothing_more_may_be_sent(codex, host):
    async def refuse(size, files=()):
        raise SaysoError("Its grant has ended.")

    host.declare_egress = refuse
    engine = codex(command("ls", "a.py"), then="sleep 100")
    with pytest.RaisesGroup(pytest.RaisesExc(SaysoError, match="Its grant has ended")):
        await run_engine(engine, "go", host)


async def test_it_says_how_to_install_it(user):
    found = await CodexEngine("codex", CodexAgent(), user.project).inspect()
    assert found.unavailable == "not_installed"
    assert "@openai/codex" in found.detail


@pytest.mark.parametrize(
    ("config", "flags", "expected"),
    [
        ("", "", "OpenAI"),
        ("not toml", "", "OpenAI"),
        ('openai_base_url = "https://me:pw@gate.test/v1?key=k"', "", "gate.test"),
        ('model_provider = "a"\nmodel_providers.a.base_url = "http://a.test"', "", "a.test"),
        ('model_providers.b.base_url = "http://b.test"', "--config=model_provider=b", "b.test"),
        ('openai_base_url = "http://a.test"', "-copenai_base_url=http://c.test", "c.test"),
        ("", "-c model_provider=amazon-bedrock", "the provider amazon-bedrock"),
    ],
)
def test_the_destination_follows_the_users_settings(user, config, flags, expected):
    (user.home / "config.toml").write_text(config)
    agent = CodexAgent(command=f"codex {flags}", env={"CODEX_HOME": str(user.home)})
    assert CodexEngine("codex", agent, user.project).destination() == f"{expected}, through Codex"


@pytest.mark.parametrize(
    ("kind", "version", "needed"), [("codex", "0.140.0", "0.177.3"), ("aider", "0.85.9", "0.86.2")]
)
async def test_an_old_program_is_refused_before_any_question(user, model, kind, version, needed):
    starts = user.home / "starts"
    note = f"import sys; print(*sys.argv[1:], file=open({str(starts)!r}, 'a'))"
    user.program(kind, f"{note}; print('{kind} {version}')")
    user.configure(escalation_agent=kind, agents={"local": model.agent(), kind: {"consent": "ask"}})
    async with live(user) as session:
        seen = await turn(session, order="escalation", answer=True)
    assert f"is at version {version}, and sayso needs {needed}" in seen.end.message
    assert (seen.questions, starts.read_text()) == ([], "--version\n")


async def test_a_version_that_passed_is_not_asked_for_again(user, codex):
    engine = codex(then="echo codex-cli 0.177.3; echo >>~/starts")
    assert [(await engine.inspect()).unavailable for _ in range(2)] == [None, None]
    assert (user.home / "starts").read_text() == "\n"
