"""A real sayso process that goes from stop to stop, so that the test decides what comes between.

It stops when it asks the model, when it is about to write, and when one of its shells needs its
next line, which comes through a named pipe.
"""

import os
import socket
import subprocess
import sys
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryFile

from support.meanwhile import until
from support.model import FakeModel

_LAUNCHER = Path(__file__).with_name("launcher.py")


class Pipe:
    """Feeds a shell, a line at a time. It is in a folder that sayso does not record."""

    def __init__(self, root, name):
        self.read_on = f". node_modules/{name}"
        self._path, self._end = root / "node_modules" / name, None
        os.mkfifo(self._path)

    def is_waiting(self):
        with suppress(OSError):
            self._end = self._end or os.open(self._path, os.O_WRONLY | os.O_NONBLOCK)
        return self._end is not None

    def feed(self, line):
        """The next line comes through a new pipe, as the shell may be slow to close this one."""
        os.mkfifo(new := self._path.with_suffix(".new"))
        new.replace(self._path)
        with suppress(BrokenPipeError):
            os.write(self._end, f"{line}\n".encode())
        os.close(self._end)
        self._end = None

    def close(self):
        end = self._end or os.open(self._path, os.O_RDWR)
        self._path.unlink()
        os.close(end)


class Process(ExitStack):
    def __init__(self, place):
        super().__init__()
        self._place, self._requests = place, SimpleQueue()
        self.model = self.enter_context(FakeModel(*[self._ask] * 100))
        self._replies = []

    def pipe(self, name):
        pipe = Pipe(self._place.root, f"{name}-{self.model.port}")
        self.callback(pipe.close)
        return pipe

    def start(self, fault, *args):
        self._line, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        self.enter_context(self._line).setblocking(False)
        self._output = self.enter_context(TemporaryFile("w+"))  # noqa: SIM115 (this is its stack)
        with theirs:
            self._child = subprocess.Popen(
                self._place.argv(sys.executable, "-P", _LAUNCHER, theirs.fileno(), fault, *args),
                env=self._place.user.env,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
            )
        self.callback(self.kill)

    def next_stop(self, *pipes):
        """A pipe, "model", a write as its kind and its moment, or None once it has ended."""
        stops = []
        until(lambda: stops.extend(self._stops(pipes)) or stops or self.has_ended)
        return stops[0] if stops else None

    @property
    def has_ended(self):
        return self._child.poll() is not None

    @property
    def output(self):
        self._output.seek(0)
        return self._output.read()

    def let_write(self):
        with suppress(ConnectionError):
            self._line.send(b".")

    def reply(self, reply):
        self._replies.pop().set_result(reply)

    def kill(self):
        self._child.kill()
        self._child.wait()
        while self._replies:
            self.reply(None)

    def _stops(self, pipes):
        if self.has_ended:
            return []
        with suppress(BlockingIOError):
            return [tuple(self._line.recv(100).decode().split(":"))]
        if not self._requests.empty():
            self._replies.append(self._requests.get())
            return ["model"]
        return [pipe for pipe in pipes if pipe.is_waiting()]

    def _ask(self, _body):
        self._requests.put(reply := Future())
        return reply.result(60)
