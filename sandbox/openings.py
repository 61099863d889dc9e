"""What a local command may reach beyond its usual sandbox, and who is asked when it is denied."""

import time
from collections.abc import Collection
from pathlib import Path

from .supervisor import Ran


class Openings:
    """The config's openings, with nobody to ask for more. A session extends it with questions."""

    def __init__(self, ports: Collection[int] = (), *, shows_private: bool = False) -> None:
        self.ports, self.shows_private = set(ports), shows_private
        self.paths: set[Path] = set()
        """More folders to write to, and sockets to connect to."""
        self.skills: Collection[Path] = ()
        """Folders to read, even inside a hidden one such as `~/.claude`."""
        self.started = time.monotonic()
        """When the command's latest run began."""

    @property
    def has_sockets(self) -> bool:
        return any(path.is_socket() for path in self.paths)

    async def before_job(self) -> None:
        """Hear that a command may stay running, so that any open of a private file counts."""

    async def may_connect(self, port: int) -> bool:
        """Whether a command that waits may reach a port of this machine."""
        return port in self.ports

    async def runs_again(self, command: str, ran: Ran) -> bool:
        """Hear how a command went. True if more has been opened, so that it should run again."""
        return False
