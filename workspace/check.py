"""The check: the command that decides whether a task is done, whatever an engine says."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from ..events import CheckFinished
from .shell import run_shell


async def run_check(
    command: str,
    root: Path,
    phase: Literal["before", "after"],
    timeout_s: float,
    environ: Mapping[str, str] = os.environ,
) -> CheckFinished:
    ran = await run_shell(command, root, timeout_s, environ)
    output = ran.output
    if ran.exit_code is None:
        output += f"\n[The check was stopped after {timeout_s:g} s. See check_timeout_s.]"
    return CheckFinished(phase, ran.exit_code == 0, ran.exit_code, command, output)
