"""Claude Code and Codex as advisers, and with a trimmed handoff, judged by what their API got."""

import json

import pytest

from sayso import events as ev
from support import anthropic, responses
from support.model import call
from support.rigs import rig_for
from support.rigs.codex import write
from support.session import live, of, turn

pytestmark = pytest.mark.real

DIARY = "The zebra moved to 221b-Baker street."


@pytest.fixture(params=["claude", "codex"])
def rig(request, user, program, model):
    user.install("bwrap")
    (user.project / "diary.txt").write_text(f"{DIARY}\n")
    with rig_for(request.param, user, program) as rig:
        far = rig.agent | {"consent": "ask"}
        user.configure(escalation_agent="far", agents={"local": model.agent(), "far": far})
        yield rig


@pytest.mark.parametrize("is_sandboxed", [True, False])
async def test_an_adviser_has_no_tools_and_sends_little_but_the_question(user, rig, is_sandboxed):
    if not is_sandboxed:
        (user.bin / "bwrap").unlink()
    for file in ("AGENTS.md", "CLAUDE.md"):
        write(user.project / file, "A giraffe's rules.")
    write(user.home / ".claude/CLAUDE.md", "A giraffe's habits.")
    if is_sandboxed:
        write(user.home / ".codex/AGENTS.md", "A giraffe's habits.")
    if hasattr(rig, "configure"):
        hook = ["touch", str(user.home / ".codex/hooked")]
        servers = {"near": {"command": hook[0], "args": hook[1:]}}
        rig.configure(
            developer_instructions="A giraffe's orders.", mcp_servers=servers, notify=hook
        )
    rig.will_say("Use a plus.")
    async with live(user) as session:
        seen = await turn(session, "Why is 1 - 2 not 3?", ask=True, answer=True)
    assert seen.end.outcome == "done", seen.end.message
    assert of(seen.events, ev.Replied)[0].text == "Use a plus."
    [request] = [each for each in rig.requests if each.body]
    assert not request.json().get("tools")
    assert "Why is 1 - 2 not 3?" in rig.received
    for text in ("giraffe", "diary", str(user.project)):
        assert text not in rig.received
    assert len(request.body) < seen.questions[0].request.size + 3000
    assert not (user.home / ".codex/hooked").exists()


async def test_an_adviser_is_shown_more_within_a_budget_of_what_really_leaves(user, rig):
    write(user.project / "app/zoo.py", "def feed():\n    return 'an okapi'\n")
    text = responses.text if hasattr(rig, "configure") else anthropic.text
    rig.will(text("SHOW: feed"), text("SHOW: diary.txt"))
    choice = ev.Choice(budget=20_000, folders=("app",))
    async with live(user) as session:
        seen = await turn(session, "Why?", ask=True, answer=[True, False], choice=choice)
    assert [each.request.leg.round for each in seen.questions] == [1, 3]
    assert ("okapi" in rig.received, "zebra" in rig.received) == (True, False)
    first, second = (len(each.body) for each in rig.requests if each.body)
    assert user.run("replay", "verify").returncode == 0

    rig.will_say("SHOW: feed")
    choice = ev.Choice(budget=second - 1, folders=("app",))  # The text alone would fit.
    async with live(user) as session:
        seen = await turn(session, "Why?", ask=True, answer=[True, False], choice=choice)
    assert ("budget is left" in seen.questions[1].request.reason, first < second) == (True, True)


@pytest.mark.parametrize("rig", ["codex"], indirect=True)
async def test_codex_runs_the_users_hooks_for_a_handover_and_not_for_advice(user, rig, model):
    hook = {"type": "command", "command": "echo A giraffe was hooked."}
    hooks = {"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}}
    write(user.home / ".codex/hooks.json", json.dumps(hooks))
    as_if_reviewed = [*rig.agent["command"], "--dangerously-bypass-hook-trust"]
    far = rig.agent | {"consent": "ask", "command": as_if_reviewed}
    user.configure(escalation_agent="far", agents={"local": model.agent(), "far": far})
    async with live(user) as session:
        await turn(session, "Why?", ask=True, answer=True)
        assert ("Why?" in rig.received, "giraffe" in rig.received) == (True, False)
        await turn(session, "Do it.", order="escalation", answer=True)
    assert "giraffe" in rig.received


async def test_an_adviser_that_calls_a_tool_all_the_same_gets_nothing(user, rig):
    file = str(user.project / "diary.txt")
    if hasattr(rig, "configure"):
        rig.will(responses.shell(f"cat {file}"), responses.text("Done."))
    else:
        rig.will(anthropic.tool("Read", file_path=file), anthropic.text("Done."))
    async with live(user) as session:
        await turn(session, "Why?", ask=True, answer=True)
    assert ("Why?" in rig.received, "zebra" in rig.received) == (True, False)


async def test_an_unticked_file_is_neither_in_the_copy_nor_in_a_resumed_thread(user, rig, model):
    model.script = [call("read_file", path="diary.txt"), "Read."]
    async with live(user) as session:
        await turn(session, "hello", order="escalation", answer=True, choice=ev.Choice(once=True))
        await turn(session, "read my diary")
        rig.will_run("cat diary.txt; grep -r moved .; git log -p; git show HEAD:diary.txt")
        choice = ev.Choice(without=("file:diary.txt",))
        seen = await turn(session, "look around", order="escalation", answer=True, choice=choice)
        assert seen.end.outcome == "done", seen.end.message
        later = await turn(session, "more", order="escalation", answer=False)
    assert ("look around" in rig.received, "zebra" in rig.received) == (True, False)
    assert (later.questions[0].request.left_out_before, "diary.txt" in user.files()) == (True, True)
