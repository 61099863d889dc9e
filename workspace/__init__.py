"""The user's files: file tools, checkpoints for rollback, and the copy for cloud engines."""
