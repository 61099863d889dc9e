"""Doing something at a known point of a command that sayso runs."""

import subprocess
import time
from contextlib import contextmanager

from support.user import SAYSO

WAIT = "touch node_modules/waiting; until [ -e node_modules/go ]; do sleep 0.02; done"
"""A line of shell that stops there. Its signals are in a folder that is not recorded."""


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(0.005)


@contextmanager
def paused(user, *args, before=()):
    """The block runs while a command of this `sayso` waits. After it, `.result` is its output."""
    (signals := user.project / "node_modules").mkdir(exist_ok=True)
    with subprocess.Popen(
        [*before, SAYSO, *args],
        cwd=user.project,
        env=user.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            until((signals / "waiting").exists)
            yield process
            (signals / "go").touch()
            process.result = process.communicate(timeout=60)[0]
        finally:
            process.kill()
            for name in ("waiting", "go"):
                (signals / name).unlink(missing_ok=True)
