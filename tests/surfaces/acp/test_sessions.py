import asyncio

import acp
import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.session.attach.socket import is_live
from sayso.surfaces import slash
from support.model import DONE, call, delta
from support.session import of, script, stored


def routing(options):
    return options[0]["currentValue"]


async def test_a_turn_shows_thoughts_tools_and_diffs_before_it_ends(editor, model, user):
    path = user.project / "calc.py"
    path.write_text("a = 1\ntotal = 1 - 2\n")
    model.script = [
        call("read_file", path="calc.py"),
        call("edit_file", path="calc.py", old="-", new="+"),
        [
            delta(reasoning_content="A sign."),
            delta(content="Fixed "),
            delta("stop", content="it."),
            DONE,
        ],
    ]
    assert await editor.prompt(await editor.new(), "fix it") == "end_turn"
    assert (editor.chunks("agent_thought"), editor.text) == ("A sign.", "Fixed it.")
    assert editor.chunks("user_message") == ""
    assert [(c["kind"], c["locations"]) for c in editor.updates("tool_call")] == [
        ("read", [{"path": str(path)}]),
        ("edit", [{"path": str(path)}]),
    ]
    last = editor.updates("tool_call_update")[-1]
    assert last["status"] == "completed"
    assert last["content"][0] == {
        "type": "diff",
        "path": str(path),
        "oldText": "a = 1\ntotal = 1 - 2\n",
        "newText": "a = 1\ntotal = 1 + 2\n",
    }


async def test_edits_outside_any_tool_call_get_a_call_of_their_own(editor, configure, user):
    configure(agents={"local": script("echo hi > new.txt")}, escalation_agent="local")
    await editor.prompt(await editor.new(), "go")
    [edit] = editor.updates("tool_call")
    assert (edit["kind"], edit["status"]) == ("edit", "completed")
    assert edit["content"] == [
        {"type": "diff", "path": str(user.project / "new.txt"), "newText": "hi\n"}
    ]


async def test_start_up_warnings_follow_the_response(editor, user, model):
    user.configure(agents={"local": model.agent()}, escalation_agent="clod")
    server = acp.schema.SseMcpServer(type="sse", name="files", url=model.url, headers=[])
    await editor.new(mcp_servers=[server])
    await editor.wait_for("The MCP server files is not used")
    assert "clod" in editor.text
    assert "sessionId" in editor.frames[1]["result"]


async def test_load_replays_before_it_responds_and_resume_does_not(open_editor, model):
    model.script = [("Looking.", call("read_file", path=".")), "Nothing there."]
    async with open_editor() as first:
        session = await first.new()
        await first.prompt(session, "what is here?")
    async with open_editor() as second:
        await second.load(session)
        before_response = second.frames[1 : [("id" in f) for f in second.frames].index(True, 1)]
        assert [frame["params"]["update"]["sessionUpdate"] for frame in before_response] == [
            "user_message_chunk",
            "agent_message_chunk",
            "tool_call",
            "tool_call_update",
            "agent_message_chunk",
        ]
        assert second.text == first.text
    async with open_editor() as third:
        await third.resume(session)
        await third.prompt(session, "sure?")
        assert third.text == "ok"
    assert "what is here?" in str(model.chats[-1])


async def test_only_an_exact_id_names_a_session(editor):
    session = await editor.new()
    log = find_home().sessions / f"{session}.db"
    for name in ("last", session[:6], f" {session}", str(log), f"../sessions/{session}", "", "\0"):
        with pytest.raises(acp.RequestError, match="does not exist") as raised:
            await editor.load(name)
        assert raised.value.code == -32002


async def test_two_loads_at_once_open_the_session_once(editor):
    session = await editor.new()
    await editor.agent.close_session(session_id=session)
    await asyncio.gather(editor.load(session), editor.load(session))
    await editor.prompt(session, "hello")
    assert editor.text == "ok"


async def test_sessions_run_side_by_side_and_close_alone(editor, model, cloud):
    one, two = await asyncio.gather(editor.new(), editor.new())
    waiting = editor.prompt(one, "/escalate help")
    dialog = await editor.question()
    assert await editor.prompt(two, "hello") == "end_turn"

    await editor.agent.close_session(session_id=one)
    await dialog.withdrawn()
    assert await waiting == "cancelled"
    assert of(stored(one), ev.PermissionDenied)[0].reason == "cancelled"
    assert not is_live(find_home(), one)
    with pytest.raises(acp.RequestError, match="is not open here"):
        await editor.prompt(one, "hello")
    assert await editor.prompt(two, "hello") == "end_turn"
    assert (editor.chunks("agent_message", two), cloud.requests) == ("okok", [])


async def test_list_filters_by_folder_and_pages(editor, user, monkeypatch):
    monkeypatch.setattr("sayso.surfaces.acp.agent.PAGE_SIZE", 2)
    here = [await editor.new() for _ in range(3)]
    await editor.agent.new_session(cwd=str(user.home))
    await editor.prompt(here[0], "name me")

    first = await editor.agent.list_sessions(cwd=f"{user.project}/")
    second = await editor.agent.list_sessions(cwd=str(user.project), cursor=first.next_cursor)
    assert (len(first.sessions), second.next_cursor) == (2, None)
    titles = {entry.session_id: entry.title for entry in first.sessions + second.sessions}
    assert titles == {here[0]: "name me", here[1]: None, here[2]: None}
    with pytest.raises(acp.RequestError, match="cursor"):
        await editor.agent.list_sessions(cursor="-1")


async def test_routing_is_an_option_that_follows_the_slash_commands(editor):
    session = await editor.new()
    assert routing(editor.frames[1]["result"]["configOptions"]) == "auto"
    chosen = await editor.agent.set_config_option("routing", session, "escalation")
    assert chosen.config_options[0].current_value == "escalation"
    assert of(stored(session), ev.Pinned) == [ev.Pinned("escalation", "acp", by_editor=True)]

    await editor.prompt(session, "/primary")
    assert "Pinned to the primary agent" in editor.text
    assert routing(editor.updates("config_option_update")[-1]["configOptions"]) == "primary"
    with pytest.raises(acp.RequestError, match="auto, primary or escalation"):
        await editor.agent.set_config_option("routing", session, "cloud")


async def test_every_slash_command_is_offered_and_none_reaches_the_model(editor, model):
    session = await editor.new()
    for typed, shown in {
        "/help": "/revoke [AGENT]",
        "/grants": "No grant is in force",
        "/revoke nobody": "There is no agent",
        "/escalte": "Did you mean /escalate?",
    }.items():
        assert await editor.prompt(session, typed) == "end_turn"
        assert shown in editor.text
    [offered] = editor.updates("available_commands_update")
    assert [command["name"] for command in offered["availableCommands"]] == list(slash.COMMANDS)
    assert model.chats == []


async def test_failures_are_errors_with_their_message(editor, model, user):
    model.script = [400]
    session = await editor.new()
    with pytest.raises(acp.RequestError, match="scripted error 400"):
        await editor.prompt(session, "hello")
    with pytest.raises(acp.RequestError, match="Remove the audio"):
        await editor.prompt(
            session,
            "look",
            acp.schema.AudioContentBlock(type="audio", data="AAAA", mime_type="audio/wav"),
        )
    for cwd in ("project", str(user.project / "missing"), "/\0"):
        with pytest.raises(acp.RequestError, match="absolute path of a folder"):
            await editor.agent.new_session(cwd=cwd)
    (user.data / "config.toml").write_text("primary = ")
    with pytest.raises(acp.RequestError, match=r"config\.toml"):
        await editor.new()
    assert await editor.prompt(session, "hello") == "end_turn"
