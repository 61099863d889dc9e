"""The engine that drives the user's own Codex CLI."""

from .engine import CodexEngine as CodexEngine
