"""The engine for any server that speaks OpenAI's chat API, with sayso's own tool loop."""

from .engine import OpenAIEngine
from .server import Timeouts

__all__ = ["OpenAIEngine", "Timeouts"]
