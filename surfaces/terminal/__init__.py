"""The plain terminal, for one turn: the reply on stdout, and all else on stderr."""

from .once import run_once
from .surface import Terminal

__all__ = ["Terminal", "run_once"]
