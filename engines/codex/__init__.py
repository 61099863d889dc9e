"""The engine that drives the user's own Codex CLI."""
