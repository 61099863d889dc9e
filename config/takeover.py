"""The MCP servers in Claude Code's and Codex's config, and adding one to the user's own.

Only the user's files are read, never a repository's `.mcp.json`.
"""

import os
import tomllib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec import Struct

from .editing import edit_table
from .settings import Settings
from .toml import Table, convert, merged, parse_table

_NO_OAUTH: Final = "it signs in with OAuth, which sayso cannot do"
_NO_HELPER: Final = "a program makes its headers, and sayso runs none for that"
_DISABLED: Final = "it is disabled there"


class ForeignServer(Struct, frozen=True, kw_only=True):
    """A server in another agent's config, in the terms of `[mcp.NAME]`."""

    name: str
    source: str
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    is_for_project: bool = False
    obstacle: str = ""
    """Why it cannot be taken over."""

    @property
    def table(self) -> Table:
        local = {"command": list(self.command), "env": self.env}
        keys = {"url": self.url, "headers": self.headers} if self.url else local
        return {key: value for key, value in keys.items() if value}


class _ServerKeys(Struct, frozen=True):
    """The keys that both programs give a server."""

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str = ""
    cwd: str = ""
    oauth: Any = None

    def obstacles(self) -> dict[str, object]:
        return {
            _NO_OAUTH: self.oauth is not None,
            "it has neither a command nor a URL": not (self.command or self.url),
            "it sets `cwd`, which sayso has no key for": self.cwd,
        }

    def server(self, name: str, source: str) -> ForeignServer:
        return ForeignServer(
            name=name,
            source=source,
            command=(self.command, *self.args) if self.command else (),
            env=self.variables(),
            url=self.url,
            headers=self.all_headers(),
            obstacle=next((why for why, holds in self.obstacles().items() if holds), ""),
        )

    def variables(self) -> dict[str, str]:
        return self.env

    def all_headers(self) -> dict[str, str]:
        return {}


class _ClaudeKeys(_ServerKeys, frozen=True, rename="camel"):
    type: str = "stdio"
    headers: dict[str, str] = {}
    headers_helper: str = ""

    def obstacles(self) -> dict[str, object]:
        is_known = self.type.lower() in ("stdio", "http", "streamable-http")
        return {
            f"it speaks {self.type.upper()}, and sayso only stdio and HTTP": not is_known,
            _NO_HELPER: self.headers_helper,
        } | super().obstacles()

    def all_headers(self) -> dict[str, str]:
        return self.headers


class _CodexKeys(_ServerKeys, frozen=True):
    enabled: bool = True
    env_vars: tuple[str, ...] = ()
    bearer_token_env_var: str = ""
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    http_headers_helper: Any = None
    oauth_resource: str = ""
    scopes: tuple[str, ...] = ()
    enabled_tools: tuple[str, ...] | None = None
    disabled_tools: tuple[str, ...] = ()

    def obstacles(self) -> dict[str, object]:
        hides_tools = self.enabled_tools is not None or self.disabled_tools
        return {
            _DISABLED: not self.enabled,
            _NO_HELPER: self.http_headers_helper,
            "some of its tools are turned off there, and sayso would offer them all": hides_tools,
            **super().obstacles(),
            _NO_OAUTH: self.oauth is not None or self.oauth_resource or self.scopes,
        }

    def variables(self) -> dict[str, str]:
        return {name: f"${{{name}:-}}" for name in self.env_vars} | self.env

    def all_headers(self) -> dict[str, str]:
        token = self.bearer_token_env_var
        named = {header: f"${{{name}}}" for header, name in self.env_http_headers.items()}
        bearer = {"Authorization": f"Bearer ${{{token}}}"} if token else {}
        return self.http_headers | named | bearer


class _ClaudeProject(Struct, frozen=True, rename="camel"):
    mcp_servers: Table = {}
    disabled_mcp_servers: tuple[str, ...] = ()


class _ClaudeFile(Struct, frozen=True, rename="camel"):
    mcp_servers: Table = {}
    projects: Table = {}


class _CodexFile(Struct, frozen=True):
    mcp_servers: Table = {}


def foreign_servers(workspace: Path) -> tuple[list[ForeignServer], list[str]]:
    """The servers that the other agents would start here, and why a file could not be read."""
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")
    codex = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex", "config.toml")
    readers: dict[Path, Callable[[str], Iterator[ForeignServer]]] = {
        claude: lambda text: _in_claude(text, workspace),
        codex: _in_codex,
    }
    servers, problems = list[ForeignServer](), list[str]()
    for path, read in readers.items():
        try:
            servers += read(path.read_text("utf-8-sig")) if path.is_file() else ()
        except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
            problems.append(f"The MCP servers in {path} cannot be read: {error}.")
    return servers, problems


def _in_claude(text: str, workspace: Path) -> Iterator[ForeignServer]:
    file = msgspec.json.decode(text, type=_ClaudeFile)
    # Claude Code files a project under the top of its repository.
    top = next((at for at in (workspace, *workspace.parents) if (at / ".git").exists()), workspace)
    folder = top if str(top) in file.projects else workspace
    project = msgspec.convert(file.projects.get(str(folder), {}), _ClaudeProject)
    for name, keys in (file.mcp_servers | project.mcp_servers).items():
        server = _read(name, "Claude Code", keys, _ClaudeKeys)
        is_own, obstacle = name in project.mcp_servers, server.obstacle
        if name in project.disabled_mcp_servers:
            obstacle = _DISABLED
        elif is_own and _names_a_file(server.command, folder):
            obstacle = "it names a file by a relative path, and sayso's servers serve every project"
        yield msgspec.structs.replace(server, is_for_project=is_own, obstacle=obstacle)


def _names_a_file(command: Collection[str], folder: Path) -> bool:
    relative = (word for word in command if not word.startswith("/"))
    return any(os.path.isfile(folder / word) for word in relative)  # noqa: PTH113, as a word may be too long for pathlib


def _in_codex(text: str) -> Iterator[ForeignServer]:
    for name, keys in msgspec.convert(tomllib.loads(text), _CodexFile).mcp_servers.items():
        yield _read(name, "Codex", keys, _CodexKeys)


def _read(name: str, source: str, keys: object, shape: type[_ServerKeys]) -> ForeignServer:
    try:
        return msgspec.convert(keys, shape).server(name, source)
    except msgspec.ValidationError as error:
        return ForeignServer(name=name, source=source, obstacle=f"it cannot be read: {error}")


def add_server(path: Path, server: ForeignServer) -> None:
    """Save the config only if it is valid afterwards, and has gained just this server."""

    def is_right(old: str, new: str) -> bool:
        expected = merged(parse_table(old, path), {"mcp": {server.name: server.table}})
        convert(expected, Settings, path)
        return parse_table(new, path) == expected

    edit_table(path, "mcp", lambda servers: servers.update({server.name: server.table}), is_right)
