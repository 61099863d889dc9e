"""Running a command line in the workspace."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import anyio

from ..core.privacy import Privacy
from ..events import Value
from .process import Output, communicate, spawn

_CANNOT_RUN: Final = 126
"""What a shell exits with for a command that it cannot start."""

NO_BYTECODE: Final = {"PYTHONDONTWRITEBYTECODE": "1"}
"""Python takes cached bytecode for current after an edit of the same size in the same second."""


class Ran(Value, frozen=True):
    exit_code: int | None
    """None if it ran out of time."""
    output: str
    """stdout and stderr, in the order written."""


@dataclass(frozen=True, slots=True)
class Walls:
    """What a command is kept from, where there is a sandbox."""

    privacy: Privacy
    hidden: tuple[Path, ...] = ()
    """sayso's own files, and those that the user added."""
    writable: tuple[Path, ...] = ()
    secret_names: frozenset[str] = frozenset()
    """Variables that the config shows to hold keys."""


class Shell:
    def __init__(self, root: Path, environ: Mapping[str, str], walls: Walls) -> None:
        self.root, self.walls = root, walls
        self._environ = environ

    async def is_sandboxed(self) -> bool:
        return False

    async def run(self, command: str, timeout_s: float, *, network: bool = False) -> Ran:
        return await run_shell(command, self.root, timeout_s, self._environ)


async def run_shell(
    command: str, root: Path, timeout_s: float, environ: Mapping[str, str] = os.environ
) -> Ran:
    shell = shutil.which("bash", path=os.defpath) or "/bin/sh"
    # An outer shell joins the streams, so that even a syntax error keeps its place and line number.
    argv = ["/bin/sh", "-c", 'exec "$0" -c "$1" 2>&1 </dev/null', shell, command]
    output, exit_code = Output(), None
    try:
        async with spawn(argv, cwd=root, env={**environ, **NO_BYTECODE}) as process:
            with anyio.move_on_after(timeout_s):
                exit_code = await communicate(process, b"", output.add, output.add)
    except (OSError, ValueError) as error:
        return Ran(_CANNOT_RUN, f"The command could not be started: {error}")
    return Ran(exit_code, output.text)
