"""The engine that drives the user's own aider."""

from .engine import AiderEngine

__all__ = ["AiderEngine"]
