"""A request of the loop's, as the body that a server takes, and where it goes.

The agent's settings are always sent. The loop's wishes go only to a local server, and only in
fields that it is known to bear, so a request off the machine is the same whatever the loop wishes.
"""

from typing import Final

import msgspec

from ...agent.messages import ModelRequest
from ...config.agents import Api, OpenAIAgent
from .protocols.base import Asking, ModelProtocol, given
from .protocols.base import Dialect as Dialect
from .protocols.completions import COMPLETIONS
from .protocols.messages import MESSAGES
from .protocols.ollama import OLLAMA
from .protocols.responses import RESPONSES
from .reasoning_passback import ReasoningPassback
from .server import ModelServer

_PROTOCOLS: Final[dict[Api, ModelProtocol]] = {
    "chat": COMPLETIONS,
    "messages": MESSAGES,
    "responses": RESPONSES,
}


def protocol_for(agent: OpenAIAgent, dialect: Dialect) -> ModelProtocol:
    return OLLAMA if dialect.num_ctx else _PROTOCOLS[agent.protocol]


def url_of(server: ModelServer, protocol: ModelProtocol) -> str:
    return (server.beside_api if protocol is OLLAMA else server.api)(protocol.path)


def encode(
    request: ModelRequest,
    agent: OpenAIAgent,
    dialect: Dialect | None = None,
    passback: ReasoningPassback | None = None,
) -> bytes:
    """The JSON body of a request, in the protocol and the dialect of the agent's server."""
    dialect = dialect or Dialect()
    messages = (passback or ReasoningPassback()).attach(request.messages)
    fields = protocol_for(agent, dialect).body(Asking(request, messages, agent, dialect))
    return msgspec.json.encode(given({"model": agent.model, "stream": True} | fields))
