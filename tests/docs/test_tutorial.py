"""Types the tutorial into a shell, and looks for what it says will be seen.

An `sh` block is run whole. In a `console` block, a line after `$ ` is run, and the lines below it
must come in that order, with `…` for any text. What follows `[y/N]` is typed.
"""

import re
import sys
from pathlib import Path

import pexpect
import pytest

from support.model import call
from support.user import SAYSO

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
QUESTION = "[y/N]"
PROMPT = "<ready>"


def steps():
    """Installing is left to the packaging tests."""
    _, _, *sections = PAGE.read_text(encoding="utf-8").split("\n## ")
    for kind, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", "\n".join(sections)):
        if kind == "sh":
            yield f"{{\n{block}}}", []
        else:
            for step in re.split(r"(?m)^\$ ", block)[1:]:
                command, *shown = step.splitlines()
                yield command, shown


def type_in(shell, command, shown):
    shell.sendline(command)
    screen = ""
    for answer in (line.rpartition(" ")[2] for line in shown if QUESTION in line):
        shell.expect_exact(QUESTION)
        screen += f"{shell.before}{QUESTION} {answer}\n"
        shell.sendline(answer)
    shell.expect_exact(PROMPT)
    return re.sub(r"\x1b\[[\d;?]*\w", "", screen + shell.before)


@pytest.mark.real
def test_the_tutorial_shows_what_happens(user, model, cloud):
    model.routes["/props"] = {"chat_template_caps": {"supports_tools": True}}
    model.routes["/v1/models"] = {"data": [{"id": "coder"}]}
    model.script = [call("edit_file", path="shop.py", old="> 50", new=">= 50"), "Fixed."]
    user.install("mkdir")
    (user.bin / "sayso").symlink_to(SAYSO)
    (user.bin / "python3").symlink_to(Path(sys.executable).resolve())
    env = user.env | {"SAYSO_DISCOVER": str(model.port), "PS1": PROMPT, "PS2": ""}
    env |= {"BIG_URL": cloud.url, "BIG_MODEL": "big-model", "BIG_KEY": "a-dummy-key"}
    del env["SAYSO_HOME"]
    with pexpect.spawn(
        str(user.bin / "bash"),
        ["--norc", "--noediting"],
        cwd=user.home,
        env=env,
        echo=False,
        encoding="utf-8",
        dimensions=(40, 200),
    ) as shell:
        shell.expect_exact(PROMPT)
        for command, shown in steps():
            assert cloud.requests == [] or "replay" in command, "It sent before the last run."
            screen = rest = type_in(shell, command, shown)
            assert shown or not screen.strip(), command
            for line in shown:
                found = re.search(".*?".join(map(re.escape, line.split("…"))), rest)
                assert found, f"`{command}` did not show `{line}`:\n{screen}"
                rest = rest[found.end() :]

    [request] = cloud.requests
    assert b"total >= 50" in request.body
    assert b"plum-tree" not in request.body
