"""The child processes that hold models. Loading is slow, so each outlasts turns and sessions."""

import atexit
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

import anyio

from ...config import EmbeddedAgent
from ...core.text import one_line
from ...events import SaysoError

_PROGRAM: Final = Path(__file__).with_name("child.py")
_TICK_S: Final = 1


class Child:
    def __init__(self, file: Path, agent: EmbeddedAgent, environ: Mapping[str, str]) -> None:
        self.key = secrets.token_urlsafe()
        self.settings = _settings(file, agent)
        self._file = file
        self._url = ""
        self._lock = anyio.Lock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115, since `stop` closes it
        self._process = subprocess.Popen(
            [sys.executable, "-P", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
            cwd="/",
            env=environ,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout  # noqa: PT018
        self._lifeline, self._answer = self._process.stdin, self._process.stdout
        with suppress(BrokenPipeError):  # `url` reports a child that died at once.
            self._lifeline.write(json.dumps({**self.settings, "key": self.key}).encode() + b"\n")

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    async def url(self, waiting: Callable[[], None]) -> str:
        """Wait for the model to load. If the wait is cancelled, the loading goes on."""
        async with self._lock:
            while not self._url:
                waiting()
                with anyio.move_on_after(_TICK_S):
                    await anyio.wait_readable(self._answer.fileno())
                    if not (address := self._answer.readline().decode().strip()):
                        raise SaysoError(self._failure())
                    self._url = f"{address}/v1"
        return self._url

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._lifeline, self._answer, self._log):
            file.close()

    def _failure(self) -> str:
        log = os.pread(self._log.fileno(), 1_000_000, 0).decode(errors="replace").splitlines()
        errors = (line.partition(" E ")[2] for line in log if " E " in line)
        why = next(errors, log[-1] if log else "its process was killed")
        return (
            f"Cannot load the model {self._file}: {one_line(why, 300).rstrip('.')}."
            " Check that it is a whole GGUF file, and that it fits in memory."
        )


_children: Final[dict[str, Child]] = {}


def child_for(name: str, file: Path, agent: EmbeddedAgent, environ: Mapping[str, str]) -> Child:
    """The agent's child, which is replaced if it has died or a reload has changed its settings."""
    if child := _children.get(name):
        if child.is_alive and child.settings == _settings(file, agent):
            return child
        _children.pop(name).stop()
    child = _children[name] = Child(file, agent, environ)
    return child


@atexit.register
def stop_all() -> None:
    while _children:
        _children.popitem()[1].stop()


def _settings(file: Path, agent: EmbeddedAgent) -> dict[str, object]:
    return {"file": str(file), "context_tokens": agent.context_tokens}
