"""`replay exposure` against a search of what the APIs of the real Claude Code and Codex got.

Each line that the test writes has a word of its own, so the search needs no rule about margins.
"""

import subprocess

import pytest

from support import anthropic
from support.rigs import rig_for
from support.session import live, turn

pytestmark = pytest.mark.real

LICENCE = "# Copyright the authors of this project.\n# Licensed under the usual terms.\n"
NAMES = ("whole", "part", "grepped", "edited", "crlf", "catted", "unread")


def source(name):
    return "".join(f'value_{n} = "{name}-{n:03}-é\\t<&>"\n' for n in range(3, 61))


def git(user, *arguments):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.com")
    subprocess.run(["git", *identity, *arguments], cwd=user.project, env=user.env, check=True)


async def hand_over(user, rig):
    user.configure(primary="far", agents={"far": rig.agent})
    async with live(user) as session:
        await turn(session, "Look around")


def found_in(rig):
    return {(name, n) for name in NAMES for n in range(3, 61) if f"{name}-{n:03}" in rig.received}


async def test_it_agrees_line_for_line_with_what_arrived(user, program):
    for name in ("bwrap", "sed", "head", "tail", "diff", "nl"):
        user.install(name)
    for name in NAMES:
        ends = "\r\n" if name == "crlf" else "\n"
        (user.project / f"{name}.py").write_text(LICENCE + source(name), newline=ends)
    git(user, "init", "-q")
    git(user, "add", ".")
    git(user, "commit", "-qm", "First")
    with rig_for("claude", user, program) as claude, rig_for("codex", user, program) as codex:
        claude.will(
            anthropic.tool("Read", file_path="whole.py"),
            anthropic.tool("Read", file_path="part.py", offset=10, limit=7),
            anthropic.tool("Read", file_path="crlf.py", offset=20, limit=5),
            anthropic.tool("Grep", pattern="grepped-0.5", output_mode="content", **{"-C": 1}),
            anthropic.text("Done."),
        )
        await hand_over(user, claude)
        codex.will_run(
            "cat catted.py",
            "sed -n 14,25p part.py; tail -n 3 crlf.py",
            "nl -ba part.py | sed -n 40,42p",
            "grep -rh --include=*.py grepped-030 .",
            "sed s/edited-030/other/ edited.py | diff -u edited.py -",
        )
        await hand_over(user, codex)
    rows = user.json("replay", "exposure")
    for rig, with_licence in ((claude, "whole"), (codex, "catted")):
        reported = {
            (row["path"].removesuffix(".py"), n)
            for row in rows
            for first, last in row["ranges_by_destination"].get(f"127.0.0.1:{rig.port}", ())
            for n in range(first, last + 1)
        }
        assert len(found_in(rig)) > 80
        assert reported == found_in(rig) | {(with_licence, 1), (with_licence, 2)}
    assert {row["path"] for row in rows} == {f"{name}.py" for name in NAMES[:-1]}
