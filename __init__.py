"""A local-first coding agent that sends nothing off the machine without your say-so."""

from importlib import import_module
from typing import TYPE_CHECKING

from .version import __version__

__all__ = ["Answer", "PythonSession", "Question", "Result", "SaysoError", "__version__", "open"]

if TYPE_CHECKING:
    from .core.summaries import Result
    from .events import Answer, Question, SaysoError
    from .surfaces.python import PythonSession, open
else:

    def __getattr__(name: str) -> object:
        """Load the Python API on first use, so that a command which needs none starts fast."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(".surfaces.python", __name__), name)
