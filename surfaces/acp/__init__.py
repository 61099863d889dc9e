"""sayso as an agent for editors, over the Agent Client Protocol."""

from .stdio import serve_stdio

__all__ = ["serve_stdio"]
