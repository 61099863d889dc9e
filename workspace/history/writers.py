"""Whether some program has a file open for writing."""

import fcntl
import os
import shutil
import signal
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from typing import Final

_AT_ONCE: Final = 200
_PATIENCE_S: Final = 20


def has_writer(path: str) -> bool | None:
    """Linux grants a lease for reading only on a file that has none. None if it cannot say."""
    if not hasattr(fcntl, "F_SETLEASE"):
        return None
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        # A program that opens it meanwhile makes the kernel signal us, by default fatally.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    finally:
        os.close(descriptor)
    return False


def with_writers(paths: Iterable[str]) -> set[str]:
    """Those of these regular files that have one. lsof is asked where a lease cannot tell."""
    answers = {path: has_writer(path) for path in paths}
    unknown = [path for path, answer in answers.items() if answer is None]
    found = {path for path, answer in answers.items() if answer}
    for start in range(0, len(unknown), _AT_ONCE):
        found |= _listed_by_lsof(unknown[start : start + _AT_ONCE])
    return found


def _listed_by_lsof(paths: list[str]) -> set[str]:
    inodes, access = set[bytes](), b""
    if lsof := shutil.which("lsof", path=f"{os.defpath}:/usr/sbin"):
        with suppress(OSError, subprocess.TimeoutExpired):
            argv = [lsof, "-w", "-Fai", "--", *paths]
            done = subprocess.run(argv, capture_output=True, timeout=_PATIENCE_S, check=False)
            for field in done.stdout.splitlines():
                access = field if field.startswith(b"a") else access
                inodes |= {field} if access in (b"aw", b"au") else set()
    return {path for path in paths if inodes and b"i%d" % os.lstat(path).st_ino in inodes}
