import pytest

from sayso.config.settings import OpenAIAgent
from sayso.engines.openai import OpenAIEngine, Patience
from support.host import RecordingHost, run_engine
from support.model import FakeModel

HASTY = Patience(backoff=(0, 0), retry_after=0, loading_poll=0)


@pytest.fixture
def model():
    with FakeModel() as model:
        yield model


@pytest.fixture
def host(user):
    return RecordingHost(user.project)


@pytest.fixture
def engine(model):
    def make(patience=HASTY, key=None, **settings):
        agent = OpenAIAgent(**{"url": model.url, "model": "fake", **settings})
        return OpenAIEngine("agent", agent, patience, key=key)

    return make


@pytest.fixture
def play(model, host, engine):
    """Run one attempt against these replies, on an agent that needs no probes."""

    async def play(*replies, brief="go", **settings):
        model.script.extend(replies)
        return await run_engine(engine(egress="local", **settings), brief, host)

    return play
