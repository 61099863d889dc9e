"""Leaving out the MCP servers whose tools would crowd the task out of the window. No I/O."""

from collections import Counter
from typing import Final

import msgspec

from ...agent.context_window import tokens_in
from ...agent.transcript import Transcript
from ...core.handoff import attachment_text, task_text
from ..mcp.names import server_of

_RESERVED_TOKENS: Final = 1_200
"""For sayso's own prompt and tools, and a short reply."""


def make_room(transcript: Transcript, window: int | None) -> list[str]:
    """Take out the largest servers until the rest fit, and return a notice for each."""
    brief = transcript.brief
    if not (window and brief.tools):
        return []
    task = tokens_in("".join([task_text(brief), *map(attachment_text, brief.instructions)]))
    allowance = min(window // 2, window - task - _RESERVED_TOKENS)
    sizes: Counter[str] = Counter()
    for tool in brief.tools:
        sizes[server_of(tool.name)] += tokens_in(msgspec.json.encode(tool).decode())

    notices: list[str] = []
    for server, size in sizes.most_common():
        if sizes.total() > allowance:
            del sizes[server]
            notices.append(
                f"The MCP server {server} is left out: its tools take about {size:,} tokens, and "
                f"the window holds {window:,}. Have it offer fewer, or use a larger window."
            )
    if notices:
        transcript.offer(tuple(tool for tool in brief.tools if server_of(tool.name) in sizes))
    return notices
