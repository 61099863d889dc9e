"""Public MCP servers, unchanged, from the installed command."""

import json
import subprocess

import pexpect
import pytest

from support.http import free_port, wait_for_port
from support.model import call

pytestmark = pytest.mark.real


def results_of(user, model, servers, *calls):
    """Run the calls in a terminal, with a yes to each."""
    user.configure(agents={"local": model.agent()}, mcp=servers)
    model.script = [*calls, "done"]
    with user.terminal("run", "help") as terminal:
        for _ in calls:
            terminal.expect_exact("[y/N]")
            terminal.delaybeforesend = 0.6
            terminal.sendline("y")
        terminal.expect(pexpect.EOF)
    assert user.run("replay", "verify", "last").returncode == 0
    return [each["content"] for each in model.chats[-1]["messages"] if each["role"] == "tool"]


def test_the_git_and_time_servers_on_stdio(user, model, program):
    subprocess.run(["git", "init", "-q"], cwd=user.project, env=user.env, check=True)
    (user.project / "new.txt").touch()
    servers = {
        "git": {"command": [program("mcp-stdio/bin/mcp-server-git")], "egress": "local"},
        "time": {"command": [program("mcp-stdio/bin/mcp-server-time")]},
    }
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    calls = (
        call("git__git_status", repo_path="."),
        call("time__convert_time", time="01:00", **zones),
    )
    status, time = results_of(user, model, servers, *calls)
    assert "new.txt" in status
    assert "T10:00:00+09:00" in time


def test_the_everything_server_over_http(user, model, program):
    port, node = free_port(), program("node/bin/node")
    argv = [node, program("mcp-http/bin/mcp-server-everything"), "streamableHttp"]
    with subprocess.Popen(argv, env=user.env | {"PORT": str(port)}) as server:
        try:
            assert wait_for_port(port, server)
            servers = {"all": {"url": f"http://127.0.0.1:{port}/mcp"}}
            calls = call("all__echo", message="hello"), call("all__get-sum", a=40, b=2)
            echo, total = results_of(user, model, servers, *calls)
        finally:
            server.kill()
    assert "hello" in echo
    assert "42" in total
    ledger = user.json("replay", "ledger")
    assert [(row["authority"], row["measured"]) for row in ledger] == [
        *[("approval", True)] * 2,
        ("config", True),
    ]
    last = json.loads(user.json("replay", "sent", "last")[-1]["body"])
    assert last["params"]["arguments"] == {"a": 40, "b": 2}
