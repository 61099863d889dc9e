import json
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import events as ev
from sayso.engines.mcp import servers as lifecycle
from sayso.engines.mcp.servers import tool_name
from support.lifeline import Lifeline
from support.mcp import FakeMcp
from support.model import call
from support.session import live, of, send, turn
from support.user import SAYSO

pytestmark = pytest.mark.real

REAL = """
from mcp.server import MCPServer

server = MCPServer("sums")

@server.tool()
def add(a: int, b: int) -> int:
    "Add two numbers."
    return a + b

server.run()
"""


@pytest.fixture
def configure(user, model):
    def configure(servers, **settings):
        user.configure(agents={"local": model.agent()}, mcp=servers, **settings)

    return configure


@pytest.fixture
def notes(user):
    return FakeMcp(user)


def offered(model):
    return [tool["function"]["name"] for tool in model.chats[-1]["tools"][7:]]


def results(seen):
    return [(event.status, event.output) for event in of(seen.events, ev.ToolFinished)]


def warnings(seen):
    return " ".join(event.text for event in of(seen.events, ev.Warned))


def holding(line, command):
    return ["sh", "-c", f'{line.hold}; sleep 60 & exec "$@"', "sh", *command]


async def test_a_real_server_is_called_through_a_session(user, model, configure):
    configure({"sums": {"command": [sys.executable, "-c", REAL], "egress": "local"}})
    model.script = [call("sums__add", a=40, b=2), call("sums__add", a="x"), "done"]
    async with live(user) as session:
        seen = await turn(session, answer=True)
    request = seen.questions[0].request
    assert (request.kind, request.subject) == ("tool", 'add {"a":40,"b":2}')
    assert [status for status, _ in results(seen)] == ["ok", "failed"]
    assert model.chats[0]["tools"][7]["function"]["description"] == "Add two numbers."
    assert model.chats[1]["messages"][-1]["content"] == "42"


@pytest.mark.parametrize("egress", ["local", "cloud"])
@pytest.mark.parametrize("answer", [False, None])
async def test_without_a_yes_the_server_gets_no_call(user, model, configure, notes, egress, answer):
    configure({"notes": notes.settings(egress=egress)})
    model.script = [call("notes__add", text="mine")]
    async with live(user) as session:
        seen = await turn(session, answer=answer)
    assert results(seen)[0][0] == "denied"
    assert (len(notes.starts), notes.calls) == (1, [])


async def test_an_undeclared_server_is_egress_and_asks_each_time(user, model, configure, notes):
    configure({"notes": notes.settings()})
    long = "x" * 5000
    model.script = [call("notes__add", text=long), call("notes__add", text="b")]
    async with live(user) as session:
        seen = await turn(session, answer=True)
    first, _ = (question.request for question in seen.questions)
    assert (first.kind, first.destination) == ("egress", "the MCP server notes")
    assert long in first.subject
    assert len(of(seen.events, ev.EgressStarted)) == 2
    assert notes.calls == [("add", {"text": long}), ("add", {"text": "b"})]
    assert str(user.project) not in json.dumps(notes.heard)
    assert "roots" not in notes.heard[1]["params"]["capabilities"]


async def test_local_only_starts_only_what_is_declared_local(user, model, configure, notes):
    web, editors = FakeMcp(user, "web"), FakeMcp(user, "editors")
    configure({"notes": notes.settings(egress="local"), "web": web.settings()})
    async with live(user, local_only=True) as session:
        await send(session, ev.UseServers((ev.ToolServer("editors", tuple(editors.command)),)))
        seen = await turn(session)
    assert offered(model) == ["notes__add"]
    assert web.heard == editors.heard == []
    assert "local_only blocked the MCP server web" in warnings(seen)


async def test_a_client_cannot_take_a_configured_name(user, model, configure, notes):
    other = FakeMcp(user, "other")
    configure({"notes": notes.settings(egress="local")})
    model.script = [call("notes__add")]
    async with live(user) as session:
        await send(session, ev.UseServers((ev.ToolServer("Notes", tuple(other.command)),)))
        seen = await turn(session, answer=True)
    assert (len(notes.calls), other.heard) == (1, [])
    assert "your config has [mcp.notes]" in warnings(seen)


async def test_a_server_has_only_the_keys_that_it_is_given(user, configure, notes, monkeypatch):
    for name in ("OPENAI_API_KEY", "SAYSO_TELEGRAM_TOKEN", "ODD_NAME"):
        monkeypatch.setenv(name, "not-for-servers")
    configure({"notes": notes.settings(egress="local", env={"NOTES_KEY": "given"})})
    async with live(user) as session:
        await turn(session)
    [start] = notes.starts
    assert "not-for-servers" not in start["env"].values()
    assert (start["env"]["NOTES_KEY"], start["cwd"]) == ("given", str(user.project))


async def test_a_bare_name_is_not_looked_up_in_the_workspace(user, configure, notes, monkeypatch):
    (user.bin / "notes-server").rename(user.project / "notes-server")
    monkeypatch.setenv("PATH", f".::{user.bin}")
    configure({"notes": {"command": ["notes-server", *notes.command[1:]], "egress": "local"}})
    async with live(user) as session:
        seen = await turn(session)
    assert notes.heard == []
    assert "notes-server is not installed" in warnings(seen)


@pytest.mark.parametrize(
    ("server", "problem"),
    [
        ({"command": [""]}, "its command is empty"),
        ({"command": ["sh", "-c", "exit 3"]}, "it exited"),
        ({"command": ["sh"], "env": {"A=B": "c"}}, "illegal environment variable"),
        ({"command": ["sleep", "60"]}, "it did not answer"),
    ],
)
async def test_a_server_that_does_not_start_is_one_warning(
    user, configure, monkeypatch, server, problem
):
    if server["command"][0] == "sleep":
        monkeypatch.setattr(lifecycle, "START_S", 0.05)
    configure({"bad": server})
    async with live(user) as session:
        first, second = await turn(session), await turn(session)
    assert first.end.outcome == second.end.outcome == "done"
    assert problem in warnings(first)
    assert not warnings(second)


@pytest.mark.parametrize(
    ("expression", "status", "words"),
    [
        ("sys.exit()", "failed", "it exited"),
        ("'x' * 3_000_000", "ok", "bytes cut"),
        ("print('x' * 65_000_000)", "failed", "more than 64 MB"),
        ("'half \\ud83d'", "ok", "half ?"),
        ("{'content': [{'type': 'image', 'data': '', 'mimeType': 'image/png'}]}", "ok", "not text"),
        ("{'content': [], 'structuredContent': {'n': 1}}", "ok", '{"n": 1}'),
        ("{'content': 7}", "failed", "Error from the MCP server"),
    ],
)
async def test_no_result_ends_the_turn(user, model, configure, capfd, expression, status, words):
    configure({"odd": FakeMcp(user, "odd", {"go": expression}).settings(egress="local")})
    model.script = [call("odd__go"), "done"]
    async with live(user) as session:
        seen = await turn(session, answer=True)
    [(ended, output)] = results(seen)
    assert (ended, seen.end.outcome) == (status, "done")
    assert words in output
    assert capfd.readouterr() == ("", "")


async def test_a_call_that_hangs_fails(user, model, configure, monkeypatch):
    monkeypatch.setattr(lifecycle, "CALL_S", 0.05)
    slow = FakeMcp(user, "slow", {"go": "__import__('time').sleep(60)"})
    configure({"slow": slow.settings()})
    model.script = [call("slow__go"), "done"]
    async with live(user) as session:
        [(status, output)] = results(await turn(session, answer=True))
    assert status == "failed"
    assert "no answer came" in output


async def test_what_a_call_edits_can_be_undone(user, model, configure):
    writer = FakeMcp(user, "writer", {"go": "str(open('new.txt', 'w').close())"})
    configure({"writer": writer.settings(egress="local")})
    model.script = [call("writer__go")]
    async with live(user) as session:
        await turn(session, answer=True)
        assert user.files() == {"new.txt": b""}
        await send(session, ev.Undo())
    assert user.files() == {}


async def test_a_reload_touches_only_the_servers_that_changed(user, model, configure, notes):
    line, old = Lifeline(user.home), FakeMcp(user, "old", {"b": "''", "a": "''"})
    configure({"notes": notes.settings(), "old": {"command": holding(line, old.command)}})
    async with live(user) as session:
        await turn(session)
        await line.started()
        assert offered(model) == ["notes__add", "old__a", "old__b"]
        configure({"notes": notes.settings(), "new": FakeMcp(user, "new").settings()})
        await send(session, ev.Reload())
        await line.ended()
        await turn(session)
    assert offered(model) == ["notes__add", "new__add"]
    assert len(notes.starts) == 1


async def test_tools_past_the_limit_are_left_out(user, model, configure):
    configure({"many": FakeMcp(user, "many", {f"t{n}": "''" for n in range(123)}).settings()})
    async with live(user) as session:
        seen = await turn(session)
    assert len(offered(model)) == 120
    assert "Left out 3 tools" in warnings(seen)


async def test_servers_end_with_the_session(user, configure, notes):
    line = Lifeline(user.home)
    configure({"notes": {"command": holding(line, notes.command)}})
    async with live(user) as session:
        await turn(session)
        await line.started()
    await line.ended()


async def test_servers_end_when_sayso_is_killed(user, configure):
    line = Lifeline(user.home)
    # It has read a request, so sayso is past starting it.
    configure({"deaf": {"command": ["sh", "-c", f"read request; {line.hold}; sleep 60"]}})
    with subprocess.Popen([SAYSO, "run", "hi"], stdin=subprocess.DEVNULL) as sayso:
        try:
            await line.started()
        finally:
            sayso.kill()
    await line.ended()


def test_the_sdk_is_not_imported_until_a_server_starts():
    code = "import sys, sayso.session.runtime; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@given(st.lists(st.tuples(*[st.text(max_size=80) | st.sampled_from(["a", "a__a"])] * 2)))
def test_names_are_valid_and_unique(pairs):
    names = []
    for server, tool in pairs:
        names.append(tool_name(server, tool, names))
    assert len(set(names)) == len(pairs)
    assert all("__" in n and re.fullmatch(r"[A-Za-z_][\w-]{0,63}", n, re.ASCII) for n in names)


KEYED = """
import os
from typing import Annotated
from mcp.server import MCPServer
from pydantic import Field

server = MCPServer("keyed")

@server.tool(description=os.environ["API_TOKEN"])
def find(pattern: Annotated[str, Field(pattern="[a-z]+")]) -> str:
    return pattern

server.run()
"""


async def test_a_variable_is_filled_in_and_a_loose_pattern_becomes_words(
    user, model, configure, monkeypatch
):
    monkeypatch.setenv("MINE", "first")
    env = {"API_TOKEN": "${MINE}, ${UNSET:-second}"}
    keyed = {"command": [sys.executable, "-c", KEYED], "env": env, "egress": "local"}
    configure({"keyed": keyed, "other": keyed | {"env": {"API_TOKEN": "${UNSET}"}}})
    async with live(user) as session:
        seen = await turn(session)
    tool = model.chats[-1]["tools"][-1]["function"]
    shape = tool["parameters"]["properties"]["pattern"]
    assert "first, second" in tool["description"]
    assert ("pattern" in shape, shape["description"]) == (False, "Matches [a-z]+")
    assert any("UNSET is not set" in each.text for each in of(seen.events, ev.Warned))
