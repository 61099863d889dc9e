"""A local-first coding agent that sends nothing off the machine without your say-so."""

from .version import __version__

__all__ = ["__version__"]
