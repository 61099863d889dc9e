"""The full-screen terminal surface."""

from .running import run_tui

__all__ = ["run_tui"]
