"""The `openai` engine, aimed at a server that sayso starts itself."""

import atexit
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Final

import anyio
from anyio import to_thread

from ...agent.host import Reporter
from ...config import EmbeddedAgent, OpenAIAgent
from ...core.consent.egress import Grant
from ...core.handoff.brief import Brief, Handoff
from ...core.routing.endings import Declined, Ending, Failed
from ...core.text import one_line
from ...events import AgentInspected, Entry, Progress, SaysoError
from ..base import Engine, Host, ProgramRequirements, Worker
from ..openai import OpenAIEngine
from .files import locate, title

_PROGRAM: Final = Path(__file__).with_name("child.py")
_TICK_S: Final = 1


_NOT_STARTED: Final = "http://127.0.0.1/v1"
"""The URL for a handoff that is composed before the server has a port. Nothing is sent to it."""
_children: Final[dict[str, "ModelProcess"]] = {}


class EmbeddedEngine(Engine):
    privacy = OpenAIEngine.privacy
    traits = OpenAIEngine.traits

    def __init__(self, name: str, agent: EmbeddedAgent) -> None:
        self._name = name
        self._agent = agent
        self._title = title(agent.model)

    async def inspect(self) -> AgentInspected:
        destination = f"embedded {self._title}"
        try:
            await to_thread.run_sync(locate, self._agent.model)
        except SaysoError as error:
            return AgentInspected(self._name, destination, "not_installed", detail=str(error))
        return AgentInspected(self._name, destination)

    def requirements(self) -> ProgramRequirements:
        return ProgramRequirements(api=_NOT_STARTED)

    async def warm(
        self, brief: Brief, as_sent: tuple[Entry, ...], environ: Mapping[str, str]
    ) -> None:
        file = await to_thread.run_sync(locate, self._agent.model)
        child = child_for(self._name, file, self._agent, environ)
        agent = self._served_at(await child.url(lambda: None))
        await OpenAIEngine(self._name, agent, key=child.key).warm(brief, as_sent, environ)

    def compose(self, brief: Brief) -> Handoff:
        return OpenAIEngine(self._name, self._served_at(_NOT_STARTED)).compose(brief)

    @asynccontextmanager
    async def working(self, grant: Grant, host: Host) -> AsyncGenerator[Worker]:
        """Open an attempt. Its first try loads the model, as an adviser's patch may spare that."""
        loaded: tuple[ModelProcess, Worker] | None = None

        async def try_once() -> Ending:
            nonlocal loaded
            if loaded is None:
                try:
                    child, engine = await self._load(host, host.shell.environ)
                except SaysoError as error:
                    return Failed(str(error))
                loaded = child, await stack.enter_async_context(engine.working(grant, host))
            child, served = loaded
            ending = await served.try_once()
            worker.usual_tries = served.usual_tries
            if isinstance(ending, Failed) and not child.is_alive:
                return Declined("crashed", "The model's process died, perhaps for lack of memory.")
            return ending

        async with AsyncExitStack() as stack:
            worker = Worker(try_once)
            yield worker

    async def _load(
        self, host: Reporter, environ: Mapping[str, str]
    ) -> tuple["ModelProcess", OpenAIEngine]:
        began = anyio.current_time()

        def show_loading() -> None:
            seconds = int(anyio.current_time() - began)
            host.show(Progress(f"Loading {self._title}" + (f", {seconds} s" if seconds else "")))

        file = await to_thread.run_sync(locate, self._agent.model)
        child = child_for(self._name, file, self._agent, environ)
        url = await child.url(show_loading)
        host.show(Progress(f"Waiting for {self._name}"))
        engine = OpenAIEngine(self._name, self._served_at(url), key=child.key)
        await engine.inspect()
        return child, engine

    def _served_at(self, url: str) -> OpenAIAgent:
        agent = self._agent
        return OpenAIAgent(
            url=url,
            model="embedded",
            egress="local",
            context_tokens=agent.context_tokens,
            tool_calls=agent.tool_calls,
            temperature=agent.temperature,
            top_p=agent.top_p,
            reply_tokens=agent.reply_tokens,
            thinking=agent.thinking,
            max_steps=agent.max_steps,
            extra_body=agent.extra_body,
        )


class ModelProcess:
    """The child process that serves one model on a loopback port."""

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
        """The server's URL, once the model has loaded. The loading outlives a cancelled wait."""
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


def child_for(
    name: str, file: Path, agent: EmbeddedAgent, environ: Mapping[str, str]
) -> ModelProcess:
    """An agent's model process, started anew if it has died or its settings have changed."""
    if child := _children.get(name):
        if child.is_alive and child.settings == _settings(file, agent):
            return child
        _children.pop(name).stop()
    child = _children[name] = ModelProcess(file, agent, environ)
    return child


@atexit.register
def stop_all() -> None:
    while _children:
        _children.popitem()[1].stop()


def _settings(file: Path, agent: EmbeddedAgent) -> dict[str, object]:
    return {"file": str(file), "context_tokens": agent.context_tokens}
