"""What `sayso codex` adds to a key press: from the key to its echo, against the bare program."""

import os
import time
from contextlib import closing
from statistics import median, quantiles

import pexpect

from support.http import FakeServer
from support.rigs.codex import write_config

from .harness import judge, report

PRESSES = 500
# It stands in for Codex, whose own time to draw would drown what is measured.
_ECHO = """
import os, sys, tty
if "--version" in sys.argv:
    sys.exit(print("9.0.0"))
tty.setraw(0)
os.write(1, b"ready")
while (key := os.read(0, 1)) != b"q":
    os.write(1, key)
"""


def _press_ms(terminal):
    time.sleep(0.005)  # As between keys, so that every process has gone back to sleep.
    began = time.perf_counter()
    os.write(terminal.child_fd, b"a")
    assert os.read(terminal.child_fd, 1) == b"a"
    return 1000 * (time.perf_counter() - began)


def run(user):
    user.install("bwrap")
    program = user.program("codex", _ECHO)
    with FakeServer() as api:
        write_config(user.home / ".codex/config.toml", openai_base_url=api.origin)
        with (
            closing(pexpect.spawn(str(program), env=user.env)) as bare,
            closing(user.terminal("codex")) as wrapped,
        ):
            wrapped.expect_exact("[y/N]")
            wrapped.sendline("y")
            for terminal in (bare, wrapped):
                terminal.expect("ready")
            pairs = [(_press_ms(bare), _press_ms(wrapped)) for _ in range(PRESSES)]
            wrapped.send("q")
            wrapped.expect(pexpect.EOF)
    alone, through = zip(*pairs, strict=True)
    for name, times in (("bare", alone), ("through sayso", through)):
        slow = quantiles(times, n=100)[-1]
        report(name, f"{median(times):.2f} ms, and {slow:.2f} ms at the 99th percentile")
    judge("added to a key press, ms", median(through) - median(alone), at_most=5)
