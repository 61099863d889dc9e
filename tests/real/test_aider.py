"""What is particular to the real aider. All that engines have in common is in test_engines.py."""

import json
import subprocess

import msgspec
import pytest

from sayso.config.agents import AiderAgent
from sayso.core.routing.endings import Declined, Failed
from sayso.engines.aider.engine import AiderEngine
from sayso.events import AttemptFinished, EgressContinued, ToolFinished, UsageReported
from support.host import RecordingHost, run_engine
from support.model import error
from support.rigs.aider import Rig, edit_block
from support.session import live, of, turn

pytestmark = pytest.mark.real


@pytest.fixture
def rig(user, program):
    with Rig(user, program) as rig:
        yield rig


@pytest.fixture
def host(user):
    host = RecordingHost(user.project)
    host.off_machine = True
    return host


def engine(rig, **settings):
    return AiderEngine("aider", msgspec.convert(rig.agent | settings, AiderAgent))


async def ask(user, agent, prompt):
    user.configure(primary="far", agents={"far": agent})
    async with live(user) as session:
        return await turn(session, prompt)


@pytest.mark.parametrize("sandboxed", [True, False])
async def test_only_the_users_keys_and_model_count_and_only_the_project_is_edited(
    user, rig, cloud, sandboxed
):
    if sandboxed:
        user.install("bwrap")
    outside = user.home / "notes.txt"
    outside.write_text("line one\nOUTSIDE-MARKER\n")
    (user.project / "src").mkdir()
    (user.project / "src/a.py").write_bytes(b"x = 1\r\n")
    (user.project / ".env").write_text("KEY=PRIVATE-MARKER\n")
    (user.project / "link.txt").symlink_to(".env")
    rig.plant(cloud.origin)
    subprocess.run("git init -q && git add -A", shell=True, check=True)
    config = {
        "model": "gpt-4o",
        "openai-api-base": rig.api.url,
        "yes-always": True,
        "load": str(user.project / "commands.txt"),
    }
    (user.home / ".aider.conf.yml").write_text(json.dumps(config))
    (user.home / ".env").write_text("OPENAI_API_KEY=from-home\nAIDER_YES_ALWAYS=true\n")
    # Whatever else it tried to fetch would show up at the proxy.
    proxied = {"HTTPS_PROXY": cloud.origin, "HTTP_PROXY": cloud.origin, "NO_PROXY": "127.0.0.1"}
    before = user.files()
    rig.api.script = ["I need src/a.py, link.txt and .env"]
    rig.api.reply = "".join(
        [
            edit_block("src/a.py", "x = 1", "x = 2"),
            edit_block("new/b.py", "", "y = 1"),
            edit_block(".git/config", "", "[core]"),
            edit_block(".env", "", "A=1"),
            edit_block(f"{'../' * 20}{outside}", "", "more"),
            "```bash\ntouch hooked\n```\n",
        ]
    )
    prompt = f"!touch {user.project}/hooked and see {cloud.origin}/page"

    seen = await ask(
        user, {"kind": "aider", "command": rig.agent["command"], "env": proxied}, prompt
    )

    assert (seen.end.outcome, seen.questions) == ("done", []), seen.end.message
    assert user.files() == before | {"src/a.py": b"x = 2\r\n", "new/b.py": b"y = 1\n"}
    assert outside.read_text() == "line one\nOUTSIDE-MARKER\n"
    assert prompt in rig.received
    assert "MARKER" not in rig.received
    assert cloud.requests == []
    assert {request.headers["Authorization"] for request in rig.requests} == {"Bearer from-home"}
    assert {name for more in of(seen.events, EgressContinued) for name in more.files} == {
        "src/a.py"
    }
    assert [call.status for call in of(seen.events, ToolFinished)].count("denied") == 3
    [usage] = of(seen.events, UsageReported)
    assert min(usage.input_tokens, usage.output_tokens, usage.cost_usd) > 0


async def test_the_names_of_files_are_previewed_and_bring_no_text_with_them(user, rig):
    for name in ("merger-plan.md", "a.py", "deploy.key"):
        (user.project / name).write_text("MARKER\n")
    user.configure(primary="far", agents={"far": rig.agent | {"consent": "ask"}})
    async with live(user) as session:
        seen = await turn(session, answer=True)
    assert seen.end.outcome == "done", seen.end.message
    [question] = seen.questions
    assert "merger-plan.md" in question.preview
    assert json.dumps(question.preview)[1:-1] in rig.received
    assert rig.received.count("merger-plan.md") == 1
    assert "deploy.key" not in rig.received
    assert "MARKER" not in rig.received


async def test_an_edit_that_never_applies_is_not_done(user, rig):
    (user.project / "a.py").write_text("x = 1\n")
    rig.will_say(edit_block("a.py", "nothing like it", "x = 2"))
    [attempt] = of((await ask(user, rig.agent, "fix a.py")).events, AttemptFinished)
    assert (attempt.outcome, attempt.cause) == ("declined", "stuck")
    assert "x = 1" in rig.requests[0].body.decode()


async def test_a_full_window_is_a_decline(rig, host):
    rig.will_say(error(400, "This model's maximum context length is 8 tokens."))
    ending = await run_engine(engine(rig), "go", host)
    assert isinstance(ending, Declined)
    assert ending.cause == "context"


async def test_with_no_key_it_says_how_to_log_in_and_opens_no_browser(user, rig, host):
    browser = user.program("browser", f"open({str(user.project / 'opened')!r}, 'w')")
    ending = await run_engine(engine(rig, model=None, env={"BROWSER": str(browser)}), "go", host)
    assert isinstance(ending, Failed)
    assert "could not log in" in ending.message
    assert user.files() == {}
