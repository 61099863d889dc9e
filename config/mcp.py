"""The shape of `[mcp.NAME]` in the user's config."""

from ..events import Egress
from .toml import SettingsTable


class McpSettings(SettingsTable, frozen=True, kw_only=True):
    command: tuple[str, ...] = ()
    """The program and arguments of a server on stdio. `${NAME}` in any value is your variable."""
    env: dict[str, str] = {}
    """Variables beside [the few it inherits](tools.md#mcp)."""
    url: str = ""
    """The address of a server over HTTP, in place of `command`."""
    headers: dict[str, str] = {}
    """Headers for every request to `url`. They are never logged."""
    egress: Egress = "cloud"
    """`"local"` is your word that the server sends nothing off the machine."""

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("an MCP server needs either a command or a url")
        if self.env if self.url else self.headers:
            raise ValueError("env goes with a command, and headers go with a url")
