"""The tools of MCP servers."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from anyio.abc import TaskGroup

from ...config.settings import McpSettings
from ...core.handoff import ToolSpec
from ...events import ToolServer, ToolStatus, Warned
from ..base import Host


class ToolServers:
    def __init__(
        self, root: Path, tasks: TaskGroup, warn: Callable[[Warned], Awaitable[None]]
    ) -> None: ...

    def configure(
        self, servers: Mapping[str, McpSettings], environ: Mapping[str, str], *, local_only: bool
    ) -> None: ...

    def add(self, servers: Sequence[ToolServer]) -> None: ...

    async def tools(self) -> tuple[ToolSpec, ...]:
        return ()

    async def call(self, name: str, arguments: str, host: Host) -> tuple[ToolStatus, str]:
        return "failed", f"There is no tool {name}."

    def close(self) -> None: ...
