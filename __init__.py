"""A local-first coding agent that sends nothing off the machine without your say-so."""

__version__ = "0.1.0"
