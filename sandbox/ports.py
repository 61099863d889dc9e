"""Carrying connections between this machine's loopback and a sandbox's own, one port at a time.

A socket stays in the network where it was made. So a short program joins the sandbox's network,
makes one and hands it back, and sayso listens or connects on it from outside.
"""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import ClassVar, Final

import anyio
from anyio.abc import SocketListener, SocketStream
from anyio.to_thread import run_sync

from ..patterns import regex
from .syscalls import Connect

# The network belongs to the sandbox's outer user namespace, which NS_GET_USERNS gives.
_JOIN: Final = """
import _socket, ctypes, fcntl, os, sys
line, pid, family = map(int, sys.argv[1:])
network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
setns = ctypes.CDLL(None).setns
if setns(fcntl.ioctl(network, 0xB701), 0) or setns(network, 0):
    sys.exit(1)
number = (made := _socket.socket(family)).fileno().to_bytes(4, sys.byteorder)
_socket.socket(fileno=line).sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, number)])
"""
_LISTENING: Final = regex(r"(?m)^ *\d+: (\w+):(\w{4}) \w+:\w+ 0A ")
_FOR_A_PROXY: Final = regex(r"CONNECT \S+ HTTP/|[A-Z]+ \w+://|(?s:\x04\x01.{6,300}\x00\Z)")
_GONE: Final = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError)
_PATIENCE_S: Final = 10


def listeners(pid: int, table: str) -> list[tuple[str, int]]:
    """The TCP listeners in a process's network. Each address is in the kernel's hexadecimal."""
    with suppress(OSError):
        rows = _LISTENING.findall(Path(f"/proc/{pid}/net/{table}").read_text("ascii"))
        return [(address, int(port, 16)) for address, port in rows]
    return []


def is_served(to: Connect) -> bool:
    """Whether anything listens for a connection, in the network of its process."""
    is_v6, pid = ":" in to.host, to.pid
    if any(port == to.port and (is_v6 or not int(at, 16)) for at, port in listeners(pid, "tcp6")):
        return True
    return not is_v6 and any(port == to.port for _, port in listeners(pid, "tcp"))


def socket_inside(pid: int, host: str) -> socket.socket:
    """A new socket for a host, in the network of the process `pid`."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        numbers = theirs.fileno(), pid, int(socket.AF_INET6 if ":" in host else socket.AF_INET)
        argv = [os.path.realpath(sys.executable), "-ISc", _JOIN, *map(str, numbers)]
        try:
            run = partial(subprocess.run, capture_output=True, timeout=_PATIENCE_S, check=True)
            run(argv, env={}, cwd="/", pass_fds=[theirs.fileno()])
        except subprocess.SubprocessError as error:
            raise OSError("sayso cannot reach into the sandbox's network") from error
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


class Bridges:
    """Open ports, which last until it is closed."""

    _of_the_process: ClassVar[set[tuple[int, bool, int]]] = set()
    """Every listener of sayso's own, which is no server of the network that it stands in."""

    def __init__(self) -> None:
        self.own: set[tuple[int, bool, int]] = set()
        self.proxied: set[int] = set()
        """The ports that a command tried to use as a proxy, which was refused."""
        self._tasks: list[asyncio.Task[None]] = []
        self._scopes: list[anyio.CancelScope] = []

    def is_bridge(self, to: Connect) -> bool:
        return _place_of(to) in self._of_the_process

    async def inward(self, to: Connect) -> None:
        """Let a sandbox reach a port of this machine, at the same address."""
        if self.is_bridge(to):
            return
        with await run_sync(socket_inside, to.pid, to.host) as made:
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            made.bind((to.host, to.port))
            made.listen(1024)
            listener = await SocketListener.from_socket(made.dup())
        self._start(to, listener, partial(anyio.connect_tcp, to.host, to.port), to.port)

    async def outward(self, to: Connect) -> int:
        """Let this machine reach a sandbox's port. Returns the port here: the same, if free."""

        async def connect() -> SocketStream:
            with await run_sync(socket_inside, to.pid, to.host) as made:
                made.settimeout(_PATIENCE_S)
                await run_sync(made.connect, (to.host, to.port))
                return await SocketStream.from_socket(made.dup())

        try:
            made = socket.create_server(("127.0.0.1", to.port))
        except OSError:
            made = socket.create_server(("127.0.0.1", 0))
        here = Connect("127.0.0.1", made.getsockname()[1], os.getpid())
        self._start(here, await SocketListener.from_socket(made), connect, None)
        return here.port

    async def aclose(self) -> None:
        for scope in self._scopes:
            scope.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*self._tasks)
        self._of_the_process.difference_update(self.own)
        self._tasks, self._scopes, self.own = [], [], set()

    def _start(
        self,
        at: Connect,
        listener: SocketListener,
        connect: Callable[[], Awaitable[SocketStream]],
        guarded: int | None,
    ) -> None:
        async def attend(client: SocketStream) -> None:
            with suppress(*_GONE):
                async with client, await connect() as server, anyio.create_task_group() as both:
                    both.start_soon(self._pass_on, client, server, guarded, both.cancel_scope)
                    both.start_soon(self._pass_on, server, client, None, both.cancel_scope)

        async def serve(scope: anyio.CancelScope) -> None:
            with scope:
                async with listener:
                    await listener.serve(attend)

        self.own.add(place := _place_of(at))
        self._of_the_process.add(place)
        self._scopes.append(scope := anyio.CancelScope())
        self._tasks.append(asyncio.create_task(serve(scope)))

    async def _pass_on(
        self, source: SocketStream, to: SocketStream, guarded: int | None, both: anyio.CancelScope
    ) -> None:
        with suppress(*_GONE):
            is_first = True
            async for data in source:
                if guarded and _is_for_a_proxy(data, is_first=is_first):
                    self.proxied.add(guarded)
                    return both.cancel()
                is_first = False
                await to.send(data)
            return await to.send_eof()
        return both.cancel()


def _place_of(at: Connect) -> tuple[int, bool, int]:
    """A listener's network, whether it is of IPv6, and its port."""
    return Path(f"/proc/{at.pid}/ns/net").stat().st_ino, ":" in at.host, at.port


def _is_for_a_proxy(data: bytes, *, is_first: bool) -> bool:
    is_socks5 = is_first and len(data) > 2 and (data[0], data[1]) == (5, len(data) - 2)
    found = _FOR_A_PROXY.match(data[:400].decode("latin-1"))
    return is_socks5 or bool(found and (is_first or data[0] != 4))
