"""A chain of a local model, the real Codex and the real Claude Code, on a terminal."""

import re

import pexpect
import pytest

from support.model import call
from support.rigs import rig_for

pytestmark = pytest.mark.real

BUGGY = "total = 1 - 2\n"
CHECK = "grep -qF '1 + 2' calc.py"
STORY = (
    "local declined, because it gave up",
    "Rolled back local's edits",
    "Send this off the machine, to codex?",
    "codex declined, because the check failed",
    "Send this off the machine, to claude?",
    "Done and verified",
)


def test_each_cloud_engine_is_asked_for_and_starts_from_a_clean_workspace(user, program, model):
    user.install("bwrap")
    calc = user.project / "calc.py"
    calc.write_text(BUGGY)
    model.script += [
        call("edit_file", path="calc.py", old="1 - 2", new="1 * 2"),
        call("escalate", reason="Sums are beyond me."),
    ]
    with rig_for("codex", user, program) as codex, rig_for("claude", user, program) as claude:
        codex.will_edit("calc.py", "total = 1 - 2", "total = 1 / 2", "I divided.")
        claude.will_edit("calc.py", "total = 1 - 2", "total = 1 + 2", "I added.")
        rule = {"agent": "local", "escalation_chain": ["codex", "claude"], "check": CHECK}
        user.configure(
            agents={"local": model.agent(), "codex": codex.agent, "claude": claude.agent},
            rules=[{"task": "code-implement", **rule}],
        )
        terminal = user.terminal("run", "--task", "code-implement", "Fix the sum in calc.py.")
        for rig in (codex, claude):
            terminal.expect_exact("[y/N]")
            assert f":{rig.port}" in terminal.before
            assert (rig.requests, claude.requests) == ([], [])
            assert calc.read_text() == BUGGY
            terminal.sendline("y")
        terminal.expect(pexpect.EOF)
        terminal.close()

    assert terminal.exitstatus == 0, terminal.before
    assert user.files() == {"calc.py": b"total = 1 + 2\n"}
    assert "+total = 1 * 2" in codex.received
    assert "+total = 1 / 2" in claude.received

    events = user.events()
    attempts = [(e["agent"], e["cause"]) for e in events if e["type"] == "attempt_finished"]
    assert attempts == [("local", "gave_up"), ("codex", "check_failed"), ("claude", None)]
    assert [e["agent"] for e in events if e["type"] == "rolled_back"] == ["local", "codex"]
    held = [(e["agent"], e["merging"]) for e in events if e["type"] == "edits_held"]
    assert held == [("codex", True), ("claude", True)]
    assert [e["verified"] for e in events if e["type"] == "turn_finished"] == [True]

    ledger = user.json("replay", "ledger")
    assert [row["agent"] for row in ledger] == ["claude", "codex"]
    assert {row["authority"] for row in ledger} == {"approval"}
    why = user.run("replay", "why", "last").stdout
    assert re.search(".*".join(map(re.escape, STORY)), why, re.DOTALL), why
    assert user.run("replay", "verify", "last").returncode == 0
