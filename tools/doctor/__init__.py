"""What is set up, what would be asked, and how to fix the rest. Nothing leaves the machine."""

import asyncio
from pathlib import Path

from ...config import Home
from ...events import SaysoError
from ...session.config import find_config
from . import setup
from .agents import examine_agents
from .findings import Finding, Report

__all__ = ["Report", "examine"]


async def examine(home: Home, workspace: Path) -> Report:
    root = workspace.resolve()
    machine = [await setup.sandbox(root), setup.data_folder(home)]
    try:
        config = await find_config(home, root)
    except (SaysoError, OSError) as error:
        return _report(setup.bad_config(home, error), *machine)
    agents, servers = await asyncio.gather(
        examine_agents(config, root), setup.tool_servers(config, root)
    )
    return _report(
        setup.config_file(home, config), *agents, *servers, setup.telegram(config), *machine
    )


def _report(*findings: Finding) -> Report:
    return Report(all(finding.status != "error" for finding in findings), findings)
