"""Fixtures that run sayso's own loop against a scripted server."""

from functools import partial

import pytest

from sayso.config.agents import OpenAIAgent
from sayso.engines.openai import OpenAIEngine, Timeouts
from support.host import RecordingHost, run_engine

HASTY = Timeouts(backoff=(0, 0), overload=(0,) * 5, retry_after=0, loading_poll=0)


@pytest.fixture
def host(user):
    return RecordingHost(user.project)


@pytest.fixture
def engine(model):
    def make(timeouts=HASTY, key=None, **settings):
        agent = OpenAIAgent(**{"url": model.url, "model": "fake", **settings})
        return OpenAIEngine("agent", agent, timeouts, key=key)

    return make


@pytest.fixture
def play(model, host, engine):
    """Run one attempt against these replies, on an agent that needs no probes."""

    async def play(*replies, brief="go", **settings):
        model.script.extend(replies)
        known = {"egress": "local", "context_tokens": 8_000, "tool_calls": "native"}
        return await run_engine(engine(**known | settings), brief, host)

    return play


@pytest.fixture
def explore(play):
    """Like `play`, on an agent whose config says nothing of its window or its tools."""
    return partial(play, context_tokens=None, tool_calls="auto")
