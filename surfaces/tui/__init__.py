"""The full-screen terminal surface."""

from .lifecycle import run_tui

__all__ = ["run_tui"]
