"""Who this is, to the archive."""

import os
import pwd
import socket
from hashlib import sha256

from ...config import Home
from ...store.archive.writer import Pusher


def this_pusher(home: Home) -> Pusher:
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A container can run under an id that has no name.
        user = str(os.getuid())
    folder = sha256(os.fsencode(home.sessions.resolve())).hexdigest()[:16]
    return Pusher(socket.gethostname(), user, folder)
