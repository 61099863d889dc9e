"""`sayso init` and the MCP servers of other agents."""

import json
import tomllib

import pytest

from sayso.cli import setup, takeover
from sayso.config import find_home
from sayso.events import SaysoError
from support.rigs.codex import write, write_config

MINE = "# Mine.\nlocal_only = true  # Always.\n"
NOTES = {"type": "stdio", "command": "notes", "args": ["--stdio"], "env": {"TOKEN": "zebra"}}


@pytest.fixture
def init(user, monkeypatch, capsys):
    """Run `init` over a config, with these answers. Returns what it said, and the servers."""
    write(find_home().config, MINE)

    def init(*answers):
        left = list(answers)
        monkeypatch.setattr(setup, "can_ask", lambda: True)
        monkeypatch.setattr(takeover, "confirm", lambda _: left.pop(0))
        setup.initialise(find_home(), download=False, chose_claude=False)
        assert not left
        return capsys.readouterr().err, tomllib.loads(find_home().config.read_text()).get("mcp")

    return init


def claude(user, own=None, *, disabled=(), **servers):
    project = {"mcpServers": own or {}, "disabledMcpServers": disabled}
    projects = {str(user.project): project, "/other": {"mcpServers": {"other": NOTES}}}
    write(user.home / ".claude.json", json.dumps({"mcpServers": servers, "projects": projects}))


def test_only_what_gets_a_yes_is_added_and_comments_stay(user, init):
    claude(user, {"Here": {"command": "here"}}, notes=NOTES)
    write(user.project / ".mcp.json", json.dumps({"mcpServers": {"theirs": NOTES}}))
    said, servers = init(True, False)
    assert servers == {"notes": {"command": ["notes", "--stdio"], "env": {"TOKEN": "zebra"}}}
    assert find_home().config.read_text().startswith(MINE)
    assert ("notes --stdio" in said, "TOKEN" in said, "zebra" in said) == (True, True, False)

    assert list(init(True)[1]) == ["notes", "Here"]
    with pytest.raises(SaysoError, match="never overwritten"):
        init()


@pytest.mark.parametrize("text", ['mcp = {a = {command = ["a"]}}\n', '[MCP.a]\ncommand = ["a"]\n'])
def test_a_server_joins_those_that_are_there(user, init, text):
    write(find_home().config, text)
    claude(user, notes=NOTES)
    init(True)
    [servers] = tomllib.loads(find_home().config.read_text()).values()
    assert list(servers) == ["a", "notes"]


@pytest.mark.parametrize(
    "keys",
    [
        {"command": "run", "args": ["--api-key", "zebra"]},
        {"command": "run", "args": ["--token=zebra", "-e", "KEY=zebra"]},
        {"command": "run", "args": ["postgres://me:zebra@db/shop"]},
        {"command": "run", "args": ["--header", "Authorization: Bearer zebra"]},
        {"type": "http", "url": "https://a.example/mcp?key=zebra", "headers": {"X": "zebra"}},
        {"type": "http", "url": "https://a.example/s/zebra0123456789abcdefgh/mcp"},
    ],
)
def test_no_secret_is_shown(user, init, keys):
    claude(user, one=keys)
    said, _ = init(False)
    assert ("***" in said, "zebra" in said) == (True, False)


def test_each_server_that_cannot_be_taken_has_its_reason(user, init):
    write(user.project / "serve.js", "")
    web = {"type": "http", "url": "https://a.example"}
    own = {"near": {"command": "node", "args": ["serve.js"]}}
    claude(user, own, disabled=["off"], off=NOTES, old=web | {"type": "sse"}, odd={"args": 1})
    servers = {
        "idle": {"command": "a", "enabled": False},
        "login": {"url": web["url"], "scopes": ["read"]},
        "some": {"command": "a", "disabled_tools": ["drop"]},
    }
    write_config(user.home / ".codex/config.toml", mcp_servers=servers)
    said, added = init()
    reasons = "disabled", "SSE", "cannot be read", "relative", "disabled", "OAuth", "turned off"
    assert all(why in line for why, line in zip(reasons, said.splitlines(), strict=True))
    assert added is None


def test_a_broken_file_is_named_and_the_other_is_still_read(user, init, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(user.home / "c"))
    monkeypatch.setenv("CODEX_HOME", str(user.home / "x"))
    write(user.home / "c/.claude.json", "{")
    write(user.home / "x/config.toml", '\ufeff[mcp_servers.a]\r\ncommand = "a"\r\nenv_vars = ["K"]')
    said, servers = init(True)
    assert "c/.claude.json cannot be read" in said
    assert servers == {"a": {"command": ["a"], "env": {"K": "${K:-}"}}}


def test_with_nobody_to_ask_nothing_is_taken(user, capsys):
    claude(user, notes=NOTES)
    setup.initialise(find_home(), download=False, chose_claude=False)
    assert "on a terminal" in capsys.readouterr().err
    assert "notes" not in find_home().config.read_text()
