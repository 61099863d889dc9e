"""The user's files: the tools that work on them, the check, and checkpoints for rollback."""
