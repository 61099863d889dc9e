"""The engine that drives the user's own Codex CLI."""

from .engine import CodexEngine

__all__ = ["CodexEngine"]
