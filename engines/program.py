"""What the engines that start a program share: finding, veiling and following it to its end."""

import asyncio
import os
import shutil
import signal
from abc import abstractmethod
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path, PurePath
from typing import Final, Generic, Self, TypeVar
from urllib.parse import urlsplit

import anyio
from anyio.abc import ByteReceiveStream, Process

from ..config.settings import ProgramAgent
from ..core.endings import Declined, Failed
from ..core.text import size_text
from ..events import AgentInspected, SaysoError, UsageReported
from ..wire.framing import BadFrameError, OversizedError
from ..workspace.process import Output, spawn
from ..workspace.shell import NO_BYTECODE
from .base import Engine, Host

_A = TypeVar("_A", bound=ProgramAgent)
_LAST_CHARS: Final = 2_000
_DRAIN_S: Final = 1
_SIGNALLED: Final = 128
"""A sandbox, like a shell, exits with this plus the number of the signal that killed its child."""


class ProgramEngine(Engine, Generic[_A]):
    privacy = "sandbox"
    how_to_install = "Install it"

    def __init__(self, name: str, agent: _A, root: Path | None = None) -> None:
        """`root` is where `inspect` looks for a program such as `./fixer`, if not here."""
        self.name, self.agent, self.root = name, agent, root or Path.cwd()
        self.title = PurePath(agent.argv[0]).name
        self._is_veiled = False

    @abstractmethod
    def destination(self) -> str:
        """Where what it is given will go, for people to read. It holds no secret."""

    async def inspect(self) -> AgentInspected:
        if find_program(self.agent, self.root):
            return AgentInspected(self.name, self.destination())
        return AgentInspected(self.name, self.destination(), "not_installed", detail=self._missing)

    def own_logins(self, env: Mapping[str, str]) -> Collection[Path] | None:
        """Name the credentials that it needs, and the veil hides the rest of the machine's."""
        return None

    @asynccontextmanager
    async def start(
        self, host: Host, arguments: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> AsyncGenerator[Process]:
        """Run the program in the workspace. Off the machine, a sandbox hides the private files."""
        program = self.program(host)
        argv = [program, *self.agent.argv[1:], *arguments]
        env = environment(self.agent, host.shell.environ) if env is None else env
        own = self.own_logins(env)
        keep = None if own is None else [host.root / path for path in (program, *own)]
        veiled = await host.shell.hide_private(argv, keep) if host.off_machine else None
        self._is_veiled = veiled is not None
        async with self.start_in(host.root, veiled or argv, {**env, **NO_BYTECODE}) as process:
            yield process

    @asynccontextmanager
    async def start_in(
        self, folder: Path, argv: Sequence[str], env: Mapping[str, str]
    ) -> AsyncGenerator[Process]:
        """Run exactly this, with no veil."""
        async with AsyncExitStack() as stack:
            try:
                process = await stack.enter_async_context(spawn(argv, cwd=folder, env=env))
            except (OSError, ValueError) as error:
                raise SaysoError(
                    f"{self.title} could not be started: {error}. "
                    f"Check `command` and `env` under [agents.{self.name}]."
                ) from error
            yield process

    def program(self, host: Host) -> str:
        if not (program := find_program(self.agent, host.root)):
            raise SaysoError(self._missing)
        return program

    def crash(self, code: int | None, stderr: str) -> Declined | None:
        """The ending of a program that a signal killed."""
        number = (code or 0) - _SIGNALLED if self._is_veiled else -(code or 0)
        if number not in signal.valid_signals():
            return None
        how = f"{self.title} died of signal {number} ({signal.strsignal(number)})."
        return Declined("crashed", f"{how}\n{stderr}".strip())

    @property
    def _missing(self) -> str:
        program = self.agent.argv[0]
        problem = "is not an executable file" if os.sep in program else "is not on the PATH"
        return (
            f"{program} {problem}. {self.how_to_install}, "
            f"or set `command` under [agents.{self.name}]."
        )


class Stderr:
    """Reads a program's stderr for the length of a block, so that the pipe never fills."""

    def __init__(self, process: Process) -> None:
        assert process.stderr
        self._output = Output()
        self._reading = asyncio.create_task(self._read(process.stderr))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reading.cancel()

    async def last_words(self) -> str:
        await asyncio.wait([self._reading], timeout=_DRAIN_S)
        return last_words(self._output.text)

    async def _read(self, stream: ByteReceiveStream) -> None:
        with suppress(anyio.ClosedResourceError):
            async for chunk in stream:
                self._output.add(chunk)


def last_words(text: str) -> str:
    """As much of the end of a program's output as a message has room for."""
    return text.strip()[-_LAST_CHARS:]


def early_exit(title: str, code: int | None, advice: str) -> Failed:
    how = "closed its output" if code is None else f"exited with code {code}"
    return Failed(f"{title} {how} before it finished.\n{advice}")


def unreadable(title: str, agent: str, error: BadFrameError) -> Failed:
    is_long = isinstance(error, OversizedError)
    what = f"a frame of more than {size_text(error.limit)}" if is_long else error
    return Failed(
        f"{title} sent something that sayso cannot read: {what}. "
        f"Check that `command` under [agents.{agent}] starts a current version."
    )


async def report_usage(host: Host, usage: UsageReported, *, is_whole: bool) -> None:
    """Also during a cancel. Unless it `is_whole`, more was spent than it shows."""
    with anyio.CancelScope(shield=True):
        await host.record(usage)
        if not is_whole:
            await host.cost_unknown()


def host_of(url: str) -> str:
    """The host and port alone, since the rest of a URL can hold a secret."""
    with suppress(ValueError):
        if host := urlsplit(url).netloc.rpartition("@")[2]:
            return host
    return "a malformed base URL"


def environment(agent: ProgramAgent, base: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {**base, **agent.env}


def find_program(agent: ProgramAgent, root: Path | None = None) -> str | None:
    """The absolute path of an agent's program, if it is installed.

    A workspace is not trusted to supply a program, so a bare name is never looked up in a relative
    entry of PATH. A path such as `./fixer` is the user's own order to run the workspace's file.
    """
    program = os.path.expanduser(agent.argv[0])  # noqa: PTH111 (Path would drop a leading "./")
    if os.sep in program:
        return shutil.which(str((root or Path.cwd()) / program))
    folders = [folder for folder in os.get_exec_path(environment(agent)) if folder[:1] == os.sep]
    return shutil.which(program, path=os.pathsep.join(folders))
