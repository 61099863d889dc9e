"""The records that Claude Code keeps of its conversations, by which it resumes them."""

from contextlib import suppress
from glob import escape
from pathlib import Path

import msgspec

from ...config.settings import ClaudeAgent
from . import launch


class _Entry(msgspec.Struct):
    type: str = ""
    cost_usd: float = msgspec.field(default=0, name="totalCostUSD")


def find(agent: ClaudeAgent, thread: str) -> Path | None:
    # A project's folder is named after its path, by rules that differ between versions.
    projects = launch.config_folder(launch.variables(agent)) / "projects"
    return next(projects.glob(f"*/{escape(thread)}.jsonl"), None)


def cost_so_far(agent: ClaudeAgent, thread: str) -> float:
    """The cost from which a resumed conversation counts on."""
    cost_usd = 0.0
    if path := find(agent, thread):
        with suppress(OSError), path.open("rb") as lines:
            for line in lines:
                with suppress(msgspec.DecodeError):
                    if (entry := msgspec.json.decode(line, type=_Entry)).type == "cost-state":
                        cost_usd = entry.cost_usd
    return cost_usd
