"""`sayso init` reads what the real `claude mcp add` and `codex mcp add` write."""

import shlex
import subprocess
import tomllib

import pexpect
import pytest

pytestmark = pytest.mark.real

URL = "https://tools.example/mcp"
ADDED = f"""\
claude mcp add -s user files -e TOKEN=zebra -- files-server /tmp
claude mcp add -t http web {URL} -H 'Authorization: Bearer zebra'
claude mcp add -t sse old {URL}
claude mcp add -t http --client-id me login {URL}
codex mcp add unwanted -- unwanted-server
codex mcp add notes --env TOKEN=zebra -- notes-server
codex mcp add search --url {URL} --bearer-token-env-var KEY
"""


@pytest.mark.parametrize("is_moved", [False, True])
def test_init_offers_what_the_real_programs_saved(user, program, is_moved):
    (user.bin / "node").symlink_to(program("node/bin/node"))
    if is_moved:
        user.env |= dict.fromkeys(("CLAUDE_CONFIG_DIR", "CODEX_HOME"), str(user.home / "moved"))
        (user.home / "moved").mkdir()
    subprocess.run(["git", "init", "-q"], check=True)
    user.project /= "below"
    user.project.mkdir()
    for name, *args in map(shlex.split, ADDED.splitlines()):
        command = [program(f"{name}/bin/{name}"), *args]
        subprocess.run(command, cwd=user.project, env=user.env, input=b"", check=True, timeout=30)

    user.configure()
    terminal, said = user.terminal("init"), ""
    while terminal.expect([r"\[y/N\]", pexpect.EOF]) == 0:
        said += terminal.before
        terminal.sendline("" if "unwanted" in terminal.before else "y")
    assert ("SSE" in said, "signs in with OAuth" in said, "zebra" in said) == (True, True, False)
    assert tomllib.loads((user.data / "config.toml").read_text())["mcp"] == {
        "files": {"command": ["files-server", "/tmp"], "env": {"TOKEN": "zebra"}},
        "web": {"url": URL, "headers": {"Authorization": "Bearer zebra"}},
        "notes": {"command": ["notes-server"], "env": {"TOKEN": "zebra"}},
        "search": {"url": URL, "headers": {"Authorization": "Bearer ${KEY}"}},
    }
