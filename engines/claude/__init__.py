"""The engine that drives the user's own Claude Code CLI."""

from .engine import ClaudeEngine as ClaudeEngine
