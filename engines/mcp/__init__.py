"""The tools of MCP servers. The SDK is slow to import, so it waits until a server starts."""

from .servers import ToolServers as ToolServers
