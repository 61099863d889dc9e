"""How a server is started: its program, its folder and its environment."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Final, Self

from msgspec import Struct

from ...config.settings import CommandAgent, McpSettings
from ...events import SaysoError, ToolServer
from ..program import find_program

# A key can have any name, so a server inherits only what is known not to be one.
_INHERITED: Final = ("HOME", "LANG", "LC_ALL", "LOGNAME", "SHELL", "TMPDIR", "TZ", "USER")


class Launch(Struct, frozen=True):
    name: str
    command: tuple[str, ...]
    env: Mapping[str, str]
    local: bool
    source: str
    """Where the user can change it."""

    @classmethod
    def configured(cls, name: str, server: McpSettings) -> Self:
        return cls(name, server.command, server.env, server.egress == "local", f"[mcp.{name}]")

    @classmethod
    def offered(cls, server: ToolServer) -> Self:
        return cls(server.name, server.command, server.env, False, "your editor's settings")

    def argv(self, root: Path) -> list[str]:
        if not any(self.command[:1]):
            raise SaysoError("its command is empty")
        program = find_program(CommandAgent(command=self.command, env=dict(self.env)), root)
        if program is None:
            raise SaysoError(f"{self.command[0]} is not installed")
        return [program, *self.command[1:]]

    def folder(self, root: Path) -> Path:
        """Even the workspace's path is the user's data."""
        return root if self.local else Path("/")

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        inherited = {name: base[name] for name in _INHERITED if name in base}
        # Through a relative entry, `#!/usr/bin/env node` would find a file of the workspace.
        path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path(base)))
        return {**inherited, "PATH": path or os.defpath, **self.env}
