"""Having a local llama.cpp read a conversation before its next prompt is written.

A resumed session is not in the cache at all, and a template that drops earlier thinking changes
the last turn as soon as another user message follows it. Either is read while the person types.
"""

from contextlib import suppress

import httpx2
from msgspec.structs import replace

from ...agent.transcript import ModelTranscript
from ...config.toml import merged
from ...core.handoff.brief import Brief
from ...events import Entry, SaysoError
from .locality import Locality
from .reasoning_passback import ReasoningPassback
from .request import Dialect, encode, protocol_for, url_of
from .server import ModelServer, ask_model
from .window import find_capacity, make_room


async def warm(name: str, server: ModelServer, brief: Brief, as_sent: tuple[Entry, ...]) -> None:
    """Send the request that a turn would start with, for one token. A failure costs only time."""
    with suppress(httpx2.HTTPError, SaysoError):
        async with server.client() as client:
            locality = await Locality(server).confirm(client)
            if locality.forwards or locality.down:
                return
            found, agent = await find_capacity(server, client, load=False), server.agent
            is_auto = agent.tool_calls == "auto"
            # The prompt of a model with no calls depends on the task from its first line.
            if found.product != "llama.cpp" or not found.window or (is_auto and found.drops_calls):
                return
            transcript = ModelTranscript(name, agent, brief)
            transcript.as_text |= is_auto and found.drops_tools
            window = min(found.window, agent.context_tokens or found.window)
            make_room(transcript, window)
            transcript.begin(window)
            transcript.fit_to_model(transcript.brief, as_sent)
            passback = ReasoningPassback(name, brief.history)
            if transcript.is_capable:
                passback.recall(transcript.brief.history)
            dialect = Dialect(found.product, takes_wishes=True)
            protocol = protocol_for(agent, dialect)
            one_token = {protocol.length_field: 1, "n_predict": 1}
            agent = replace(agent, extra_body=merged(agent.extra_body, one_token))
            body = encode(transcript.request(), agent, dialect, passback)
            async with ask_model(client, url_of(server, protocol), body) as response:
                async for _ in response.aiter_raw():
                    pass
