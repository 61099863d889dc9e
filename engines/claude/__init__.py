"""The engine that drives the user's own Claude Code CLI."""
