"""A commit that the real Claude Code makes in its copy reaches the person's repository."""

import subprocess

import pexpect
import pytest

from support.rigs.claude import Rig

pytestmark = pytest.mark.real


def sh(command):
    return subprocess.check_output(["/bin/sh", "-ec", command], text=True)


def test_its_commit_is_offered_in_the_terminal(user, program):
    user.install("bwrap")
    sh("git init -q; git config user.name Ada; git config user.email ada@example.com")
    sh("echo one > a.txt; git add .; git commit -qm First")
    with Rig(user, program) as rig:
        rig.will_run("echo two > a.txt && git commit -am 'Say two' -m 'One was too few.'")
        user.configure(primary="claude", agents={"claude": rig.agent})
        terminal = user.terminal("run", "go")
        for words in ("write to git?", "> Say two", "> One was too few.", "a.txt", "[y/N]"):
            terminal.expect_exact(words)
        terminal.sendline("y")
        terminal.expect_exact("Made 1 commit of claude's")
        terminal.expect(pexpect.EOF)
    assert sh("git log -1 --format='%an: %s'; git status --short") == "Ada: Say two\n"
