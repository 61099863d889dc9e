"""The terminal around the person's own Claude Code or Codex."""
