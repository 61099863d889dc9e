"""The records that Claude Code keeps of its conversations, by which it resumes them."""

from collections.abc import Iterator
from contextlib import suppress
from glob import escape
from pathlib import Path

import msgspec

from ..state import find_record


class _Entry(msgspec.Struct):
    type: str = ""
    cost_usd: float = msgspec.field(default=0, name="totalCostUSD")


def find(folder: Path, thread: str) -> Path | None:
    # A project's folder is named after its path, by rules that differ between versions.
    return find_record(folder, f"projects/*/{escape(thread)}.jsonl")


def cost_so_far(folder: Path, thread: str) -> float:
    """The cost from which a resumed conversation counts on."""
    costs = [entry.cost_usd for entry in _entries(folder, thread) if entry.type == "cost-state"]
    return costs[-1] if costs else 0


def final_cost(folder: Path, thread: str, before_usd: float) -> float | None:
    """The total that it noted on its way out, if it did: a new one, after the model's last word."""
    cost_usd = None
    for entry in _entries(folder, thread):
        if entry.type in ("cost-state", "assistant"):
            cost_usd = entry.cost_usd
    return cost_usd if cost_usd and cost_usd != before_usd else None


def _entries(folder: Path, thread: str) -> Iterator[_Entry]:
    if path := find(folder, thread):
        with suppress(OSError), path.open("rb") as lines:
            for line in lines:
                with suppress(msgspec.DecodeError):
                    yield msgspec.json.decode(line, type=_Entry)
