"""Runs the script that the page on the Python API shows."""

import re
import sys
from pathlib import Path

import pexpect
import pytest

from support.model import call

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.real
def test_the_example_escalates_only_on_a_yes(user, cloud):
    script = DOCS / "examples" / "fix_tests.py"
    [shown] = re.findall(r"(?ms)^```python\n(.*?)^```$", (DOCS / "python.md").read_text("utf-8"))
    assert shown == script.read_text("utf-8")
    for name in ("kept", "sent"):
        (user.project / f"{name}.py").write_text("SUM = 2 - 3\n")
        test = f"from {name} import SUM\ndef test_sum(): assert SUM == 5\n"
        (user.project / f"test_{name}.py").write_text(test)
    gives_up = {"kind": "command", "command": ["sh", "-c", "exit 2"], "egress": "local"}
    agents = {"local": gives_up, "big": cloud.agent(egress="cloud")}
    user.configure(escalation_agent="big", agents=agents)
    cloud.script = [call("edit_file", path="sent.py", old="2 - 3", new="2 + 3 + 0"), "Fixed."]
    env = user.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    with pexpect.spawn(sys.executable, [str(script)], env=env, encoding="utf-8") as person:
        person.expect_exact("[y/N]")
        person.sendline("n")
        person.expect_exact("test_kept.py::test_sum: declined")
        person.expect_exact("[y/N]")
        assert cloud.requests == []
        person.delaybeforesend = 0.35  # A person's pace.
        person.sendline("y")
        person.expect_exact("test_sent.py::test_sum: done. Done and verified")
        person.expect(pexpect.EOF)

    assert person.exitstatus == 0
    assert all(b"Make test_kept" not in request.body for request in cloud.requests)
    assert (user.files()["kept.py"], user.files()["sent.py"]) == (
        b"SUM = 2 - 3\n",
        b"SUM = 2 + 3 + 0\n",
    )
