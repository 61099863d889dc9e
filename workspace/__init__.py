"""The person's files: the file tools, their history for undo, and the copy for cloud engines."""
