"""A request of the loop's, as the body that a server takes."""

from typing import Any

import msgspec

from ...agent.messages import Request
from ...config.settings import OpenAIAgent


def encode(request: Request, agent: OpenAIAgent) -> bytes:
    tools: dict[str, Any] = {"tools": request.tools} if request.tools else {}
    return msgspec.json.encode(
        {
            "model": agent.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            **tools,
            "messages": request.messages,
        }
    )
