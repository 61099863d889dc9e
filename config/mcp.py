"""The shape of `[mcp.NAME]` in the user's config."""

from typing import Annotated

from msgspec import Meta

from ..events import Egress
from .toml import SettingsTable


class McpSettings(SettingsTable, frozen=True, kw_only=True):
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    """The server's program and its arguments."""
    env: dict[str, str] = {}
    """Variables beside [the few it inherits](tools.md#mcp). `${NAME}` is one of yours."""
    egress: Egress = "cloud"
    """`"local"` is your word that the server sends nothing off the machine."""
