"""The one opening in a sandbox that has no network: a port on its loopback that sayso answers.

On Linux the sandbox has a loopback of its own. A socket stays in the network where it was made, so
a few lines inside make the listening one, hand it out, and start the program. They stay to hand out
more, by which the relay reaches the program's own servers. On macOS there is only the one loopback.
"""

import os
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

import anyio
from anyio.abc import SocketListener, SocketStream

from ..core.hosts import Address
from ..events.policy import is_loopback
from .layout import HAS_NAMESPACES

_PORT: Final = 24_187
"""The relay's port in a sandbox. Any would do that is below those the system hands out."""
_OPEN_PORT: Final = """
import _signal, _socket, os, sys
line, port, *argv = sys.argv[1:]
line = _socket.socket(fileno=int(line))
def hand_out(made):
    number = made.fileno().to_bytes(4, sys.byteorder)
    line.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, number)])
    made.close()
listener = _socket.socket()
listener.bind(("127.0.0.1", int(port)))
listener.listen(1024)
hand_out(listener)
if not (child := os.fork()):
    if not os.fork():
        os.closerange(0, 3)
        while family := line.recv(1):
            hand_out(_socket.socket(family[0]))
    os._exit(0)
os.waitpid(child, 0)
line.close()
_signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
os.execv(argv[0], argv)
"""
_PROXIES: Final = ("http_proxy", "https_proxy", "all_proxy", "npm_config_https_proxy")


class SandboxEndedError(ConnectionError):
    """The sandboxed program has gone, or never started."""


class RelayPort:
    def __init__(self) -> None:
        self._listener: SocketListener | None = None
        self._asking = anyio.Lock()
        self.shunned: tuple[str, ...] = ()
        """Hosts that the program is to try without the relay, and so in vain and unasked."""
        if HAS_NAMESPACES:
            self._ours, self._theirs = socket.socketpair()
            self.port, self.descriptors = _PORT, (self._theirs.fileno(),)
        else:
            self._ours = self._theirs = socket.create_server(("127.0.0.1", 0))
            self.port, self.descriptors = int(self._ours.getsockname()[1]), ()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def variables(self) -> dict[str, str]:
        """The proxy variables that lead programs to the relay, in upper and in lower case."""
        direct = ",".join([f"127.0.0.1:{self.port}", *self.shunned])
        named = dict.fromkeys(_PROXIES, self.url) | {"no_proxy": direct}
        return named | {k.upper(): v for k, v in named.items()} | {"NODE_USE_ENV_PROXY": "1"}

    def wrap(self, argv: Sequence[str]) -> list[str]:
        """What to run inside the sandbox, with `descriptors` left open."""
        if not HAS_NAMESPACES:
            return list(argv)
        python = os.path.realpath(sys.executable)
        return [python, "-ISc", _OPEN_PORT, str(self._theirs.fileno()), str(self.port), *argv]

    async def accept(self) -> SocketStream:
        if self._listener is None:
            made = await self._receive() if HAS_NAMESPACES else self._ours.dup()
            self._listener = await SocketListener.from_socket(made)
        return await self._listener.accept()

    async def inside(self, to: Address) -> SocketStream | None:
        """A connection to a server that runs in the sandbox, if there is one at that address."""
        if not (HAS_NAMESPACES and is_loopback(to.host)):
            return None
        for host in ("127.0.0.1", "::1") if to.host == "localhost" else (to.host,):
            with suppress(OSError):
                async with self._asking:
                    self._ours.send(bytes([socket.AF_INET6 if ":" in host else socket.AF_INET]))
                    made = await self._receive()
                with made:
                    made.setblocking(False)
                    made.connect_ex((host, to.port))
                    await anyio.wait_writable(made)
                    made.getpeername()  # It raises unless it is connected.
                    return await SocketStream.from_socket(made.dup())
        return None

    def opened(self) -> None:
        """Say that the program has started, and holds its end."""
        if HAS_NAMESPACES:
            self._theirs.close()

    async def aclose(self) -> None:
        self._ours.close()
        self._theirs.close()
        if self._listener:
            await anyio.aclose_forcefully(self._listener)

    async def _receive(self) -> socket.socket:
        await anyio.wait_readable(self._ours)
        if not (numbers := socket.recv_fds(self._ours, 1, 1)[1]):
            raise SandboxEndedError("the sandbox has ended")
        return socket.socket(fileno=numbers[0])
