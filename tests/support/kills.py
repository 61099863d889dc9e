"""Killing sayso, and looking at what it has left behind."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import anyio

from sayso.config import find_home
from sayso.tools.replay.logs import select
from sayso.tools.replay.verify import verify

SEEDS = range(int(os.environ.get("KILLS", 4)))


async def kill(pid, pause):
    await anyio.sleep(pause)
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def processes_of(user):
    """The processes that work in this test's project, and so were started by it."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            # Not by its environment, which reads as empty in the middle of an exec.
            if (folder / "cwd").readlink() == user.project and int(folder.name) != os.getpid():
                found[int(folder.name)] = (folder / "cmdline").read_bytes()
    return found


async def survivors(user):
    """One look can miss a process that is forking, or changing its root, so it takes several."""
    with anyio.move_on_after(10):
        quiet = 0
        while quiet < 10:
            quiet = 0 if processes_of(user) else quiet + 1
            await anyio.sleep(0.02)
        return {}
    for pid in (found := processes_of(user)):
        await kill(pid, 0)
    return found


def verified_records():
    [log] = select(find_home().sessions, None)
    assert verify(log).problem is None
    return list(log.records())
