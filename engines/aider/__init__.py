"""The engine that drives the user's own aider."""

from .engine import AiderEngine as AiderEngine
