"""What the engines that start a program share: finding it, veiling it, and telling how it died."""

import os
import shutil
import signal
from abc import abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path, PurePath
from typing import Final, Generic, TypeVar

from anyio.abc import Process

from ..config.settings import ProgramAgent
from ..core.endings import Declined
from ..events import AgentInspected, SaysoError
from ..workspace.process import spawn
from ..workspace.shell import NO_BYTECODE
from .base import Engine, Host

_A = TypeVar("_A", bound=ProgramAgent)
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

    @asynccontextmanager
    async def start(
        self, host: Host, arguments: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> AsyncGenerator[Process]:
        """Run the program in the workspace. Off the machine, a sandbox hides the private files."""
        if not (program := find_program(self.agent, host.root)):
            raise SaysoError(self._missing)
        argv = [program, *self.agent.argv[1:], *arguments]
        env = environment(self.agent, host.environ) if env is None else env
        async with AsyncExitStack() as stack:
            try:
                veiled = await host.shell.veil(argv) if host.off_machine else None
                self._is_veiled = veiled is not None
                process = await stack.enter_async_context(
                    spawn(veiled or argv, cwd=host.root, env={**env, **NO_BYTECODE})
                )
            except (OSError, ValueError) as error:
                raise SaysoError(
                    f"{self.title} could not be started: {error}. "
                    f"Check `command` and `env` under [agents.{self.name}]."
                ) from error
            yield process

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
