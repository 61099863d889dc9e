"""Running a program on a pseudo-terminal, under a few lines that do for it what a shell would.

They run inside the sandbox, so the terminal's signals reach the program and not the sandbox. When
the program stops, as on Ctrl+Z, they write a byte to their stdout, and go on once they read one.
"""

import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Final

from ..workspace.process import Child

_LEADER: Final = """
import _signal as signal, fcntl, os, sys, termios
terminal, argv = int(sys.argv[1]), sys.argv[2:]
os.setsid()
fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
if not (job := os.fork()):
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.tcsetpgrp(terminal, os.getpid())
    for number in (signal.SIGTTOU, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for stream in range(3):
        os.dup2(terminal, stream)
    os.close(terminal)
    os.execv(argv[0], argv)
while os.WIFSTOPPED(status := os.waitpid(job, os.WUNTRACED)[1]):
    os.write(1, b".")
    os.read(0, 1)
    os.killpg(job, signal.SIGCONT)
code = os.waitstatus_to_exitcode(status)
os._exit(code if code >= 0 else 128 - code)
"""


def as_job(argv: Sequence[str], terminal: int) -> list[str]:
    """What to run inside the sandbox, with the descriptor `terminal` left open."""
    return [os.path.realpath(sys.executable), "-ISc", _LEADER, str(terminal), *argv]


async def follow_job(process: Child, suspend: Callable[[], Awaitable[None]]) -> int:
    """Wait for the program's exit code, and `suspend` each time that it stops."""
    async for _ in process.stdout:
        await suspend()
        await process.stdin.send(b".")
    return await process.wait()
