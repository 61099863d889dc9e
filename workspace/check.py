"""The check: the command that decides whether a task is done, whatever an engine says."""

from typing import Literal

from ..events import CheckFinished
from .shell import Shell


async def run_check(
    shell: Shell,
    command: str,
    phase: Literal["before", "after"],
    timeout_s: float,
    *,
    network: bool = False,
) -> CheckFinished:
    ran = await shell.run(command, timeout_s, network=network)
    output = ran.output
    if ran.exit_code is None:
        output += f"\n[The check was stopped after {timeout_s:g} s. See check_timeout_s.]"
    return CheckFinished(phase, ran.exit_code == 0, ran.exit_code, command, output)
