"""What the engines that start a program share: finding it, and what to say when that fails."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ..config.settings import ProgramAgent
from ..events import AgentInspected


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


def not_installed(name: str, agent: ProgramAgent, destination: str) -> AgentInspected:
    program = agent.argv[0]
    problem = "is not an executable file" if os.sep in program else "is not on the PATH"
    detail = f"{program} {problem}. Install it, or set `command` under [agents.{name}]."
    return AgentInspected(name, destination, unavailable="not_installed", detail=detail)
