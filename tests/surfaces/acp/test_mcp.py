import pytest
from acp.schema import EnvVariable, HttpHeader, HttpMcpServer, McpServerStdio

from support.mcp import FakeHttpMcp, FakeMcp
from support.model import call


@pytest.mark.parametrize("method", ["new_session", "load_session", "resume_session"])
async def test_the_editors_server_is_called_after_a_yes(open_editor, user, model, method):
    notes = FakeMcp(user)
    program, *args = notes.command
    env = [EnvVariable(name="NOTES_KEY", value="given")]
    servers = [McpServerStdio(name="My Notes", command=program, args=args, env=env)]
    model.script = [lambda body: call(body["tools"][-1]["function"]["name"], text="hi")]
    async with open_editor() as first:
        session = await first.new()
    async with open_editor() as editor:
        if method == "new_session":
            session = await editor.new(mcp_servers=servers)
        else:
            take_up = getattr(editor.agent, method)
            await take_up(cwd=str(user.project), session_id=session, mcp_servers=servers)
        prompt = editor.prompt(session, "note it")
        dialog = await editor.question()
        assert "the MCP server My Notes" in dialog.text
        assert notes.calls == []
        dialog.answer(True)
        assert await prompt == "end_turn"
    assert notes.calls == [("add", {"text": "hi"})]
    assert notes.starts[0]["env"]["NOTES_KEY"] == "given"


async def test_the_handshake_with_an_editors_http_server_is_a_question(open_editor):
    with FakeHttpMcp() as notes:
        headers = [HttpHeader(name="Key", value="${HOME}")]
        server = HttpMcpServer(type="http", name="notes", url=notes.origin, headers=headers)
        async with open_editor() as editor:
            prompt = editor.prompt(await editor.new(mcp_servers=[server]), "note it")
            dialog = await editor.question()
            assert notes.requests == []
            dialog.answer(True)
            assert await prompt == "end_turn"
    assert {request.headers["Key"] for request in notes.requests} == {"${HOME}"}
