"""Where a session listens. Whoever can reach the socket can answer, so its folder is private."""

import os
import socket
import stat
from hashlib import sha256
from pathlib import Path
from typing import Final

from ...config import Home
from ...events import SaysoError

_MAX_PATH_BYTES: Final = 103


def socket_path(home: Home, name: str) -> Path:
    """A socket's place in a folder that only this user can enter, which is made if need be."""
    path = home.run.resolve() / f"{name}.sock"
    if len(bytes(path)) > _MAX_PATH_BYTES:
        path = home.spare_run / f"{sha256(bytes(path)).hexdigest()[:32]}.sock"
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = path.parent.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise SaysoError(f"{path.parent} must be a folder that only you can use (chmod 700).")
    return path


def is_live(home: Home, session: str) -> bool:
    """Whether a process listens for the session. One that was killed leaves its socket behind."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(socket_path(home, session))) == 0
