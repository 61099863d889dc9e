"""The engine for a model behind a chat, Messages or Responses API, with sayso's own tool loop."""

from .engine import OpenAIEngine as OpenAIEngine
from .server import Timeouts as Timeouts
