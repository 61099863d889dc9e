"""Running a command line in the workspace."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Final

import anyio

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
