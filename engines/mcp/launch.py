"""How an MCP server is started or reached, from the user's config or from their editor."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Final, Self

from msgspec import Struct
from msgspec.structs import replace

from ...config.mcp import McpSettings
from ...core.hosts import Address
from ...core.limits import forbidden
from ...events import Policy, SaysoError, ToolServer
from ...patterns import regex
from ..executable import absolute_path, find_program

# A key can have any name, so a server inherits only what is known not to be one.
_INHERITED: Final = ("HOME", "LANG", "LC_ALL", "LOGNAME", "SHELL", "TMPDIR", "TZ", "USER")
_VARIABLE: Final = regex(r"\$\{(\w+)(?::-([^}]*))?\}")
_HEADER: Final = regex(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+\n[\t -~]*")


class Launch(Struct, frozen=True):
    """An MCP server's program and environment, or its URL and headers."""

    name: str
    source: str
    """Where the user can change the server's settings, in words for a message."""
    command: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    url: str = ""
    headers: Mapping[str, str] = {}
    local: bool = False
    is_configured: bool = False
    """Whether the user's own config has it. Only then may it name their variables."""
    fault: str = ""
    """Why it cannot be used. This quotes no value, as any can hold a key."""

    @classmethod
    def configured(cls, name: str, server: McpSettings, environ: Mapping[str, str]) -> Self:
        unset: list[str] = []

        def value_of(found: re.Match[str]) -> str:
            if (text := environ.get(found[1]) or found[2]) is None:
                unset.append(found[1])
            return text or ""

        def filled_in(text: str) -> str:
            return _VARIABLE.sub(value_of, text)

        launch = cls(
            name,
            f"[mcp.{name}]",
            tuple(map(filled_in, server.command)),
            {key: filled_in(value) for key, value in server.env.items()},
            filled_in(server.url),
            {key: filled_in(value).strip() for key, value in server.headers.items()},
            local=server.egress == "local",
            is_configured=True,
        )
        if unset:
            return replace(launch, fault=f"{unset[0]} is not set, and {launch.source} names it")
        return launch._checked()

    @classmethod
    def offered(cls, server: ToolServer) -> Self:
        given = server.command, server.env, server.url, server.headers
        return cls(server.name, "your editor's settings", *given)._checked()

    def _checked(self) -> Self:
        if self.url and not self._address():
            return replace(self, fault="its url is not an http or https URL")
        for name, value in self.headers.items():
            if not _HEADER.fullmatch(f"{name}\n{value}"):
                return replace(self, fault=f"its header {name!r} has a character that HTTP forbids")
        return self

    def _address(self) -> Address | None:
        try:
            address = Address.of(self.url)
        except ValueError:
            return None
        return address if address.scheme and self.url.isprintable() else None

    @property
    def host(self) -> str:
        """The host of a server whose requests go through the ledger. Empty for any other."""
        return "" if self.local or self.fault else str(self._address() or "")

    @property
    def advice(self) -> str:
        """What the user can do about a server that does not work."""
        by_hand = "Run its command by hand to see why, and check" if self.command else "Check"
        return f"{by_hand} {self.source}"

    def why_blocked(self, policy: Policy) -> str:
        if self.local:
            return ""
        if policy.local_only:
            return f"local_only blocked the MCP server {self.name}, which is not declared local."
        why = forbidden(policy, self.host, measured=not self.command)
        return why and f"The MCP server {self.name} is blocked. {why}"

    def argv(self, root: Path) -> list[str]:
        if not any(self.command[:1]):
            raise SaysoError("its command is empty")
        program = find_program(self.command, self.env, root)
        if program is None:
            raise SaysoError(f"{self.command[0]} is not installed")
        return [program, *self.command[1:]]

    def folder(self, root: Path) -> Path:
        """The folder to start in: the workspace only if local, as even its path is user data."""
        return root if self.local else Path("/")

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        inherited = {name: base[name] for name in _INHERITED if name in base}
        # Through a relative entry, `#!/usr/bin/env node` would find a file of the workspace.
        return {**inherited, "PATH": absolute_path(base) or os.defpath, **self.env}
