"""A GGUF model that sayso runs itself, for a machine with no model server."""
