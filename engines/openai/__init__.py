"""The engine for any server that speaks OpenAI's chat API, with sayso's own tool loop."""

from .engine import OpenAIEngine as OpenAIEngine
from .server import Timeouts as Timeouts
