"""Learning whether bubblewrap made its mounts, before anything relies on the program in it.

Once they are made it reads a byte from its `--block-fd`, and closes that. A socket whose other end
is closed with a byte unread is reset, where otherwise it just ends.
"""

import socket
from typing import Final, Self

import anyio

from .layout import HAS_NAMESPACES

_PATIENCE_S: Final = 5
"""A mount can hang, as on a dead file server. After this, the program's time limit applies."""


class Mounting:
    def __init__(self) -> None:
        self._ours, self._theirs = socket.socketpair()
        self._ours.send(b".")
        self.descriptors = (self._theirs.fileno(),) if HAS_NAMESPACES else ()
        """For the sandbox to inherit. macOS mounts nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ours.close()
        self._theirs.close()

    async def has_failed(self) -> bool:
        """Call it once the sandbox has been started."""
        if not self.descriptors:
            return False
        self._theirs.close()
        try:
            with anyio.move_on_after(_PATIENCE_S):
                await anyio.wait_readable(self._ours)
                self._ours.recv(1)
        except ConnectionResetError:
            return True
        return False
